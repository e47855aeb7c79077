"""Levels of control points, the closed Bezier curves through them, and those curves' metrics.

A level is x and y of each point, then the start's bearing, then the goal bin. `UNSET` marks a
skipped point, the default start, or no goal.
"""

import math

import numpy as np
from scipy.spatial import ConvexHull

from uedlab.envs.vector import Levels

PLAYFIELD = 2000 / 6
GRID = 10
UNSET = -1.0
START = -2
GOAL = -1
_SAMPLES_PER_SEGMENT = 40
_ATTEMPTS = 201
_HANDLE = 0.2
_EDIT_DEVIATION = PLAYFIELD / 20


def levels_of(points: np.ndarray) -> Levels:
    """From (count, n, 2) control points."""
    return np.column_stack([points.reshape(len(points), -1), np.full((len(points), 2), UNSET)])


def control_points(level: np.ndarray) -> np.ndarray:
    points = level[:START].reshape(-1, 2)
    return points[points[:, 0] != UNSET]


def cell_points(cells: np.ndarray) -> np.ndarray:
    """Where grid cells (..., 2) lie."""
    return (cells + 1) * (PLAYFIELD / GRID)


def _clockwise(points: np.ndarray) -> np.ndarray:
    offsets = points - points.mean(axis=-2, keepdims=True)
    order = np.arctan2(offsets[..., 0], offsets[..., 1]).argsort(kind="stable")
    return np.take_along_axis(points, order[..., None], axis=-2)


def spaced_points(size: int, rng: np.random.Generator) -> np.ndarray:
    """The first draw whose neighbours pass dcd's spacing test, which is not a distance."""
    attempts = _clockwise(rng.random((_ATTEMPTS, size, 2)))
    passes = (np.abs(np.diff(attempts, axis=1).sum(axis=2)) >= 0.7 / size).all(axis=1)
    passes[-1] = True
    return attempts[passes.argmax()] * PLAYFIELD


def nudged(levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
    """Each edit moves one control point by a normal step."""
    children = levels.copy()
    for child in children:
        points = child[:START].reshape(-1, 2)
        for index in rng.choice(np.flatnonzero(points[:, 0] != UNSET), num_edits):
            points[index] = rng.normal(points[index], _EDIT_DEVIATION).clip(0, PLAYFIELD)
    return children


def headings(angles: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def bearings(offsets: np.ndarray) -> np.ndarray:
    return np.arctan2(offsets[..., 1], offsets[..., 0]) % (2 * np.pi)


def bezier_curve(points: np.ndarray) -> np.ndarray:
    if np.ptp(points, axis=0).max() < 1:  # a teacher may put every point in one cell
        points = np.vstack([points, points[0] + PLAYFIELD / GRID])
    starts = _clockwise(points)
    ends = np.roll(starts, -1, axis=0)
    leaving = bearings(ends - starts)
    arriving = np.roll(leaving, 1)
    share = 0.5 + math.atan(0.2) / math.pi
    tangents = share * leaving + (1 - share) * arriving + np.pi * (abs(leaving - arriving) > np.pi)
    reach = _HANDLE * np.linalg.norm(ends - starts, axis=1, keepdims=True)
    first = starts + reach * headings(tangents)
    second = ends + reach * headings(np.roll(tangents, -1) + np.pi)
    t = np.linspace(0, 1, _SAMPLES_PER_SEGMENT)[:, None]
    terms = (
        math.comb(3, k) * t**k * (1 - t) ** (3 - k) * handle[:, None]
        for k, handle in enumerate((starts, first, second, ends))
    )
    return np.sum(list(terms), axis=0).reshape(-1, 2)


def length_of(line: np.ndarray) -> float:
    return float(np.linalg.norm(np.diff(line, axis=0), axis=1).sum())


def curve_metrics(curve: np.ndarray) -> dict[str, float]:
    """As dcd defines them: `notches` counts falling edges, not concave corners."""
    ring = curve if np.allclose(curve[0], curve[-1]) else np.vstack([curve, curve[0]])
    x, y = ring.T
    perimeter = length_of(ring)
    area = abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2
    hull = ConvexHull(ring, qhull_options="QJ")  # in the plane, its `area` is the perimeter
    amplitude = (perimeter - hull.area) / (perimeter + 0.001)
    convex = (hull.volume - area) / (hull.volume + 0.001)
    notches = (np.diff(y) < 0).sum() / max(len(ring) - 3, 1)
    return {
        "area": area,
        "perimeter": perimeter,
        "amplitude": amplitude,
        "convex": convex,
        "notches": notches,
        "complexity": 0.8 * amplitude * notches + 0.2 * convex,
    }
