"""A report's figures. A setting has one colour in all of them."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from uedlab.reports.comparison import Comparison
from uedlab.reports.reading import Log, aligned, return_column, series, smoothed
from uedlab.reports.seeds import Group
from uedlab.reports.settings import ReportSettings
from uedlab.reports.statistics import standard_error
from uedlab.runs.top_levels import COUNT, TopLevel, play_record, read_snapshots
from uedlab.util.errors import UserError

_MOST_SETTINGS = 12
_MOST_LINES = 9
_MOST_CHARACTERS = 22
_STAGES = {1: ["Late"], 2: ["Early", "Late"], 3: ["Early", "Middle", "Late"]}
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a name stays a `$`
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "pdf.fonttype": 42,
}
_AXES = {"env_steps": "Environment steps", "updates": "Gradient updates", "minutes": "Minutes"}
_CURRICULUM = {
    "curriculum:distinct_levels": "Distinct levels trained on",
    "curriculum:effective_size": "Effective size of replay",
    "curriculum:level_age": "Age of a replayed level (cycles)",
    "admitted:fresh": "Share of fresh levels admitted",
    "admitted:edited": "Share of children admitted",
    "curriculum:never_solved": "Share of the buffer never solved",
    "curriculum:trust": "Trust in the curriculum",
    "success:fresh": "Success on fresh levels",
    "success:replayed": "Success on replayed levels",
    "success:edited": "Success on edited levels",
    "scout:need": "Need for the scout",
    "scout:solved_rate": "Share of lost levels that the scout wins",
    "scout:path_length": "Steps in a scout's path",
}
# Where an episode may start: its log column, its name and its colour.
_STARTS = (
    ("started:scouted", "Along a scout's path", "#e69f00"),
    ("started:edited", "An edited level", "#009e73"),
    ("started:replayed", "A replayed level", "#0072b2"),
    ("started:fresh", "A fresh level", "#cfd4dc"),
)
CURVE_HEADER = ("curve", "setting", "x_axis", "x", "mean", "standard_error", "seeds")


def gallery(groups: list[Group], width: float, notes: list[str]) -> Figure | None:
    """None if no run has snapshots."""
    found = {}
    for group in groups:
        for seed in group.seeds:
            try:
                if isinstance(seed.source, tuple) and (own := read_snapshots(seed.source[0])):
                    found[group.label] = own
                    break
            except (UserError, OSError) as error:
                notes.append(f"The top levels of {seed.name} are left out: {error}")
    if len(found) > _MOST_SETTINGS:
        notes.append(f"Top levels are shown for the first {_MOST_SETTINGS} settings only.")
    shown = list(found.items())[:_MOST_SETTINGS]
    if not shown:
        return None
    figure = Figure((width, 3.7 * len(shown)), layout="constrained")
    rows = figure.subfigures(len(shown), 3, squeeze=False, wspace=0.06, hspace=0.04)
    for row, (label, snapshots) in zip(rows, shown, strict=True):
        row[0].supylabel(textwrap.fill(label, 40), fontsize=10)
        for part, stage, cycles in zip(row, _STAGES[len(snapshots)], snapshots, strict=False):
            part.suptitle(f"{stage}: cycle {cycles:,}", fontsize=9)
            panels = part.subplots(2, COUNT // 2).flat
            for axes, level in zip(panels, [*snapshots[cycles], *[None] * COUNT], strict=False):
                axes.set_axis_off()
                if level:
                    _show(axes, level)
    return figure


def _show(axes: Axes, level: TopLevel) -> None:
    record = play_record(level.plays, level.success_rate)
    axes.set_title(f"score {level.score:.3g}\n{record}", fontsize=7, pad=2)
    if level.picture is not None:
        axes.imshow(level.picture)
        return
    lines = [
        part for line in level.text.splitlines() for part in textwrap.wrap(line, _MOST_CHARACTERS)
    ]
    text = "\n".join(lines[:_MOST_LINES] + ["..."] * (len(lines) > _MOST_LINES))
    axes.text(0.05, 0.95, text, fontsize=6, family="monospace", va="top")


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure
    # Each point of each of its curves, as a row under `CURVE_HEADER`.
    points: Sequence[Sequence[Any]] = ()


class Plotter:
    def __init__(self, study: Comparison, styles: dict[str, Any], options: ReportSettings) -> None:
        self._study = study
        self._styles = styles
        self._options = options
        self._x = {None: "env_steps", "steps": "env_steps"}.get(options.x_axis, str(options.x_axis))
        self._logs = [seed.log for group in study.groups for seed in group.seeds if seed.log]
        self._points: list[Sequence[Any]] = []

    def plots(self) -> Iterator[Plot]:
        study = self._study
        band = "Lines are means over seeds, and bands one standard error."
        share = self._options.smoothing
        if share:
            band += f" Each point is a mean over {share:.0%} of the run."
        if study.scores:
            yield Plot("summary", "", "", self._aggregates())
            yield Plot("environments", "", "", self._bars())
        if study.cvars:
            yield Plot("cvar", "", "", self._cvar())
        if self._logs:
            caption = f"{band} Steps include scoring, and minutes leave out tests and pauses."
            yield self._with_points("learning", "Learning curves", caption, self._learning())
        names = _level_metrics(self._logs)
        if names:
            caption = (
                "The levels trained on. A method that replays whole rollouts shows its new levels "
                f"instead, unless it ran with --log_replay_complexity. {band}"
            )
            curves = {name.replace("_", " "): [[f"plr_{name}"], [name]] for name in names}
            yield self._with_points("levels", "How the levels grew", caption, self._grid(curves))
        with_starts = [group for group in study.groups if _logs_starts(group, self._x)]
        if with_starts:
            caption = (
                "The shares of the student's steps, as means over seeds. Episodes that start "
                "along a path count in no return or solve rate."
            )
            title = "Where episodes started"
            yield self._with_points("starts", title, caption, self._starts(with_starts))
        if curves := {
            title: [[name]]
            for name, title in _CURRICULUM.items()
            if any(np.isfinite(log.get(name, np.nan)).any() for log in self._logs)
        }:
            title = "What the curriculum did"
            yield self._with_points("curriculum", title, band, self._grid(curves))
        ends = [name for log in self._logs for name in log if name.startswith("range_low:")]
        if ends:
            names = list(dict.fromkeys(name.removeprefix("range_low:") for name in ends))
            caption = f"Each range's lower and upper end. {band}"
            yield self._with_points(
                "ranges", "How the ranges widened", caption, self._ranges(names)
            )
        figure = gallery(study.groups, self._options.figure_width, study.notes)
        if figure:
            caption = "The highest scores in the buffer of each setting's first run."
            yield Plot("top_levels", "Top levels", caption, figure)

    def _with_points(self, name: str, title: str, caption: str, figure: Figure) -> Plot:
        points = self._points
        self._points = []
        return Plot(name, title, caption, figure, points)

    def _panels(
        self, count: int, columns: int, height: float, legend: bool = True, **shared: Any
    ) -> tuple[Figure, list[Axes]]:
        rows = math.ceil(count / columns)
        labels = [_wrapped(label, 45) for label in self._styles]
        across = max(
            min(
                len(labels),
                int(11 * self._options.figure_width)
                // (8 + max(len(label[:45]) for label in labels)),
            ),
            1,
        )
        extra = 0.3 * math.ceil(len(labels) / across) * legend
        figure = Figure((self._options.figure_width, height * rows + extra), layout="constrained")
        axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
        for unused in axes[count:]:
            unused.remove()
        if legend:
            handles = [Line2D([], [], linewidth=3, **style) for style in self._styles.values()]
            figure.legend(handles, labels, loc="outside upper center", ncols=across, frameon=False)
        return figure, axes[:count]

    def _band(
        self, axes: Axes, label: str, x: np.ndarray, runs: np.ndarray, marker: str = ""
    ) -> None:
        if len(x):
            mean = runs.mean(axis=0)
            error = standard_error(runs)
            style = self._styles[label]
            axes.plot(x, mean, marker=marker if len(x) > 1 else "o", markersize=3, **style)
            axes.fill_between(
                x, mean - error, mean + error, color=style["color"], alpha=0.2, linewidth=0
            )

    def _aggregates(self) -> Figure:
        aggregates = self._study.aggregates
        names = list(next(iter(aggregates.values())))
        figure, panels = self._panels(
            len(names), len(names), 0.9 + 0.35 * len(aggregates), False, sharey=True
        )
        for axes, name in zip(panels, names, strict=True):
            for row, (label, own) in enumerate(aggregates.items()):
                value, low, high = own[name]
                if low is not None and high is not None:
                    axes.barh(
                        row, high - low, 0.6, low, color=self._styles[label]["color"], alpha=0.7
                    )
                axes.plot(value, row, "k|", markersize=15)
            axes.set_title(name + " (lower is better)" * name.endswith("gap"))
            axes.use_sticky_edges = False
            axes.locator_params(axis="x", nbins=4)
        panels[0].set_yticks(range(len(aggregates)), [_wrapped(label, 32) for label in aggregates])
        panels[0].set_ylim(len(aggregates) - 0.5, -0.5)
        return figure

    def _bars(self) -> Figure:
        study = self._study
        figure, [axes] = self._panels(1, 1, 3.6)
        places = np.arange(len(study.env_ids))
        width = 0.8 / len(study.scores)
        for k, (label, own) in enumerate(study.scores.items()):
            errors = standard_error(own) if len(own) > 1 else None
            colour = self._styles[label]["color"]
            axes.bar(
                places - 0.4 + (k + 0.5) * width,
                own.mean(axis=0),
                width,
                yerr=errors,
                color=colour,
                edgecolor=colour,  # a score of 0 still shows
                linewidth=1.5,
                clip_on=False,
                zorder=3,
                error_kw={"linewidth": 0.8, "zorder": 4},
            )
        axes.set_xticks(places, _short(study.env_ids), rotation=30, ha="right")
        axes.set_ylabel(study.metric_name)
        axes.grid(axis="x", visible=False)
        return figure

    def _cvar(self) -> Figure:
        study = self._study
        figure, [axes] = self._panels(1, 1, 3)
        alphas = np.array(study.alphas, float)
        for label, own in study.cvars.items():
            self._band(axes, label, alphas, own, "o")
        axes.set(xscale="log", xlabel="Worst share of levels (%)")
        axes.set_ylabel(f"CVaR of the {study.worst_case_measure}")
        axes.set_xticks(alphas, study.alphas)
        axes.minorticks_off()
        return figure

    def _curves(self, axes: Axes, name: str, x: str, choices: list[list[str]]) -> None:
        """Each run shows the first choice of columns that it has."""
        for group in self._study.groups:
            self._band(axes, group.label, *self._curve(group, name, x, choices))
        _label_axes(axes, x)

    def _curve(
        self, group: Group, name: str, x: str, choices: list[list[str]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """(points,) places and (runs, points) values. They are also noted for the figure's CSV."""
        found = ([series(seed.log, x, columns) for columns in choices] for seed in group.seeds)
        grid, runs = aligned([next((s for s in own if len(s[0])), own[0]) for own in found])
        if not len(grid):
            return grid, runs
        runs = smoothed(runs, self._options.smoothing)
        errors = standard_error(runs).tolist() if len(runs) > 1 else [None] * len(grid)
        for point in zip(grid.tolist(), runs.mean(axis=0).tolist(), errors, strict=True):
            self._points.append([name, group.label, x, *point, len(runs)])
        return grid, runs

    def _starts(self, groups: list[Group]) -> Figure:
        """A panel for each setting, in which the shares are stacked."""
        columns = min(len(groups), 3)
        figure, panels = self._panels(len(groups), columns, 2.6, legend=False, sharey=True)
        for axes, group in zip(panels, groups, strict=True):
            bottom = np.zeros(1)
            for column, name, colour in _STARTS:
                grid, runs = self._curve(group, column, self._x, [[column]])
                top = bottom + runs.mean(axis=0)
                if len(grid) == 1:  # one row of the log would have no width
                    grid = np.array([0, grid[0]])
                axes.fill_between(grid, bottom, top, label=name, color=colour, linewidth=0)
                bottom = top
            _label_axes(axes, self._x)
            axes.set(title=_wrapped(group.label, 40), ylim=(0, 1), xmargin=0)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        panels[0].set_ylabel("Share of steps")
        handles, names = panels[0].get_legend_handles_labels()
        across = len(names) if self._options.figure_width > 7 else 2
        figure.legend(handles, names, loc="outside upper center", ncols=across, frameon=False)
        return figure

    def _learning(self) -> Figure:
        tested = [[name for name in log if name.startswith(self._study.row)] for log in self._logs]
        tests = [name for name in tested[0] if all(name in own for own in tested)]
        kinds = {"Return on training levels": [[return_column(self._logs)], ["mean_agent_return"]]}
        if tests:
            count = f"{len(tests)} test{'s' * (len(tests) > 1)}"
            kinds[f"{self._study.metric_name} on {count}"] = [tests]
        xs = [self._x] if self._options.x_axis else list(_AXES)
        # With one axis the kinds stand side by side.
        columns, shares = (len(xs), "row") if len(xs) > 1 else (len(kinds), False)
        figure, panels = self._panels(len(xs) * len(kinds), columns, 2.5, sharey=shares)
        for row, (name, choices) in enumerate(kinds.items()):
            for axes, x in zip(panels[len(xs) * row :], xs, strict=False):
                self._curves(axes, name, x, choices)
            panels[len(xs) * row].set_ylabel(name)
        return figure

    def _ranges(self, names: list[str]) -> Figure:
        figure, panels = self._panels(len(names), 2 if len(names) in (1, 2, 4) else 3, 2.3)
        for axes, name in zip(panels, names, strict=True):
            for end in (f"range_low:{name}", f"range_high:{name}"):
                self._curves(axes, end, self._x, [[end]])
            axes.set_title(name)
        return figure

    def _grid(self, curves: dict[str, list[list[str]]]) -> Figure:
        figure, panels = self._panels(len(curves), 2 if len(curves) in (1, 2, 4) else 3, 2.3)
        for axes, (name, choices) in zip(panels, curves.items(), strict=True):
            self._curves(axes, name, self._x, choices)
            axes.set_title(name)
        return figure


def _logs_starts(group: Group, x: str) -> bool:
    columns = [column for column, _, _ in _STARTS]
    return any(len(series(seed.log, x, columns)[0]) for seed in group.seeds)


def _label_axes(axes: Axes, x: str) -> None:
    axes.set_xlabel(_AXES[x])
    axes.locator_params(axis="x", nbins=5)
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_view_interval()[1] >= 10_000:
            axis.set_major_formatter(EngFormatter(sep=""))


def _level_metrics(logs: list[Log]) -> list[str]:
    return list(dict.fromkeys(name for log in logs for name in log if f"plr_{name}" in log))


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)


def _short(env_ids: list[str]) -> list[str]:
    """Without family and version, if that keeps them distinct."""
    short = [re.sub(r"^[^-]+-(?=.*-v\d+$)|-v\d+$", "", env_id) for env_id in env_ids]
    return short if len(set(short)) == len(short) else env_ids
