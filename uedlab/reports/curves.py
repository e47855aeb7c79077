"""A run's log, ours or dcd's, as columns of numbers."""

import numpy as np

from uedlab.runs.folder import RunFolder
from uedlab.runs.table import whole_rows

Log = dict[str, np.ndarray]
_LONGEST_USUAL_GAP = 20  # in median gaps between rows
_MOST_GAPS = 0.1  # as a share of the rows


def number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def read_log(run: RunFolder) -> Log:
    """Missing values are NaN. It adds `env_steps`, `updates` and `minutes`."""
    rows = whole_rows(run.path / "logs.csv")
    # dcd's header lacks the columns that came later, and after a resume it repeats rows.
    headers = rows[:1] + whole_rows(run.path / "fields.csv")[-1:]
    names = [name.lstrip("# ") for name in max(headers, key=len, default=[])]
    if not {"_tick", "_time", "steps"} <= set(names):
        return {}
    by_steps: dict[float, list[float]] = {}
    for row in rows:
        values = [*map(number, row), *[np.nan] * len(names)][: len(names)]
        if np.isfinite(steps := values[names.index("steps")]):
            by_steps[steps] = values
    if not by_steps:
        return {}
    log = dict(zip(names, np.array([by_steps[steps] for steps in sorted(by_steps)]).T, strict=True))
    steps = log.get("total_env_steps", log["steps"])
    if "total_env_steps" in log:
        seconds = np.diff(steps, prepend=0) / log["sps"]
    else:  # a long gap is a pause between two starts
        gaps = np.diff(log["_time"], prepend=log["_time"][0])
        usual = np.median(gaps[1:]) if len(gaps) > 1 else 0
        seconds = np.where((gaps < 0) | (gaps > _LONGEST_USUAL_GAP * usual), usual, gaps)
    updates = log.get("total_student_grad_updates", np.full(len(steps), np.nan))
    return log | {"env_steps": steps, "updates": updates, "minutes": seconds.cumsum() / 60}


def series(log: Log, x: str, columns: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the columns, in the rows that have them all."""
    if not (columns and log.keys() >= {x, *columns}):
        return np.empty(0), np.empty(0)
    values = np.mean([log[name] for name in columns], axis=0)
    known = np.isfinite(values + log[x])
    return log[x][known], values[known]


def return_column(logs: list[Log]) -> str:
    """The logged cycles' own return, unless many of them saw no episode end.

    Then lanes end their episodes together, and the few that end out of step are no fair sample.
    """
    gaps = [np.isnan(log["train_return"]).mean() for log in logs if "train_return" in log]
    return "return_mean_100" if max(gaps, default=0) > _MOST_GAPS else "train_return"


def aligned(
    runs: list[tuple[np.ndarray, np.ndarray]], points: int = 60
) -> tuple[np.ndarray, np.ndarray]:
    """The runs on one grid over the span that they share. Denser logs are averaged in bins."""
    runs = [run for run in runs if len(run[0])]
    if not runs:
        return np.empty(0), np.empty((0, 0))
    first, last = max(x[0] for x, _ in runs), min(x[-1] for x, _ in runs)
    count = min(points, max(len(x) for x, _ in runs)) if first < last else 1
    grid = np.linspace(first, last, count)
    values = []
    for x, y in runs:
        bins = np.array_split(np.arange(len(x)), min(len(x), points))
        values.append(np.interp(grid, [x[b].mean() for b in bins], [y[b].mean() for b in bins]))
    return grid, np.array(values)


def smoothed(runs: np.ndarray, share: float) -> np.ndarray:
    """(runs, points) means over a centred window of this share of the points.

    The window narrows towards each end, so that no curve is shifted or loses its last value.
    """
    places = np.arange(runs.shape[1])
    reach = np.minimum(round(share * len(places) / 2), np.minimum(places, places[::-1]))
    sums = np.pad(runs.cumsum(axis=1), ((0, 0), (1, 0)))
    means = (sums[:, places + reach + 1] - sums[:, places - reach]) / (2 * reach + 1)
    return np.where(reach > 0, means, runs)
