"""JSON Lines, one step a line."""

import codecs
import json
from array import array
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np

from uedlab.demos.episodes import Episodes
from uedlab.demos.formats.steps import COLUMNS, SEED, StepRows, rows_of
from uedlab.util.errors import UserError
from uedlab.util.readers import as_utf8_lines, canonical

_MAX_LINE_BYTES = 64 * 2**20
_ONE_OBJECT = "expected one JSON object on each line"
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


class JsonLines(StepRows):
    """One pass checks every line and notes where each episode starts."""

    format = "jsonl"

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._spare = TemporaryDirectory()
        self._path = as_utf8_lines(path, Path(self._spare.name) / path.name)
        # For each episode: its first byte, and the lines before it.
        self._places: list[tuple[int, int]] = []
        starts = array("b")
        rewards = array("d")
        shapes = None
        with self._path.open("rb") as file:
            for row, place in self._rows(file, 0):
                shapes = shapes or _shapes(row)
                if _shapes(row) != shapes:
                    raise self._error(
                        place[1] + 1, "its obs or actions differ in size from the first row's"
                    )
                starts.append(row["episode_starts"])
                rewards.append(row["rewards"])
                self._places += [place] * row["episode_starts"]
        super().__init__(self.name, path.parent, np.array(starts), np.array(rewards))

    def columns(self, index: int, rows: slice) -> Mapping[str, Any]:
        offset, lines_before = self._places[index]
        with self._path.open("rb") as file:
            file.seek(offset)
            found = [
                row for row, _ in islice(self._rows(file, lines_before), rows.stop - rows.start)
            ]
        return {name: [row.get(name) for row in found] for name in (*COLUMNS, SEED)}

    def _rows(
        self, file: BinaryIO, before: int
    ) -> Iterator[tuple[dict[str, Any], tuple[int, int]]]:
        offset = file.tell()
        while line := file.readline(_MAX_LINE_BYTES):
            if len(line) == _MAX_LINE_BYTES:
                raise self._error(
                    before + 1, f"it is over {_MAX_LINE_BYTES // 2**20} MB, the limit"
                )
            text = line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\x1a,")
            if text:
                try:
                    yield _parsed(text), (offset, before)
                except json.JSONDecodeError as error:
                    cause = f"{_ONE_OBJECT} ({error.msg}, at column {error.colno})"
                    raise self._error(before + 1, cause) from None
                except (ValueError, RecursionError, OverflowError) as error:
                    raise self._error(before + 1, error) from None
            offset += len(line)
            before += 1

    def _error(self, line: int, cause: Any) -> UserError:
        return UserError(f"{self.name}, line {line}: {cause}.")


def _parsed(text: bytes) -> dict[str, Any]:
    row = json.loads(text.decode())
    if not isinstance(row, dict):
        raise ValueError(_ONE_OBJECT)
    row = {canonical(name): value for name, value in row.items()}
    missing = [name for name in COLUMNS if row.get(name) is None]
    if missing:
        raise ValueError(f"it has no {' or '.join(missing)}")
    start = _FLAGS.get(str(row["episode_starts"]).lower())
    if start is None:
        raise ValueError("episode_starts must be true, false, 1 or 0")
    if not isinstance(row["rewards"], int | float | str) or not np.isfinite(float(row["rewards"])):
        raise ValueError("rewards must be one finite number")
    if isinstance(row["actions"], str):
        row["actions"] = json.loads(row["actions"])
    for name in COLUMNS[:2]:
        if not isinstance(row[name], str | dict):
            numbers = np.array(row[name])
            if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
                raise ValueError(f"{name} must be finite numbers, without quotes")
    return row | {"episode_starts": start, "rewards": float(row["rewards"])}


def _shapes(row: dict[str, Any]) -> list[int]:
    return [len(row[name]) if isinstance(row[name], list | dict) else -1 for name in COLUMNS[:2]]


def write(source: Episodes, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows_of(source))
