"""A report's figures. A setting has one colour in all of them."""

import math
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from uedlab.reports.comparison import Comparison
from uedlab.reports.curves import Log, aligned, series
from uedlab.reports.statistics import standard_error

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
_WIDTH = 9.0
_AXES = {"env_steps": "Environment steps, scoring included", "minutes": "Minutes of training"}
_DASHES = ("-", "--", ":", "-.")


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure


class Plotter:
    def __init__(self, study: Comparison) -> None:
        self._study = study
        self._styles: dict[str, Any] = {
            group.label: {"color": colormaps["tab10"](k % 10), "linestyle": _DASHES[k // 10 % 4]}
            for k, group in enumerate(study.groups)
        }
        self._logs = [seed.log for group in study.groups for seed in group.seeds if seed.log]

    def plots(self) -> Iterator[Plot]:
        study, band = self._study, "Lines are means over seeds, and bands one standard error."
        if study.scores:
            yield Plot("summary", "", "", self._aggregates())
            yield Plot("environments", "", "", self._bars())
        if study.cvars:
            yield Plot("cvar", "", "", self._cvar())
        if self._logs:
            yield Plot(
                "learning",
                "Learning curves",
                f"{band} Minutes leave out tests and pauses.",
                self._learning(),
            )
        if names := _level_metrics(self._logs):
            yield Plot(
                "levels",
                "How the levels grew",
                "The levels trained on. A method that replays whole rollouts shows its new levels "
                f"instead, unless it ran with --log_replay_complexity. {band}",
                self._levels(names),
            )

    def _panels(
        self, count: int, columns: int, height: float, legend: bool = True, **shared: Any
    ) -> tuple[Figure, list[Axes]]:
        rows, labels = math.ceil(count / columns), [_wrapped(label, 45) for label in self._styles]
        across = max(min(len(labels), 100 // (8 + max(len(label[:45]) for label in labels))), 1)
        extra = 0.3 * math.ceil(len(labels) / across) * legend
        figure = Figure((_WIDTH, height * rows + extra), layout="constrained")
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
            mean, error, style = runs.mean(axis=0), standard_error(runs), self._styles[label]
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
        places, width = np.arange(len(study.env_ids)), 0.8 / len(study.scores)
        for k, (label, own) in enumerate(study.scores.items()):
            errors, colour = (
                standard_error(own) if len(own) > 1 else None,
                self._styles[label]["color"],
            )
            axes.bar(
                places - 0.4 + (k + 0.5) * width,
                own.mean(axis=0),
                width,
                yerr=errors,
                color=colour,
                error_kw={"linewidth": 0.8},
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
        axes.set(xscale="log", xlabel="Worst share of levels (%)", ylabel="CVaR")
        axes.set_xticks(alphas, study.alphas)
        axes.minorticks_off()
        return figure

    def _curves(self, axes: Axes, x: str, choices: list[list[str]]) -> None:
        """Each run shows the first choice of columns that it has."""
        for group in self._study.groups:
            found = ([series(seed.log, x, columns) for columns in choices] for seed in group.seeds)
            self._band(
                axes,
                group.label,
                *aligned([next((s for s in own if len(s[0])), own[0]) for own in found]),
            )
        axes.set_xlabel(_AXES[x])
        if x == "env_steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))

    def _learning(self) -> Figure:
        tested = [[name for name in log if name.startswith(self._study.row)] for log in self._logs]
        tests = [name for name in tested[0] if all(name in own for own in tested)]
        kinds = {"Return on training levels": [["train_return"], ["mean_agent_return"]]}
        if tests:
            kinds[f"{self._study.metric_name} on {len(tests)} test id(s)"] = [tests]
        figure, panels = self._panels(2 * len(kinds), 2, 2.5, sharey="row")
        for row, (name, choices) in enumerate(kinds.items()):
            for axes, x in zip(panels[2 * row :], _AXES, strict=False):
                self._curves(axes, x, choices)
            panels[2 * row].set_ylabel(name)
        return figure

    def _levels(self, names: list[str]) -> Figure:
        figure, panels = self._panels(len(names), 2 if len(names) in (1, 2, 4) else 3, 2.3)
        for axes, name in zip(panels, names, strict=True):
            self._curves(axes, "env_steps", [[f"plr_{name}"], [name]])
            axes.set_title(name.replace("_", " "))
        return figure


def _level_metrics(logs: list[Log]) -> list[str]:
    return list(dict.fromkeys(name for log in logs for name in log if f"plr_{name}" in log))


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)


def _short(env_ids: list[str]) -> list[str]:
    """Without family and version, if that keeps them distinct."""
    short = [re.sub(r"^[^-]+-(?=.*-v\d+$)|-v\d+$", "", env_id) for env_id in env_ids]
    return short if len(set(short)) == len(short) else env_ids
