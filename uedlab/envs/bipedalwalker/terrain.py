"""From a level's parameters and random draws to the ground and its obstacles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from uedlab.util.jit import jit

STEP, START_HEIGHT, NUM_VERTICES = 14 / 30, 10 / 3, 200
FINISH = 190 * STEP
# Obstacles have at most one box for every four points, and the last may overhang.
MOST_BOXES = 64
_START_PAD, _STAIR_WIDTH, _PIT_DEPTH, _LONGEST = 20, 4, 4.0, 48
_STUMP, _STAIRS, _PIT, _GRASS = range(4)
_THINNEST_BOX = 1e-4  # in steps; Box2D refuses a polygon with no area
# Left, bottom, right, top.
Boxes = list[tuple[float, float, float, float]]


@dataclass
class Terrain:
    points: list[tuple[float, float]] = field(default_factory=list)
    boxes: Boxes = field(default_factory=list)

    @classmethod
    def of(cls, points: np.ndarray, boxes: np.ndarray) -> "Terrain":
        return cls([*map(tuple, points.tolist())], [*map(tuple, boxes.tolist())])


def in_order(parameters: Sequence[float]) -> list[float]:
    """All eight parameters, each pair sorted and the stair count rounded. Absent ones are off."""
    values = [*parameters, *[0.0] * (8 - len(parameters))]
    pairs = (bound for first in (1, 3, 5) for bound in sorted(values[first : first + 2]))
    return [values[0], *pairs, max(round(values[7]), 1)]


def make_terrain(parameters: Sequence[float], rng: np.random.Generator) -> Terrain:
    return Terrain.of(*lay_terrain(np.array(in_order(parameters), float), rng))


@jit
def lay_terrain(values: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Lay sections from left to right.

    Args:
        values: (8,) parameters, as `in_order` gives them.
        rng: The level's generator.

    Returns:
        (NUM_VERTICES, 2) points and (count, 4) boxes.
    """
    points = np.zeros((NUM_VERTICES + _LONGEST, 2))
    boxes = [(0.0, 0.0, 0.0, 0.0)]  # numba cannot make an array of an empty list
    if not (values[2] + 3 < _LONGEST and _STAIR_WIDTH * values[7] < _LONGEST):
        raise ValueError("a walker level's pits or stairs are far beyond their ranges")
    is_on = values[4] >= 0.2, values[6] >= 0.2, values[2] >= 0.8
    obstacles = [kind for kind in (_STUMP, _STAIRS, _PIT) if is_on[kind]]
    first, kind, length, y, slope = 0, _GRASS, _START_PAD, START_HEIGHT, 0.0
    while True:
        section = points[first:]
        for k in range(_LONGEST):
            section[k, 0], section[k, 1] = first * STEP + k * STEP, y
        if kind == _GRASS:
            slope = _grass(section, first, length, values[0], slope, rng)
        elif kind == _STUMP:
            _stump(section, boxes, values, rng)
        elif kind == _STAIRS:
            length = _stairs(section, boxes, values, rng, length)
        else:
            length = _pit(section, boxes, values, rng)
        first += length
        if first >= NUM_VERTICES:
            return points[:NUM_VERTICES], np.array(boxes)[1:]
        y, length = points[first - 1, 1], int(rng.integers(5, 10))
        if kind == _GRASS and obstacles:
            kind = obstacles[rng.integers(1, len(obstacles) + 1) - 1]
        else:
            kind = _GRASS


@jit
def _box(
    section: np.ndarray, boxes: Boxes, left: float, width: float, bottom: float, height: float
) -> None:
    """In steps, from the section's start."""
    if height >= _THINNEST_BOX:
        x, y = section[0, 0] + left * STEP, section[0, 1] + bottom * STEP
        boxes.append((x, y, x + width * STEP, y + height * STEP))


@jit
def _grass(
    section: np.ndarray,
    first: int,
    length: int,
    roughness: float,
    slope: float,
    rng: np.random.Generator,
) -> float:
    """Returns the slope, which carries on in the next grass."""
    for k in range(1, min(length, NUM_VERTICES - first)):
        slope = 0.8 * slope + 0.01 * np.sign(START_HEIGHT - section[k - 1, 1])
        if first + k > _START_PAD:
            slope += rng.uniform(-1, 1) / 30
        section[k, 1] = section[k - 1, 1] + roughness * slope
    return slope


@jit
def _stump(section: np.ndarray, boxes: Boxes, values: np.ndarray, rng: np.random.Generator) -> None:
    _box(section, boxes, 0.0, 1.0, 0.0, rng.uniform(values[3], values[4]))


@jit
def _pit(section: np.ndarray, boxes: Boxes, values: np.ndarray, rng: np.random.Generator) -> int:
    gap = 1 + rng.uniform(values[1], values[2])
    for left in (0.0, gap):
        _box(section, boxes, left, 1.0, -_PIT_DEPTH, _PIT_DEPTH)
    last = math.ceil(gap) + 1
    section[1:last, 1] -= _PIT_DEPTH * STEP
    section[last, 0] = section[0, 0] + (gap + 1) * STEP
    return last + 1


@jit
def _stairs(
    section: np.ndarray, boxes: Boxes, values: np.ndarray, rng: np.random.Generator, length: int
) -> int:
    height, sign = rng.uniform(values[5], values[6]), 1 if rng.uniform(0, 1) > 0.5 else -1
    count = int(rng.integers(0, int(values[7])))
    if height > 0.01:
        length = _STAIR_WIDTH * count + 1
        for stair in range(count):
            left, bottom = float(_STAIR_WIDTH * stair), (stair * sign - 1) * height
            _box(section, boxes, left, float(_STAIR_WIDTH), bottom, height)
    for k in range(1, length):
        stair = (_STAIR_WIDTH * count - length + k) // _STAIR_WIDTH
        section[k, 1] += (sign * stair - int(sign < 0)) * height * STEP
    return length
