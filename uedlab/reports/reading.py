"""Reading a run's log and an eval CSV, ours or dcd's, perhaps after a spreadsheet saved them."""

import re
from pathlib import Path

import numpy as np

from uedlab.runs.folder import RunFolder
from uedlab.runs.logs import whole_rows
from uedlab.util.errors import UserError
from uedlab.util.readers import in_file, read_text
from uedlab.util.tables import csv_table

Log = dict[str, np.ndarray]
_LONGEST_USUAL_GAP = 20  # in median gaps between rows
_MOST_GAPS = 0.1  # as a share of the rows
ROW_KINDS = ("solved_rate:", "test_returns:", "cvar:")
_MAX_BYTES = 2**28
_SUMMARY = re.compile(
    r"\b(mean|average|avg|median|iqm|std|stdev|stddev|sd|se|sem|stderr|var|ci|min|max|sum|total)\b"
)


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
    first = max(x[0] for x, _ in runs)
    last = min(x[-1] for x, _ in runs)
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


def has_means(rows: dict[str, np.ndarray]) -> bool:
    """Whether its columns are runs. Otherwise they are episodes."""
    return any(not name.startswith("test_returns:") for name in rows)


def read_eval_table(path: Path) -> dict[str, np.ndarray]:
    """Each row's values by its name, without the columns of notes or summaries that people add."""
    text = read_text(path, _MAX_BYTES)
    with in_file(path):
        return _rows_of(text)


def _rows_of(text: str) -> dict[str, np.ndarray]:
    header, lines = csv_table(text, lambda names: "metric" in names or _counts_columns(names))
    named = [
        (line, cells, start)
        for line, cells in lines
        for start, cell in enumerate(cells)
        if cell.startswith(ROW_KINDS)
    ]
    width = max((len(cells) for _, cells, _ in named), default=0)
    table = [cells + [""] * (width - len(cells)) for _, cells, _ in named]
    first = min((start for *_, start in named), default=0) + 1
    columns = _value_columns(header, table, range(first, width))
    rows: dict[str, np.ndarray] = {}
    for (line, _, start), cells in zip(named, table, strict=True):
        name = cells[start]
        written = [cells[index] for index in columns]
        if name.startswith("solved_rate:") and not any(written):  # it has no success test
            continue
        values = np.array([*map(_value, written)])
        if not (len(values) and np.isfinite(values).all()):
            found = next(
                (c for c, v in zip(written, values, strict=True) if not np.isfinite(v)), ""
            )
            raise UserError(f"line {line}: expected numbers after {name}, not {found!r}.")
        if name in rows:
            raise UserError(f"line {line}: the row {name} is repeated.")
        rows[name] = values
    return rows


def _counts_columns(names: list[str]) -> bool:
    return names[1:3] == ["0", "1"] and not names[0].startswith(ROW_KINDS)


def _value(cell: str) -> float:
    return number(cell[:-1]) / 100 if cell.endswith("%") else number(cell)


def _value_columns(header: list[str], table: list[list[str]], among: range) -> list[int]:
    if not header:
        return [index for index in among if any(cells[index] for cells in table)]
    numbered = [index for index in among if np.isfinite(number(header[index]))]
    others = [
        index
        for index in among
        if index not in numbered
        and not _SUMMARY.search(header[index].replace("_", " "))
        and any(np.isfinite(_value(cells[index])) for cells in table)
    ]
    if numbered and others:
        raise UserError(
            f"is column {others[0] + 1}, {header[others[0]]!r}, a run? "
            "Number it like the others, or delete it."
        )
    return numbered or others
