"""Labels on steps. They lie beside the episodes and never change one."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uedlab.demos.episodes import Episodes, damage_explained
from uedlab.demos.fingerprints import digest
from uedlab.runs.logs import csv_text
from uedlab.util.errors import UserError
from uedlab.util.files import atomic_write, write_text
from uedlab.util.readers import canonical, in_file, read_text
from uedlab.util.tables import csv_table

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
    path = Path(source.name)
    if path.is_dir():
        return path / FILE_NAME
    if not path.is_file():
        raise UserError(
            f"{source.name} is not on disk, so it cannot hold labels. Convert it first."
        )
    return path.with_name(f"{path.name}.{FILE_NAME}")


def read_presses(path: Path, source: Episodes) -> list[Press]:
    """Columns `episode`, `step` and `value`, and if wanted `first_step` and `time`."""
    text = read_text(path, _MAX_BYTES)
    lengths = source.lengths
    with in_file(path):
        header, rows = csv_table(text, lambda cells: set(_NEEDED) <= set(_names(cells)))
        names = _names(header)
        if not names:
            raise UserError(f"expected a header with {', '.join(_NEEDED)}.")
        twice = [name for name in Press._fields if names.count(name) > 1]
        if twice:
            raise UserError(f"two columns are named {twice[0]}.")
        presses = []
        for line, cells in rows:
            if _names(cells) == names:  # files that were joined repeat their header
                continue
            press = _press(line, {k: cell for k, cell in zip(names, cells, strict=False) if cell})
            episode = press.episode
            step = press.step
            if not (0 <= episode < len(lengths) and 0 <= step < lengths[episode]):
                raise UserError(
                    f"line {line}: the dataset has no step {step} of episode {episode}."
                )
            if not 0 <= press.first_step <= step:
                raise UserError(f"line {line}: first_step must be from 0 to step.")
            presses.append(press)
    return presses


def _names(cells: list[str]) -> list[str]:
    return [canonical(cell).replace(" ", "_") for cell in cells]


def _press(line: int, row: dict[str, str]) -> Press:
    row = {"first_step": row.get("step", ""), "time": "0"} | row
    numbers = []
    for name in Press._fields:
        cell = row.get(name, "")
        is_count = name not in ("value", "time")
        try:
            if not np.isfinite(number := float(cell)) or (is_count and number % 1):
                raise ValueError
        except ValueError:
            kind = "a whole number" if is_count else "a number"
            raise UserError(f"line {line}: expected {kind} for {name}, not {cell!r}.") from None
        numbers.append(number)
    counts = [row[name] for name in ("episode", "step", "first_step")]
    if any(map(str.isdigit, counts)) and any(re.fullmatch(r"[1-9]\d*\.000", c) for c in counts):
        raise UserError(f"line {line}: write episodes and steps without thousands marks.")
    episode, step, value, first, time = numbers
    return Press(int(episode), int(step), value, int(first), time)


def require_plain_labels(path: Path) -> None:
    """Adding labels rewrites their file, which must not lose a user's notes."""
    text = read_text(path, _MAX_BYTES).strip() if path.exists() else ""
    header, _, rows = text.partition("\n")
    has_other_columns = set(re.findall(r"\w+", header.lower())) - set(Press._fields)
    if has_other_columns or "#" in rows:
        raise UserError(
            f"{path} has notes or columns that adding labels would erase. Move it, and then add "
            "its labels with --labels."
        )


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


def _digests_beside(labels: Path) -> Path:
    return labels.with_name(f"{labels.name}.json")


def _digest(source: Episodes, index: int) -> str:
    """Of what every format keeps as it is."""
    episode = source[index]
    return digest([rows.astype(np.float64).ravel() for rows in (episode.actions, episode.rewards)])


def _recorded(labels: Path) -> dict[int, str]:
    if not (labels.exists() and (path := _digests_beside(labels)).exists()):
        return {}
    with damage_explained(str(path)):
        return {int(index): labels for index, labels in json.loads(path.read_bytes()).items()}


def check_labels(source: Episodes, labels: Path) -> None:
    """Refuse labels that were made for other episodes. A file from elsewhere cannot be checked."""
    for index, wanted in _recorded(labels).items():
        if index >= len(source) or _digest(source, index) != wanted:
            raise UserError(
                f"{labels} labels another dataset: episode {index} of {source.name} differs."
            )


def add_labels(source: Episodes, presses: Sequence[Press]) -> None:
    """Add to the dataset's own labels, which `check_labels` must have passed."""
    recorded = _recorded(labels := feedback_file(source))
    fresh = {press.episode for press in presses} - recorded.keys()
    if fresh:
        recorded |= {index: _digest(source, index) for index in sorted(fresh)}
        write_text(_digests_beside(labels), json.dumps(recorded) + "\n")
    add_presses(source, presses)


def copy_labels(source: Episodes, labels: Path) -> None:
    """Copy the dataset's own labels, if it has any, to the file `labels`."""
    if not (Path(source.name).exists() and (own := feedback_file(source)).exists()):
        return
    check_labels(source, own)
    copies = {_digests_beside(labels): _digests_beside(own), labels: own}
    contents = {new: old.read_bytes() for new, old in copies.items() if old.exists()}
    for new, content in contents.items():
        if new.exists() and new.read_bytes() != content:
            raise UserError(f"{new} already exists; give another --out.")
    for new, content in contents.items():
        with atomic_write(new) as file:
            file.write(content)
