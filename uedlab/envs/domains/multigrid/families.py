"""The test mazes, one function per family. Each draws one level."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from uedlab.envs.domains.multigrid.cells import LAVA, from_text
from uedlab.envs.domains.multigrid.ids import Task
from uedlab.envs.domains.multigrid.metrics import shortest_paths
from uedlab.envs.domains.multigrid.placing import scatter
from uedlab.envs.grid.search import UNREACHABLE
from uedlab.envs.grid.world import FLOOR, GOAL, START, WALL, empty_rooms
from uedlab.util.jit import jit


@cache
def _read_layout(name: str) -> np.ndarray:
    return from_text((Path(__file__).parent / "layouts" / f"{name}.txt").read_text())


def layout(task: Task, rng: np.random.Generator) -> np.ndarray:
    return _read_layout(task.layout).copy()


def corridors(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Dead ends above and below a spine; the goal is at the closed end of one."""
    level = empty_rooms(1, task.size)[0]
    middle = task.size // 2
    level[2:-2, 2:-2:2] = level[middle, 2:-2] = WALL
    level[middle, 1] = START
    level[middle + rng.choice([-1, 1]), rng.choice(np.arange(3, task.size - 2, 2))] = GOAL
    return level


def perfect(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Kruskal's maze, from one corner to another."""
    level = np.full((task.size, task.size), WALL, np.uint8)
    level[1::2, 1::2] = FLOOR
    y, x = np.indices((task.size - 2, task.size - 2)) + 1
    between_two_cells = (x + y) % 2 == 1
    walls = np.stack([y[between_two_cells], x[between_two_cells]], axis=1)
    _open_unless_connected(level, walls[rng.permutation(len(walls))])
    corners = [(y, x) for y in (1, -2) for x in (1, -2)]
    start, goal = rng.choice(4, size=2, replace=False)
    level[corners[start]] = START
    level[corners[goal]] = GOAL
    return level


@jit
def _open_unless_connected(level: np.ndarray, walls: np.ndarray) -> None:
    size = len(level)
    parent = np.arange(size * size)
    for y, x in walls:
        across = 1 if x % 2 == 0 else size
        one = _root(parent, y * size + x - across)
        other = _root(parent, y * size + x + across)
        if one != other:
            parent[one] = other
            level[y, x] = FLOOR


@jit
def _root(parent: np.ndarray, cell: int) -> int:
    while parent[cell] != cell:
        parent[cell] = parent[parent[cell]]
        cell = parent[cell]
    return cell


def crossing(task: Task, rng: np.random.Generator) -> np.ndarray:
    """Full rows and columns of obstacles, with one opening each along a path of rooms."""
    level = empty_rooms(1, task.size)[0]
    level[1, 1] = START
    level[-2, -2] = GOAL
    # Indexing views[axis] by a position picks a row (axis 0) or a column (axis 1).
    views = (level, level.T)
    lines = [(axis, position) for axis in (0, 1) for position in range(2, task.size - 2, 2)]
    picked = [lines[index] for index in rng.permutation(len(lines))[: task.walls]]
    edges = [[0, *sorted(p for a, p in picked if a == axis), task.size - 1] for axis in (0, 1)]
    for axis, position in picked:
        views[axis][position, 1:-1] = LAVA if task.lava else WALL
    room = [0, 0]
    for axis in rng.permutation([axis for axis, _ in picked]):
        low, high = edges[1 - axis][room[1 - axis] :][:2]
        room[axis] += 1
        views[axis][edges[axis][room[axis]], rng.integers(low + 1, high)] = FLOOR
    return level


def four_rooms(task: Task, rng: np.random.Generator) -> np.ndarray:
    level = empty_rooms(1, task.size)[0]
    middle = task.size // 2
    for wall in (level[middle], level[:, middle]):
        wall[:] = WALL
        wall[rng.integers(1, middle)] = wall[rng.integers(middle + 1, task.size - 1)] = FLOOR
    start, goal = rng.choice(np.flatnonzero(level == FLOOR), size=2, replace=False)
    level.flat[start] = START + rng.integers(4)
    level.flat[goal] = GOAL
    return level


def cluttered(task: Task, rng: np.random.Generator) -> np.ndarray:
    obstacle = LAVA if task.lava else WALL
    east = np.zeros(1, np.int64)
    return scatter(task.size, np.array([task.walls]), obstacle, east, rng)[0]


FAMILIES: dict[str, Callable[[Task, np.random.Generator], np.ndarray]] = {
    family.__name__: family
    for family in (layout, corridors, perfect, crossing, four_rooms, cluttered)
}


def worst_case_pool(count: int, rng: np.random.Generator) -> np.ndarray:
    """The first solvable mazes of 60 wall draws with replacement (Rutherford et al., 2024).

    They are drawn in whole blocks, so that a smaller set is the start of a larger one.
    """
    side = 13
    block = 1000
    found: list[np.ndarray] = []
    rows = np.arange(block)
    while sum(map(len, found)) < count:
        cells = np.full((block, side**2), FLOOR, np.uint8)
        cells[rows[:, None], rng.integers(side**2, size=(block, 60))] = WALL
        goals, starts = (rng.random(cells.shape) + (cells == WALL)).argsort(axis=1)[:, :2].T
        cells[rows, goals], cells[rows, starts] = GOAL, START + rng.integers(4, size=block)
        mazes = empty_rooms(block, side + 2)
        mazes[:, 1:-1, 1:-1] = cells.reshape(block, side, side)
        found.append(mazes[shortest_paths(mazes) != UNREACHABLE])
    return np.concatenate(found)[:count]
