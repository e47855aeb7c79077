"""How hard a maze is."""

import numpy as np
from numba import njit

from uedlab.envs.multigrid.cells import DX, DY, FLOOR, GOAL, LAVA, START, WALL
from uedlab.envs.vector import Levels

UNREACHABLE = -1


@njit(cache=True)
def shortest_paths(levels: Levels) -> np.ndarray:
    """Moves from start to goal, turns not counted, or `UNREACHABLE`."""
    count, height, width = levels.shape
    lengths = np.full(count, UNREACHABLE)
    distance, queue = np.empty((height, width), np.int32), np.empty((height * width, 2), np.int32)
    for index in range(count):
        head = tail = 0
        for y in range(height):
            for x in range(width):
                distance[y, x] = UNREACHABLE
                if levels[index, y, x] >= START:
                    distance[y, x], queue[0, 0], queue[0, 1], tail = 0, x, y, 1
        while head < tail and lengths[index] == UNREACHABLE:
            x, y, head = queue[head, 0], queue[head, 1], head + 1
            for heading in range(4):
                nx, ny = x + DX[heading], y + DY[heading]
                if not (0 <= nx < width and 0 <= ny < height) or distance[ny, nx] != UNREACHABLE:
                    continue
                cell = levels[index, ny, nx]
                if cell == GOAL:
                    lengths[index] = distance[y, x] + 1
                elif cell != WALL and cell != LAVA:
                    distance[ny, nx] = distance[y, x] + 1
                    queue[tail, 0], queue[tail, 1], tail = nx, ny, tail + 1
    return lengths


@njit(cache=True)
def fewest_actions(level: np.ndarray) -> int:
    """Actions from start to goal, turns included, or `UNREACHABLE`. The outer ring is wall."""
    distance = np.full((*level.shape, 4), UNREACHABLE)
    ys, xs = np.nonzero(level >= START)
    queue = [(ys[0], xs[0], np.int64(level[ys[0], xs[0]]) - START)]
    distance[queue[0]], head = 0, 0
    while head < len(queue):
        (y, x, heading), head = queue[head], head + 1
        ahead = (y + DY[heading], x + DX[heading], heading)
        for pose in (ahead, (y, x, (heading + 1) % 4), (y, x, (heading + 3) % 4)):
            cell = level[pose[0], pose[1]]
            if cell == GOAL:
                return distance[y, x, heading] + 1
            if cell != WALL and cell != LAVA and distance[pose] == UNREACHABLE:
                distance[pose] = distance[y, x, heading] + 1
                queue.append(pose)
    return UNREACHABLE


def first_action(level: np.ndarray) -> int | None:
    """Of the fewest actions to the goal: forward if that is one, else left, else right."""
    [(y, x)], left = np.argwhere(level >= START), fewest_actions(level)
    if left == UNREACHABLE:
        return None
    heading, turned, moved = int(level[y, x]) - START, level.copy(), level.copy()
    ahead = y + DY[heading], x + DX[heading]
    moved[y, x], moved[ahead], turned[y, x] = FLOOR, level[y, x], START + (heading + 3) % 4
    if left == 1 or (level[ahead] == FLOOR and fewest_actions(moved) == left - 1):
        return 2
    return 0 if fewest_actions(turned) == left - 1 else 1


def level_metrics(levels: Levels) -> dict[str, np.ndarray]:
    """An unreachable goal counts as one move more than there are interior cells."""
    inner, lengths = levels[:, 1:-1, 1:-1], shortest_paths(levels)
    passable = lengths != UNREACHABLE
    return {
        "num_blocks": ((inner == WALL) | (inner == LAVA)).sum(axis=(1, 2)),
        "passable_ratio": passable,
        "shortest_path_length": np.where(passable, lengths, inner.shape[1] * inner.shape[2] + 1),
    }
