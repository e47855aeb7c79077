"""Breadth-first solvers for any `World`, given its `effects`. They ignore the step limit."""

import numpy as np

from uedlab.envs.grid.world import DX, DY, FORWARD, GOES_ON, LEFT, RIGHT, START, WALL, WON
from uedlab.envs.vector import Levels
from uedlab.util.jit import jit

UNREACHABLE = -1


@jit
def fewest_moves(levels: Levels, effects: np.ndarray) -> np.ndarray:
    """(count,) actions that it takes to win, turns not counted, or `UNREACHABLE`."""
    count, height, width = levels.shape
    phases, actions = effects.shape[:2]
    lengths = np.full(count, UNREACHABLE)
    distance = np.empty((phases, height, width), np.int32)
    queue = np.empty((distance.size, 3), np.int32)
    for index in range(count):
        head = tail = 0
        distance.fill(UNREACHABLE)
        for y in range(height):
            for x in range(width):
                if START <= levels[index, y, x] < START + 4:
                    distance[0, y, x] = 0
                    tail = 1
                    queue[0, 0] = 0
                    queue[0, 1] = y
                    queue[0, 2] = x
        while head < tail and lengths[index] == UNREACHABLE:
            phase = queue[head, 0]
            y = queue[head, 1]
            x = queue[head, 2]
            head += 1
            for heading in range(4):
                ahead_y, ahead_x = y + DY[heading], x + DX[heading]
                inside = 0 <= ahead_y < height and 0 <= ahead_x < width
                ahead = levels[index, ahead_y, ahead_x] if inside else WALL
                for action in range(FORWARD, actions):
                    moves = effects[phase, action, ahead, 0]
                    after = effects[phase, action, ahead, 1]
                    ending = effects[phase, action, ahead, 2]
                    to_y, to_x = y + moves * DY[heading], x + moves * DX[heading]
                    if ending == WON:
                        lengths[index] = distance[phase, y, x] + 1
                    elif ending == GOES_ON and distance[after, to_y, to_x] == UNREACHABLE:
                        distance[after, to_y, to_x] = distance[phase, y, x] + 1
                        queue[tail, 0] = after
                        queue[tail, 1] = to_y
                        queue[tail, 2] = to_x
                        tail += 1
    return lengths


@jit
def shortest_way(
    grid: np.ndarray, effects: np.ndarray, y: int, x: int, heading: int, phase: int
) -> tuple[int, int]:
    """The fewest actions that win from this pose, and the first of them; else `UNREACHABLE` twice.

    Among equally short ways it prefers not to turn, and then to turn left.
    """
    height, width = grid.shape
    phases, actions = effects.shape[:2]
    seen = np.zeros((height, width, 4, phases), np.bool_)
    queue = [(y, x, heading, phase, 0, UNREACHABLE)]
    head = 0
    seen[y, x, heading, phase] = True
    while head < len(queue):
        y, x, heading, phase, steps, first = queue[head]
        head += 1
        ahead_y, ahead_x = y + DY[heading], x + DX[heading]
        ahead = grid[ahead_y, ahead_x] if 0 <= ahead_y < height and 0 <= ahead_x < width else WALL
        for rank in range(actions):
            action = (rank + FORWARD) % actions
            moves, after, ending = effects[phase, action, ahead]
            begun = action if steps == 0 else first
            if ending == WON:
                return steps + 1, begun
            turned = (heading + 3 * (action == LEFT) + (action == RIGHT)) % 4
            to_y, to_x = y + moves * DY[heading], x + moves * DX[heading]
            if ending == GOES_ON and not seen[to_y, to_x, turned, after]:
                seen[to_y, to_x, turned, after] = True
                queue.append((to_y, to_x, turned, after, steps + 1, begun))
    return UNREACHABLE, UNREACHABLE


def fewest_actions(level: np.ndarray, effects: np.ndarray) -> int:
    """Actions that it takes to win a level, turns included, or `UNREACHABLE`."""
    [(y, x)] = np.argwhere((level >= START) & (level < START + 4)).tolist()
    return shortest_way(level, effects, y, x, int(level[y, x]) - START, 0)[0]
