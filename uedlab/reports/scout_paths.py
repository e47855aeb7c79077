"""The report's section on a path that the scout found, beside the student's own episode."""

import textwrap
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from uedlab.reports.figures import Plot
from uedlab.reports.seeds import Group
from uedlab.reports.tables import Cell, Table
from uedlab.reports.wording import counted, number
from uedlab.runs.scout_path import Attempt, ScoutPath, read_scout_path
from uedlab.util.errors import UserError

_MOST_SETTINGS = 6
_MOST_CHARACTERS = 48
_RESULTS = {True: "won", False: "lost", None: "not judged"}
# In inches: the room beside the pictures for a row's name, and above them for its steps.
_NAME_WIDTH = 1.1
_TITLE_HEIGHT = 0.3


def examples_of(groups: list[Group], notes: list[str]) -> dict[str, ScoutPath]:
    """By label, the path of each setting's first run that has one."""
    examples = {}
    for group in groups:
        for seed in group.seeds:
            if group.label in examples or not isinstance(seed.source, tuple):
                continue
            try:
                example = read_scout_path(seed.source[0])
            except UserError as error:
                notes.append(f"The scout's path of {seed.name} is left out: {error}")
                continue
            if example:
                examples[group.label] = example
    if len(examples) > _MOST_SETTINGS:
        notes.append(f"A scout's path is shown for the first {_MOST_SETTINGS} settings only.")
    return dict(list(examples.items())[:_MOST_SETTINGS])


def table(examples: dict[str, ScoutPath]) -> Table:
    """Both episodes in numbers. Where a level cannot be drawn, its text is given too."""
    needs_levels = not all(example.has_pictures for example in examples.values())
    header = ["Setting", "Player", "Result", "Steps", "Return", "Actions"]
    if needs_levels:
        header.append("Level")
    rows = []
    for label, example in examples.items():
        players = {
            "scout": example.scout,
            f"student after {counted(example.cycles, 'cycle')}": example.student,
        }
        for player, attempt in players.items():
            row: list[Cell] = [label, player, _result(attempt), len(attempt.actions)]
            row += [attempt.total_reward, _shortened(_spelled(attempt.actions))]
            if needs_levels:
                row.append(_shortened(example.level))
            rows.append(row)
    caption = (
        "One of the latest paths in each setting's first run, and one episode of the student with "
        "sampled actions, from the true start of the same level. A path need not be short, and may "
        "owe its win to luck. Where no test but Gymnasium's threshold says what a win is, the "
        "scout keeps any path with an unusually high return, which may still be below it."
    )
    return Table("scout_path", "A scout's path beside the student's", caption, header, rows)


def plot(examples: dict[str, ScoutPath], width: float) -> Plot:
    """A row of pictures for each episode that has any."""
    rows = []
    for label, example in examples.items():
        setting = f"{textwrap.fill(label, 24)}\n" if len(examples) > 1 else ""
        for player, attempt in (("Scout", example.scout), ("Student", example.student)):
            if attempt.pictures:
                rows.append((f"{setting}{player}: {_result(attempt)}", attempt.pictures))

    columns = max(len(pictures) for _, pictures in rows)
    shapes = [picture.shape for _, pictures in rows for picture in pictures.values()]
    tallness = max(shape[0] / shape[1] for shape in shapes)
    picture_height = np.clip(tallness * (width - _NAME_WIDTH) / columns, 0.5, 2.0)
    figure = Figure((width, len(rows) * (picture_height + _TITLE_HEIGHT)), layout="constrained")
    panels = figure.subplots(len(rows), columns, squeeze=False)
    for row, (name, pictures) in zip(panels, rows, strict=True):
        for axes in row:
            axes.set_axis_off()
        for axes, (steps, picture) in zip(row, pictures.items(), strict=False):
            axes.imshow(picture)
            axes.set_title(f"step {steps:,}" if steps else "start", fontsize=8, pad=2)
        row[0].text(-0.08, 0.5, name, ha="right", va="center", transform=row[0].transAxes)
    return Plot("scout_path", "", "", figure)


def _result(attempt: Attempt) -> str:
    return _RESULTS[None if attempt.won is None else bool(attempt.won)]


def _spelled(actions: list[Any]) -> str:
    """Such as `2 (x5), 0, 1`, where the action 2 was taken five times in a row."""
    parts = []
    for action, run in groupby(actions):
        numbers = [number(round(value, 2)) for value in np.ravel(action)]
        text = numbers[0] if len(numbers) == 1 else f"[{' '.join(numbers)}]"
        repeats = len(list(run))
        parts.append(f"{text} (x{repeats})" if repeats > 1 else text)
    return ", ".join(parts)


def _shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
