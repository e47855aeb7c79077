"""Random edits to a MiniGrid layout."""

import numpy as np

from uedlab.envs.domains.minigrid.layouts import AGENT, EMPTY, GOAL, WALL, Edit, Layout
from uedlab.envs.grid.world import DX, DY
from uedlab.util.jit import jit

_WALL_SHARE = 0.7
_GOAL_SHARE = 0.15
# How a cell lies to the region in which the agent stands.
_FAR, _BESIDE, _INSIDE = range(3)


def mutated(layout: Layout, draws: np.ndarray, moves_goal: bool) -> Layout:
    """Edit a layout. An edit toggles a wall in or beside the agent's region, or moves the agent or
    a goal within that region.

    Args:
        layout: The parent, which stays as it is.
        draws: (edits, 3) uniform numbers below 1.
        moves_goal: Whether a goal may move.

    Returns:
        The child.
    """
    cells = layout.cells.copy()
    agent = layout.agent
    x, y, heading = _mutate(cells, agent.x, agent.y, agent.cell[2], draws, moves_goal)
    return Layout(cells, Edit(x, y, (AGENT, 0, heading)))


@jit
def _mutate(
    cells: np.ndarray, agent_x: int, agent_y: int, heading: int, draws: np.ndarray, moves_goal: bool
) -> tuple[int, int, int]:
    """Changes the cells in place, and gives the agent's new pose."""
    width, height, _ = cells.shape
    nearness = _nearness(cells, agent_x, agent_y)
    # Places as x * height + y.
    choices = np.empty(width * height, np.int64)
    goals = np.flatnonzero(cells[:, :, 0] == GOAL[0])
    for edit in range(len(draws)):
        toggles_wall = draws[edit, 0] < _WALL_SHARE
        count = 0
        for x in range(1, width - 1):
            for y in range(1, height - 1):
                is_free = cells[x, y, 0] == EMPTY[0] and not (x == agent_x and y == agent_y)
                if toggles_wall:
                    fits = nearness[x, y] != _FAR and (is_free or cells[x, y, 0] == WALL[0])
                else:
                    fits = nearness[x, y] == _INSIDE and is_free
                if fits:
                    choices[count] = x * height + y
                    count += 1
        if not count:
            continue

        x, y = divmod(choices[int(draws[edit, 1] * count)], height)
        if toggles_wall:
            was_empty = cells[x, y, 0] == EMPTY[0]
            for channel in range(3):
                cells[x, y, channel] = WALL[channel] if was_empty else EMPTY[channel]
        elif draws[edit, 0] < _WALL_SHARE + _GOAL_SHARE and moves_goal and len(goals):
            goal = int(draws[edit, 2] * len(goals))
            old_x, old_y = divmod(goals[goal], height)
            for channel in range(3):
                cells[x, y, channel] = cells[old_x, old_y, channel]
                cells[old_x, old_y, channel] = EMPTY[channel]
            goals[goal] = x * height + y
        else:
            agent_x = x
            agent_y = y
            heading = int(draws[edit, 2] * 4)
    return agent_x, agent_y, heading


@jit
def _nearness(cells: np.ndarray, agent_x: int, agent_y: int) -> np.ndarray:
    """(width, height). Only walls bound the region, so that an edit needs no solver."""
    width, height, _ = cells.shape
    nearness = np.full((width, height), _FAR, np.uint8)
    nearness[agent_x, agent_y] = _INSIDE
    stack = [(agent_x, agent_y)]
    while stack:
        from_x, from_y = stack.pop()
        for heading in range(4):
            x = from_x + DX[heading]
            y = from_y + DY[heading]
            if 0 <= x < width and 0 <= y < height and nearness[x, y] == _FAR:
                if cells[x, y, 0] == WALL[0]:
                    nearness[x, y] = _BESIDE
                else:
                    nearness[x, y] = _INSIDE
                    stack.append((x, y))
    return nearness
