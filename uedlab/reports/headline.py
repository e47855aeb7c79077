"""A result at the top of a report: its sentence, and the seeds' own scores as dots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uedlab.reports.figures import Plot
from uedlab.reports.tables import Cell, Table

# A side's dots are spread over this share of its row, so that equal scores do not hide each other.
_DOTS_HEIGHT = 0.44


@dataclass(frozen=True)
class Headline:
    """What `compare` found.

    Attributes:
        sentence: The finding.
        measure: What the sentence compares, such as `mean return on the worst 10% of levels`.
        seeds: The seeds, which every side shares.
        scores: By each side's label, (seeds,) scores in that measure.
        evaluations: The eval CSVs that those come from.
    """

    sentence: str
    measure: str
    seeds: Sequence[int]
    scores: Mapping[str, np.ndarray]
    evaluations: Sequence[Path]

    @property
    def _title(self) -> str:
        return self.measure[0].upper() + self.measure[1:]

    def table(self) -> Table:
        """A row for each seed and one for the means, with a column for each side."""
        by_seed = np.column_stack(list(self.scores.values()))
        rows: list[list[Cell]] = [
            [str(seed), *scores] for seed, scores in zip(self.seeds, by_seed.tolist(), strict=True)
        ]
        rows.append(["Mean", *by_seed.mean(axis=0).tolist()])
        return Table("seeds", self._title, "Each seed's own score.", ["Seed", *self.scores], rows)

    def plot(self, styles: Mapping[str, Any], width: float) -> Plot:
        """A row of dots for each side, in the colour that `styles` has for its label."""
        figure = Figure((width, 1.0 + 0.55 * len(self.scores)), layout="constrained")
        axes = figure.subplots()
        offsets = np.linspace(-_DOTS_HEIGHT / 2, _DOTS_HEIGHT / 2, len(self.seeds))
        for row, (label, scores) in enumerate(self.scores.items()):
            colour = styles[label]["color"]
            axes.scatter(scores, row + offsets, 45, color=colour, alpha=0.8, zorder=3)
            axes.vlines(scores.mean(), row - 0.38, row + 0.38, "black", linewidth=1.2)
        keys = [
            Line2D([], [], color="grey", marker="o", linestyle="", label="One seed"),
            Line2D([], [], color="black", marker="|", markersize=12, linestyle="", label="Mean"),
        ]
        figure.legend(handles=keys, loc="outside upper right", ncols=2, frameon=False)
        axes.set_yticks(range(len(self.scores)), list(self.scores))
        axes.set_ylim(len(self.scores) - 0.5, -0.5)
        axes.set_xlabel(self._title)
        axes.ticklabel_format(axis="x", useOffset=False)
        axes.grid(axis="y", visible=False)
        return Plot("seeds", "", "", figure)
