"""The walker's ten rays. Box2D's own ray cast calls back into Python for each hit."""

import numpy as np

from uedlab.envs.bipedalwalker.terrain import Terrain
from uedlab.util.jit import jit

RANGE, _ANGLES = 160 / 30, 0.15 * np.arange(10)
_RAYS = RANGE * np.stack([np.sin(_ANGLES), -np.cos(_ANGLES)], axis=1)


def segments_of(terrain: Terrain) -> np.ndarray:
    """Rows of x, y, x, y, the left end first, rounded as Box2D stores them."""
    points = np.array(terrain.points)
    rows = np.hstack([points[:-1], points[1:]]).tolist()
    for left, bottom, right, top in terrain.boxes:
        rows += [(left, y, right, y) for y in (bottom, top)]
        rows += [(x, bottom, x, top) for x in (left, right)]
    return np.array(rows, np.float32).astype(float)


@jit
def scan(segments: np.ndarray, x: float, y: float, fractions: np.ndarray) -> None:
    """Fill in the share of each ray's length up to its nearest hit, or 1."""
    fractions[:] = 1
    for row in range(len(segments)):
        ax, ay = segments[row, 0] - x, segments[row, 1] - y
        cast(ax, ay, segments[row, 2] - x, segments[row, 3] - y, fractions)


@jit(error_model="numpy", forceinline=True)
def cast(ax: float, ay: float, bx: float, by: float, fractions: np.ndarray) -> None:
    """Shorten the rays that hit a segment. Its ends, the left first, are seen from the lidar."""
    if bx < 0 or ax > _RAYS[-1, 0]:
        return
    for ray in range(len(_RAYS)):
        dx, dy = _RAYS[ray, 0], _RAYS[ray, 1]
        side_a, side_b = dx * ay - dy * ax, dx * by - dy * bx
        if side_a * side_b <= 0 and side_a != side_b:
            fraction = (ax * by - ay * bx) / (side_b - side_a)
            if 0 <= fraction < fractions[ray]:
                fractions[ray] = fraction
