"""The walker's terrain: how it is made, what the lidar sees of it, and its picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw

from uedlab.util.jit import jit

STEP = 14 / 30
START_HEIGHT = 10 / 3
NUM_VERTICES = 200
FINISH = 190 * STEP
# Obstacles have at most one box for every four points, and the last may overhang.
MOST_BOXES = 64
_START_PAD = 20
_STAIR_WIDTH = 4
_PIT_DEPTH = 4.0
_LONGEST = 48
_STUMP, _STAIRS, _PIT, _GRASS = range(4)
_THINNEST_BOX = 1e-4  # in steps; Box2D refuses a polygon with no area
# Left, bottom, right, top.
Boxes = list[tuple[float, float, float, float]]
Polygon = Sequence[tuple[float, float]]
_SKY, _GROUND, _OBSTACLE = "#e4ecf6", "#6a9a52", "#414a5a"
_LIMBS = ("#e08a97", "#e08a97", "#d6334a", "#d6334a", "#6b3fa0")  # far leg, near leg, hull
_FAR_BELOW = -1000
RANGE = 160 / 30
_ANGLES = 0.15 * np.arange(10)
_RAYS = RANGE * np.stack([np.sin(_ANGLES), -np.cos(_ANGLES)], axis=1)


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
    first = 0
    kind = _GRASS
    length = _START_PAD
    y = START_HEIGHT
    slope = 0.0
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
        y = points[first - 1, 1]
        length = int(rng.integers(5, 10))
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
    height = rng.uniform(values[5], values[6])
    sign = 1 if rng.uniform(0, 1) > 0.5 else -1
    count = int(rng.integers(0, int(values[7])))
    if height > 0.01:
        length = _STAIR_WIDTH * count + 1
        for stair in range(count):
            left = float(_STAIR_WIDTH * stair)
            bottom = (stair * sign - 1) * height
            _box(section, boxes, left, float(_STAIR_WIDTH), bottom, height)
    for k in range(1, length):
        stair = (_STAIR_WIDTH * count - length + k) // _STAIR_WIDTH
        section[k, 1] += (sign * stair - int(sign < 0)) * height * STEP
    return length


def _draw(
    terrain: Terrain,
    limbs: Sequence[Polygon],
    left: float,
    middle: float,
    scale: float,
    size: tuple[int, int],
) -> np.ndarray:
    ends = [(terrain.points[-1][0], _FAR_BELOW), (terrain.points[0][0], _FAR_BELOW)]
    shapes: list[tuple[Polygon, str]] = [([*terrain.points, *ends], _GROUND)]
    shapes += [([(a, b), (c, b), (c, d), (a, d)], _OBSTACLE) for a, b, c, d in terrain.boxes]
    image = Image.new("RGB", size, _SKY)
    for polygon, colour in (*shapes, *zip(limbs, _LIMBS, strict=False)):
        pixels = [((x - left) * scale, size[1] / 2 - (y - middle) * scale) for x, y in polygon]
        ImageDraw.Draw(image).polygon(pixels, colour)
    return np.asarray(image)


def overview(terrain: Terrain) -> np.ndarray:
    heights = [y for _, y in terrain.points]
    height = int(max(max(heights) - min(heights) + 8, 16) * 6)
    return _draw(terrain, (), 0, (max(heights) + min(heights)) / 2, 6, (556, height))


def close_up(terrain: Terrain, limbs: Sequence[Polygon], x: float, y: float) -> np.ndarray:
    return _draw(terrain, limbs, x - 4, y, 24, (400, 240))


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
