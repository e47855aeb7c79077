"""Labels on steps. They lie beside the episodes and never change one."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uedlab.demos.episodes import Episodes
from uedlab.runs.table import csv_text
from uedlab.util.errors import UserError
from uedlab.util.files import write_text
from uedlab.util.readers import csv_rows, read_text
from uedlab.util.settings import canonical

FILE_NAME = "feedback-v1.csv"
_NEEDED = ("episode", "step", "value")
_MAX_BYTES = 256 * 2**20


class Press(NamedTuple):
    """`value` goes to each step from `first_step` to `step`."""

    episode: int
    step: int
    value: float
    first_step: int
    # Seconds since 1970, or 0 if unknown.
    time: float = 0.0


def feedback_file(source: Episodes) -> Path:
    if (path := Path(source.name)).is_dir():
        return path / FILE_NAME
    if not path.is_file():
        raise UserError(
            f"{source.name} is not on disk, so it cannot hold labels. Convert it first."
        )
    return path.with_name(f"{path.name}.{FILE_NAME}")


def read_presses(path: Path, source: Episodes) -> list[Press]:
    """Columns `episode`, `step` and `value`, and if wanted `first_step` and `time`."""
    header: list[str] = []
    presses, lengths = [], source.lengths
    for number, cells in csv_rows(read_text(path, _MAX_BYTES)):
        if not header:
            names = [canonical(cell).replace(" ", "_") for cell in cells]
            header = names if set(_NEEDED) <= set(names) else []
            continue
        row = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
        try:
            episode, step, value = (float(row[name]) for name in _NEEDED)
            first, time = float(row.get("first_step", step)), float(row.get("time", 0))
            if any(count % 1 for count in (episode, step, first)) or not np.isfinite(value):
                raise ValueError
        except (KeyError, ValueError):
            raise UserError(
                f"{path}, line {number}: expected whole numbers for episode and step, and a value."
            ) from None
        if not (0 <= episode < len(lengths) and 0 <= first <= step < lengths[int(episode)]):
            raise UserError(
                f"{path}, line {number}: the dataset has no step {step:g} of episode {episode:g}."
            )
        presses.append(Press(int(episode), int(step), value, int(first), time))
    if not header:
        raise UserError(f"{path}: expected a header with {', '.join(_NEEDED)}.")
    return presses


def add_presses(source: Episodes, presses: Iterable[Press]) -> None:
    path = feedback_file(source)
    earlier = read_presses(path, source) if path.exists() else []
    write_text(path, csv_text([Press._fields, *earlier, *presses]))


def labels_of(source: Episodes, path: Path | None = None) -> dict[int, np.ndarray]:
    """For each labelled episode, a number per step. Overlapping presses add up."""
    labels: dict[int, np.ndarray] = {}
    lengths = source.lengths
    for press in read_presses(path or feedback_file(source), source):
        own = labels.setdefault(press.episode, np.zeros(lengths[press.episode]))
        own[press.first_step : press.step + 1] += press.value
    return labels
