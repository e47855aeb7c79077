"""A road's tiles and kerbs, from a level of any kind."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile
from types import SimpleNamespace
from typing import Any

import numpy as np

from uedlab.envs.domains.carracing import curves
from uedlab.envs.domains.carracing.curves import PLAYFIELD, START, UNSET, length_of
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.tables import Rows, csv_table

MAX_POINTS = 20_000
_MAX_EXTENT = 20_000
_MIN_POINTS = 8
_MIN_LENGTH = 50
_DIFFERENCES_HEADER = ["dx_e5", "dy_e5"]
# Rows above the first such cell are titles or units.
_LIKE_A_NUMBER = re.compile(r"[-+.,\d\se]*\d|-?(nan|inf)")


with needs_extra("CarRacing", "Box2D pygame-ce"):
    from gymnasium.envs.box2d import car_racing as stock

HALF_WIDTH = 40 / 6
_KERB_EDGE = 8.0
_KERB_RUN = 4
_SAME_NODE = 1e-6
_LINE_PLAYFIELD = 500.0
_LINE_MARGIN = 20.0


@dataclass
class Track:
    nodes: np.ndarray
    # The direction across the road at each node.
    angles: np.ndarray
    playfield: float = PLAYFIELD
    start: int = 0
    # The turn per node above which a bend has a kerb; by default the mean turn.
    sharp_turn: float | None = None

    @cached_property
    def _turns(self) -> np.ndarray:
        return self.angles - np.roll(self.angles, 1)

    def _quads(self, inner: Any, outer: Any) -> np.ndarray:
        """(N, 4, 2): from each node back to the one before, between two offsets across."""
        across = curves.headings(self.angles)
        here = (self.nodes, across)
        before = (np.roll(self.nodes, 1, 0), np.roll(across, 1, 0))
        corners = ((here, inner), (here, outer), (before, outer), (before, inner))
        return np.stack([nodes + offset * way for (nodes, way), offset in corners], axis=1)

    @cached_property
    def tiles(self) -> np.ndarray:
        return self._quads(-HALF_WIDTH, HALF_WIDTH)

    @cached_property
    def kerbs(self) -> np.ndarray:
        side = -np.sign(self._turns)[:, None]
        return self._quads(side * HALF_WIDTH, side * _KERB_EDGE)

    @cached_property
    def has_kerb(self) -> np.ndarray:
        sharp = self.sharp_turn or np.abs(self._turns[1:]).mean()
        recent = np.stack([np.roll(self._turns, back) for back in range(_KERB_RUN)])
        flags = (recent.min(axis=0) > sharp) | (recent.max(axis=0) < -sharp)
        # A kerb starts early. Across the seam it does so twice, as Gymnasium's do.
        for index in np.flatnonzero(flags[: _KERB_RUN - 1]):
            flags[np.arange(index + 1 - _KERB_RUN, 0) % len(flags)] = True
        for _ in range(_KERB_RUN - 1):
            flags[:-1] |= flags[1:]
        return flags


def track_along(curve: np.ndarray) -> Track:
    steps = np.diff(curve, axis=0)
    kept = np.linalg.norm(steps, axis=1) > _SAME_NODE
    centre = (curve.min(axis=0) + curve.max(axis=0)) / 2
    return Track(curve[:-1][kept] - centre, np.pi / 2 + np.arctan2(steps[kept, 1], steps[kept, 0]))


def centre_line(level: np.ndarray) -> np.ndarray:
    """A level is a centre line (m, 2), a seed (1,) for Gymnasium's generator, or control points."""
    if level.ndim == 2:
        return level
    if len(level) == 1:
        return _stock_track(int(level[0])).nodes
    return curves.bezier_curve(curves.control_points(level))


def make_track(level: np.ndarray) -> Track:
    if level.shape == (1,):
        return _stock_track(int(level[0]))
    track = track_along(curve := centre_line(level))
    if level.ndim == 2:
        track.playfield = max(_LINE_PLAYFIELD, np.abs(track.nodes).max() + _LINE_MARGIN)
    elif level[START] != UNSET:
        middle = curves.control_points(level).mean(axis=0) - (curve.min(0) + curve.max(0)) / 2
        track.start = int(np.abs(curves.bearings(track.nodes - middle) - level[START]).argmin())
    return track


def _stock_track(seed: int) -> Track:
    """Gymnasium's generator also builds bodies, so it is handed a world that makes none."""
    blank = SimpleNamespace
    holder: Any = blank(
        np_random=np.random.default_rng(seed),
        world=blank(CreateStaticBody=lambda **_: blank(fixtures=[blank()])),
        fd_tile=blank(shape=blank()),
        road_color=0,
        road_poly=[],
        verbose=False,
    )
    while not stock.CarRacing._create_track(holder):
        pass
    rows = np.array(holder.track)
    return Track(rows[:, 2:], rows[:, 1], sharp_turn=0.2 * stock.TRACK_TURN_RATE)


def line_to_text(line: np.ndarray) -> str:
    return "\n".join(["x,y", *(f"{x!r},{y!r}" for x, y in line.tolist())])


def line_from_text(text: str) -> np.ndarray:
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
    return checked_line(line.cumsum(axis=0) / 1e5 if are_differences else line)


def _is_header(names: list[str]) -> bool:
    xs, ys = _named(names, "x"), _named(names, "y")
    return names[:2] == _DIFFERENCES_HEADER or bool(xs and ys and xs != ys)


def _named(names: list[str], axis: str) -> list[int]:
    """The columns called `x`, or failing that, those like `x_m` and `pos x`."""
    exact = [index for index, name in enumerate(names) if name == axis]
    return exact or [index for index, name in enumerate(names) if axis in re.split(r"[\W_]", name)]


def _column(header: list[str], axis: str) -> int:
    found = _named(header, axis)
    if len(found) > 1:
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


def checked_line(line: np.ndarray) -> np.ndarray:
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
