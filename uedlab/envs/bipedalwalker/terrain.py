"""From a level's parameters and random draws to the ground and its obstacles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

STEP, START_HEIGHT, NUM_VERTICES = 14 / 30, 10 / 3, 200
_START_PAD, _STAIR_WIDTH, _PIT_DEPTH = 20, 4, 4
_THINNEST_BOX = 1e-4  # in steps; Box2D refuses a polygon with no area


@dataclass
class Terrain:
    points: list[tuple[float, float]] = field(default_factory=list)
    # Left, bottom, right, top.
    boxes: list[tuple[float, float, float, float]] = field(default_factory=list)


def in_order(parameters: Sequence[float]) -> list[float]:
    """All eight parameters, each pair sorted and the stair count rounded. Absent ones are off."""
    values = [*parameters, *[0.0] * (8 - len(parameters))]
    pairs = (bound for first in (1, 3, 5) for bound in sorted(values[first : first + 2]))
    return [values[0], *pairs, max(round(values[7]), 1)]


def make_terrain(parameters: Sequence[float], rng: np.random.Generator) -> Terrain:
    return _Builder(in_order(parameters), rng).build()


class _Builder:
    """Lays sections from left to right. Each kind's method returns its vertices."""

    def __init__(self, values: list[float], rng: np.random.Generator) -> None:
        self.rng, self.terrain = rng, Terrain()
        self.roughness, self.stair_bound = values[0], int(values[7])
        self.gaps, self.stump_heights, self.stair_heights = (
            (values[k], values[k + 1]) for k in (1, 3, 5)
        )
        self.x, self.y, self.slope = 0.0, START_HEIGHT, 0.0

    def build(self) -> Terrain:
        switches = (self.stump_heights[1] >= 0.2, self.stair_heights[1] >= 0.2, self.gaps[1] >= 0.8)
        obstacles = [
            kind
            for kind, on in zip((self.stump, self.stairs, self.pit), switches, strict=True)
            if on
        ]
        points, section, length = self.terrain.points, self.grass, _START_PAD
        while True:
            self.x = len(points) * STEP
            points += section(length)
            if len(points) >= NUM_VERTICES:
                del points[NUM_VERTICES:]
                return self.terrain
            self.y, length = points[-1][1], int(self.rng.integers(5, 10))
            if section == self.grass and obstacles:
                section = obstacles[self.rng.integers(1, len(obstacles) + 1) - 1]
            else:
                section = self.grass

    def spaced(self, heights: Sequence[float]) -> list[tuple[float, float]]:
        return [(self.x + k * STEP, height) for k, height in enumerate(heights)]

    def box(self, left: float, width: float, bottom: float, height: float) -> None:
        """In steps, from the section's start."""
        if height >= _THINNEST_BOX:
            x, y = self.x + left * STEP, self.y + bottom * STEP
            self.terrain.boxes.append((x, y, x + width * STEP, y + height * STEP))

    def grass(self, length: int) -> list[tuple[float, float]]:
        heights, first = [self.y], len(self.terrain.points)
        for index in range(first + 1, min(first + length, NUM_VERTICES)):
            below = (heights[-1] < START_HEIGHT) - (heights[-1] > START_HEIGHT)
            self.slope = 0.8 * self.slope + 0.01 * below
            if index > _START_PAD:
                self.slope += self.rng.uniform(-1, 1) / 30
            heights.append(heights[-1] + self.roughness * self.slope)
        return self.spaced(heights)

    def stump(self, length: int) -> list[tuple[float, float]]:
        self.box(0, 1, 0, self.rng.uniform(*self.stump_heights))
        return self.spaced([self.y] * length)

    def pit(self, length: int) -> list[tuple[float, float]]:
        gap = 1 + self.rng.uniform(*self.gaps)
        for left in (0, gap):
            self.box(left, 1, -_PIT_DEPTH, _PIT_DEPTH)
        floor = [self.y - _PIT_DEPTH * STEP] * math.ceil(gap)
        return [*self.spaced([self.y, *floor]), (self.x + (gap + 1) * STEP, self.y)]

    def stairs(self, length: int) -> list[tuple[float, float]]:
        height, sign = (
            self.rng.uniform(*self.stair_heights),
            1 if self.rng.uniform(0, 1) > 0.5 else -1,
        )
        count = int(self.rng.integers(0, self.stair_bound))
        if height > 0.01:
            length = _STAIR_WIDTH * count + 1
            for stair in range(count):
                self.box(_STAIR_WIDTH * stair, _STAIR_WIDTH, (stair * sign - 1) * height, height)
        stairs = ((_STAIR_WIDTH * count - length + k) // _STAIR_WIDTH for k in range(1, length))
        rises = (sign * stair - (sign < 0) for stair in stairs)
        return self.spaced([self.y, *(self.y + rise * height * STEP for rise in rises)])
