"""What the agent of one episode sees, as MiniGrid's three codes for each cell."""

from typing import Any

import numpy as np

from uedlab.envs.domains.minigrid.episodes import (
    CLOSED_DOOR,
    CODES,
    LOCKED_DOOR,
    WALL,
    cell_at,
    kind_of,
    look_of,
)
from uedlab.envs.grid.sight import spread_sight
from uedlab.envs.grid.world import DX, DY
from uedlab.util.jit import jit

# A bit for each kind that blocks sight.
_OPAQUE = 1 << WALL | 1 << CLOSED_DOOR | 1 << LOCKED_DOOR
# MiniGrid's kind for the agent, which is red.
_AGENT = 10


@jit(inline="always")
def draw_view(episode: Any, cells: np.ndarray, image: np.ndarray) -> None:
    """Write the agent's own view.

    Args:
        episode: The header.
        cells: The grid.
        image: (side, side, 3) zeros, from left to right and within that from far to near. Cells
            that are out of sight stay zero.
    """
    side = len(image)
    middle = side // 2
    dx = DX[episode.heading]
    dy = DY[episode.heading]
    reached = 1 << middle
    for ahead in range(side):
        row = side - 1 - ahead
        # The row's leftmost cell. A step to the right is (-dy, dx).
        x = episode.x + ahead * dx + middle * dy
        y = episode.y + ahead * dy - middle * dx
        clear = 0
        for column in range(side):
            kind = kind_of(cell_at(episode, cells, x - column * dy, y + column * dx))
            clear |= (~_OPAQUE >> kind & 1) << column
        if episode.sees_through_walls:
            visible = -1
        else:
            visible, reached = spread_sight(reached, clear)
        for column in range(side):
            if visible >> column & 1:
                _show(image, column, row, cell_at(episode, cells, x - column * dy, y + column * dx))
        if not reached:
            break
    # In its own cell the agent sees what it carries.
    _show(image, middle, side - 1, episode.carried)


@jit(inline="always")
def draw_grid(episode: Any, cells: np.ndarray, image: np.ndarray) -> None:
    """Write the whole grid with the agent in it, as MiniGrid's `FullyObsWrapper` does.

    Args:
        episode: The header.
        cells: The grid.
        image: (width, height, 3).
    """
    for x in range(episode.width):
        for y in range(episode.height):
            _show(image, x, y, cells[y * episode.width + x])
    image[episode.x, episode.y, 0] = _AGENT
    image[episode.x, episode.y, 1] = 0
    image[episode.x, episode.y, 2] = episode.heading


@jit(inline="always")
def _show(image: np.ndarray, first: int, second: int, cell: int) -> None:
    for channel in range(3):
        image[first, second, channel] = CODES[look_of(cell), channel]
