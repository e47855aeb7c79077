"""A road's tiles and kerbs, from a level of any kind."""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np

from uedlab.envs.carracing import curves
from uedlab.envs.carracing.curves import PLAYFIELD, START, UNSET
from uedlab.util.errors import needs_extra

with needs_extra("CarRacing", "Box2D pygame-ce"):
    from gymnasium.envs.box2d import car_racing as stock

HALF_WIDTH, _KERB_EDGE = 40 / 6, 8.0
_KERB_RUN = 4
_SAME_NODE = 1e-6
_LINE_PLAYFIELD, _LINE_MARGIN = 500.0, 20.0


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
        here, before = (self.nodes, across), (np.roll(self.nodes, 1, 0), np.roll(across, 1, 0))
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
