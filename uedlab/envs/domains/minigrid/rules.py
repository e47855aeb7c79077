"""MiniGrid's rules for one episode: the base rules, and what each family of tasks adds.

`episode` is a row's header and `cells` is its grid, as `episodes.parts_of` gives them.
"""

from typing import Any

import numpy as np

from uedlab.envs.domains.minigrid.episodes import (
    BALL,
    BOX,
    CLOSED_DOOR,
    COLOUR_BITS,
    EMPTY,
    FLOOR,
    GOAL,
    KEY,
    LAVA,
    LOCKED_DOOR,
    NOTHING,
    OPEN_DOOR,
    TARGET_BIT,
    cell_at,
    kind_of,
    look_of,
)
from uedlab.envs.grid.world import DX, DY, FORWARD, GOES_ON, LEFT, LOST, RIGHT, WON
from uedlab.util.jit import jit

PICK_UP, DROP, TOGGLE, DONE = range(3, 7)
NUM_ACTIONS = 7

# The tasks, each with what its header's things and places mean.
REACH_GOAL = 0
TAKE_TARGET = 1  # the target is marked in its cell
UNLOCK = 2  # first place: the door
RED_THEN_BLUE = 3  # first place: the red door; second place: the blue door
MEMORY = 4  # first place: the cell that wins; second place: the cell that loses
FETCH = 5  # first thing: what to fetch
GO_TO_DOOR = 6  # first place: the door
GO_TO_OBJECT = 7  # first thing: the object
PUT_NEAR = 8  # first thing: what to move; second thing and place: what to put it near


@jit(inline="always")
def step(episode: Any, cells: np.ndarray, action: int) -> int:
    """Take one action. A task's own rule has the last word.

    Args:
        episode: The header, which it changes.
        cells: The grid, which it changes.
        action: MiniGrid's number for it.

    Returns:
        `GOES_ON`, `WON` or `LOST`.
    """
    task = episode.task
    if task == MEMORY and action == PICK_UP:
        action = TOGGLE
    was_carrying = episode.carried != NOTHING
    first_was_open = _is_open(episode, cells, episode.first_x, episode.first_y)
    second_was_open = _is_open(episode, cells, episode.second_x, episode.second_y)

    episode.steps += 1
    ending = _base_step(episode, cells, action)
    is_carrying = episode.carried != NOTHING

    if task == TAKE_TARGET:
        if action == PICK_UP and episode.carried & TARGET_BIT:
            ending = WON
    elif task == UNLOCK:
        if action == TOGGLE and _is_open(episode, cells, episode.first_x, episode.first_y):
            ending = WON
    elif task == RED_THEN_BLUE:
        if _is_open(episode, cells, episode.second_x, episode.second_y):
            ending = WON if first_was_open else LOST
        elif second_was_open and _is_open(episode, cells, episode.first_x, episode.first_y):
            ending = LOST
    elif task == MEMORY:
        if episode.x == episode.second_x and episode.y == episode.second_y:
            ending = LOST
        elif episode.x == episode.first_x and episode.y == episode.first_y:
            ending = WON
    elif task == FETCH:
        if is_carrying:
            ending = WON if look_of(episode.carried) == episode.first_thing else LOST
    elif task in (GO_TO_DOOR, GO_TO_OBJECT):
        if action == DONE:
            ending = WON if _is_beside_target(episode, cells) else LOST
        elif action == TOGGLE:
            ending = LOST
    elif task == PUT_NEAR:
        if action == PICK_UP and is_carrying and look_of(episode.carried) != episode.first_thing:
            ending = LOST
        elif action == DROP and was_carrying:
            ending = WON if not is_carrying and _faces_near_target(episode, cells) else LOST
    return ending


@jit(inline="always")
def reward_of_win(episode: Any) -> float:
    """What a win pays. The brackets make it round as MiniGrid's does."""
    return 1 - 0.9 * (episode.steps / episode.max_steps)


@jit(inline="always")
def can_enter(kind: int) -> bool:
    """Whether the agent can stand on a cell of this kind."""
    return kind in (EMPTY, FLOOR, OPEN_DOOR, GOAL, LAVA)


@jit(inline="always")
def _base_step(episode: Any, cells: np.ndarray, action: int) -> int:
    x = episode.x + DX[episode.heading]
    y = episode.y + DY[episode.heading]
    ahead = cell_at(episode, cells, x, y)
    kind = kind_of(ahead)
    after = ahead
    ending = GOES_ON

    if action == LEFT:
        episode.heading = (episode.heading + 3) % 4
    elif action == RIGHT:
        episode.heading = (episode.heading + 1) % 4
    elif action == FORWARD and can_enter(kind):
        episode.x = x
        episode.y = y
        if kind == GOAL:
            ending = WON
        elif kind == LAVA:
            ending = LOST
    elif action == PICK_UP and kind in (KEY, BALL, BOX) and episode.carried == NOTHING:
        episode.carried = ahead
        after = NOTHING
    elif action == DROP and kind == EMPTY:
        after = episode.carried
        episode.carried = NOTHING
    elif action == TOGGLE:
        after = _toggled(ahead, episode.carried)

    if after != ahead:
        cells[y * episode.width + x] = after
    return ending


@jit
def _toggled(cell: int, carried: int) -> int:
    kind = kind_of(cell)
    colour = cell & COLOUR_BITS
    has_key = look_of(carried) == KEY << 3 | colour  # which is not used up
    if kind == CLOSED_DOOR or (kind == LOCKED_DOOR and has_key):
        return OPEN_DOOR << 3 | colour
    if kind == OPEN_DOOR:
        return CLOSED_DOOR << 3 | colour
    if kind == BOX:  # it gives way to its contents, even if it is the target
        return cell >> 8 or NOTHING
    return cell


@jit(inline="always")
def _is_open(episode: Any, cells: np.ndarray, x: int, y: int) -> bool:
    return kind_of(cell_at(episode, cells, x, y)) == OPEN_DOOR


@jit
def _is_beside_target(episode: Any, cells: np.ndarray) -> bool:
    """Diagonals do not count. An object may have been moved, so it is known by its look."""
    for heading in range(4):
        x = episode.x + DX[heading]
        y = episode.y + DY[heading]
        if episode.task == GO_TO_DOOR:
            if x == episode.first_x and y == episode.first_y:
                return True
        elif look_of(cell_at(episode, cells, x, y)) == episode.first_thing:
            return True
    return False


@jit
def _faces_near_target(episode: Any, cells: np.ndarray) -> bool:
    """Diagonals count, and the target must still be where it began."""
    across = episode.x + DX[episode.heading] - episode.second_x
    down = episode.y + DY[episode.heading] - episode.second_y
    target = cell_at(episode, cells, episode.second_x, episode.second_y)
    return abs(across) <= 1 and abs(down) <= 1 and look_of(target) == episode.second_thing
