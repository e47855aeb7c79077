"""A centre line as CSV text."""

import re
from itertools import dropwhile

import numpy as np

from uedlab.envs.carracing.curves import length_of
from uedlab.util.errors import UserError
from uedlab.util.readers import Rows, csv_table

MAX_POINTS, _MAX_EXTENT = 20_000, 20_000
_MIN_POINTS, _MIN_LENGTH = 8, 50
_DIFFERENCES_HEADER = ["dx_e5", "dy_e5"]
# Rows above the first such cell are titles or units.
_LIKE_A_NUMBER = re.compile(r"[-+.,\d\se]*\d|-?(nan|inf)")


def to_text(line: np.ndarray) -> str:
    return "\n".join(["x,y", *(f"{x!r},{y!r}" for x, y in line.tolist())])


def from_text(text: str) -> np.ndarray:
    """x and y are the columns so named, or else the first two. Under a `dx_e5,dy_e5` header, each
    row is instead the difference from the row before, in units of 1e-5."""
    header, rows = csv_table(text, _is_header)
    rows = list(dropwhile(lambda row: not any(map(_LIKE_A_NUMBER.fullmatch, row[1])), rows))
    are_differences = header[:2] == _DIFFERENCES_HEADER
    columns = [_column(header, axis) for axis in "xy"] if header and not are_differences else [0, 1]
    points = []
    for number, cells in rows:
        try:
            if not np.isfinite(point := [float(cells[index]) for index in columns]).all():
                raise ValueError
        except (ValueError, IndexError):
            found = ",".join(cells)[:60]
            raise UserError(f"line {number}: expected x and y, not {found!r}.") from None
        points.append(point)
    line = np.array(points).reshape(-1, 2)
    if not header and len(line) >= _MIN_POINTS:
        _require_x_and_y_first(rows, line)
    return checked(line.cumsum(axis=0) / 1e5 if are_differences else line)


def _is_header(names: list[str]) -> bool:
    xs, ys = _named(names, "x"), _named(names, "y")
    return names[:2] == _DIFFERENCES_HEADER or bool(xs and ys and xs != ys)


def _named(names: list[str], axis: str) -> list[int]:
    """The columns called `x`, or failing that, those like `x_m` and `pos x`."""
    exact = [index for index, name in enumerate(names) if name == axis]
    return exact or [index for index, name in enumerate(names) if axis in re.split(r"[\W_]", name)]


def _column(header: list[str], axis: str) -> int:
    if len(found := _named(header, axis)) > 1:
        names = " and ".join(header[index] for index in found)
        raise UserError(f"{names} could each be {axis}. Give that name to one column alone.")
    return found[0]


def _require_x_and_y_first(rows: Rows, line: np.ndarray) -> None:
    widths = {len(cells) for _, cells in rows}
    if widths == {2}:
        return
    if (np.diff(line[:, 0]) > 0).all():
        doubt = "the first column only rises, as an index or a time does"
    elif max(widths) > 3 and all(cell.isdigit() for _, cells in rows for cell in cells[1::2]):
        doubt = "commas may be both delimiters and decimal marks here"
    else:
        return
    raise UserError(f"{doubt}. Add a header that names the columns x and y.")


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
