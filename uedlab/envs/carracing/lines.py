"""A centre line as CSV text."""

import re

import numpy as np

from uedlab.envs.carracing.curves import length_of
from uedlab.util.errors import UserError
from uedlab.util.readers import csv_rows

MAX_POINTS, _MAX_EXTENT = 20_000, 20_000
_MIN_POINTS, _MIN_LENGTH = 8, 50
_DIFFERENCES_HEADER = ["dx_e5", "dy_e5"]


def to_text(line: np.ndarray) -> str:
    return "\n".join(["x,y", *(f"{x!r},{y!r}" for x, y in line.tolist())])


def from_text(text: str) -> np.ndarray:
    """x and y are the columns so named, or else the first two. Under a `dx_e5,dy_e5` header, each
    row is instead the difference from the row before, in units of 1e-5."""
    header: list[str] = []
    points = []
    for number, cells in csv_rows(text):
        try:
            if not np.isfinite(point := [float(cells[index]) for index in _columns(header)]).all():
                raise ValueError
            points.append(point)
        except (ValueError, IndexError):
            if points or any(re.fullmatch(r"[-+.,\d\se]*\d|-?(nan|inf)", cell) for cell in cells):
                found = ",".join(cells)[:60]
                raise UserError(f"line {number}: expected x and y, not {found!r}.") from None
            header = [cell.lstrip("# ").lower() for cell in cells]
    line_points = np.array(points).reshape(-1, 2)
    return checked(
        line_points.cumsum(axis=0) / 1e5 if header[:2] == _DIFFERENCES_HEADER else line_points
    )


def _columns(header: list[str]) -> list[int]:
    names = [re.split(r"[\W_]", name)[0] for name in header]
    return [names.index("x"), names.index("y")] if {"x", "y"} <= set(names) else [0, 1]


def checked(line: np.ndarray) -> np.ndarray:
    if not _MIN_POINTS <= len(line) <= MAX_POINTS:
        raise UserError(f"a track has {_MIN_POINTS} to {MAX_POINTS:,} points, not {len(line):,}.")
    if not np.isfinite(line).all():
        raise UserError("a track's coordinates must be finite.")
    if length_of(line) < _MIN_LENGTH or np.ptp(line, axis=0).max() > _MAX_EXTENT:
        raise UserError(
            f"the track is {length_of(line):.3g} long. Scale it to world units, in which the road "
            "is 13 wide and a lap 1,000 to 3,000 long."
        )
    return line
