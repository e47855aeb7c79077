"""The figure of each setting's top levels, early, in the middle and late in its first run."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from uedlab.reports.seeds import Group
from uedlab.runs.top_levels import COUNT, TopLevel, play_record, read_snapshots
from uedlab.util.errors import UserError

_MOST_SETTINGS, _MOST_LINES, _MOST_CHARACTERS = 12, 9, 22
_STAGES = {1: ["Late"], 2: ["Early", "Late"], 3: ["Early", "Middle", "Late"]}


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
    if not (shown := list(found.items())[:_MOST_SETTINGS]):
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
