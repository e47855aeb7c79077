"""How hard a maze is."""

import numpy as np

from uedlab.envs.domains.multigrid.cells import LAVA
from uedlab.envs.grid.search import UNREACHABLE
from uedlab.envs.grid.world import DX, DY, GOAL, START, WALL
from uedlab.envs.vector import Levels
from uedlab.util.jit import jit


@jit
def shortest_paths(levels: Levels) -> np.ndarray:
    """Moves from start to goal, turns not counted, or `UNREACHABLE`.

    It is the general `fewest_moves` for mazes alone, which lengthening edits need to be fast.
    """
    count, height, width = levels.shape
    lengths = np.full(count, UNREACHABLE)
    distance = np.empty((height, width), np.int32)
    queue = np.empty((height * width, 2), np.int32)
    for index in range(count):
        head = tail = 0
        for y in range(height):
            for x in range(width):
                distance[y, x] = UNREACHABLE
                if levels[index, y, x] >= START:
                    distance[y, x] = 0
                    queue[0, 0] = x
                    queue[0, 1] = y
                    tail = 1
        while head < tail and lengths[index] == UNREACHABLE:
            x = queue[head, 0]
            y = queue[head, 1]
            head += 1
            for heading in range(4):
                nx, ny = x + DX[heading], y + DY[heading]
                if not (0 <= nx < width and 0 <= ny < height) or distance[ny, nx] != UNREACHABLE:
                    continue
                cell = levels[index, ny, nx]
                if cell == GOAL:
                    lengths[index] = distance[y, x] + 1
                elif cell != WALL and cell != LAVA:
                    distance[ny, nx] = distance[y, x] + 1
                    queue[tail, 0] = nx
                    queue[tail, 1] = ny
                    tail += 1
    return lengths


def level_metrics(levels: Levels) -> dict[str, np.ndarray]:
    """An unreachable goal counts as one move more than there are interior cells."""
    inner = levels[:, 1:-1, 1:-1]
    lengths = shortest_paths(levels)
    passable = lengths != UNREACHABLE
    return {
        "num_blocks": ((inner == WALL) | (inner == LAVA)).sum(axis=(1, 2)),
        "passable_ratio": passable,
        "shortest_path_length": np.where(passable, lengths, inner.shape[1] * inner.shape[2] + 1),
    }
