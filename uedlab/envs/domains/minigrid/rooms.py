"""MultiRoom's search for a chain of rooms, compiled, with the very draws that MiniGrid makes.

Twelve rooms take about 1,400 attempts and 80,000 draws, which is 0.2 s a level in Python.
"""

from typing import Any

import numpy as np
from numba.np.random.generator_core import next_uint32

from uedlab.util.jit import jit

# The columns of a chain. A room is entered by a door in one of its walls.
LEFT, TOP, WIDTH, HEIGHT, DOOR_X, DOOR_Y, _DOOR_WALL = range(7)
_EAST, _SOUTH, _WEST, _NORTH = range(4)
_TRIES_FOR_A_ROOM = 8
# The search returns to Python this often, so that an impossible one can be interrupted.
_ATTEMPTS_AT_ONCE = 20_000


@jit
def find_chain(
    bits: np.random.BitGenerator,
    chain: np.ndarray,
    sides: tuple[int, int],
    grid: tuple[int, int],
    corner: tuple[int, int],
) -> int:
    """Start chains of rooms at random corners until one has its full length.

    Args:
        bits: The source of the env's `np_random`.
        chain: (rooms, 7) where the rooms are written.
        sides: The least and the greatest side of a room, walls included.
        grid: The grid's width and height.
        corner: Where the first attempt starts, which MiniGrid has already drawn.

    Returns:
        How many rooms the last attempt placed. If that is too few, MiniGrid asks again.
    """
    x, y = corner
    count = 0
    for attempt in range(_ATTEMPTS_AT_ONCE):
        if attempt:
            x = _draw(bits, 0, grid[0] - 2)
            y = _draw(bits, 0, grid[0] - 2)  # MiniGrid bounds both by the width
        count = tries = 0
        wall = _WEST
        # An attempt never goes back: it ends at the first room that has no place.
        while True:
            if _add_room(bits, chain, count, x, y, wall, sides, grid):
                count += 1
                tries = 0
            if count == 0 or count == len(chain) or tries == _TRIES_FOR_A_ROOM:
                break
            x, y, wall = _draw_exit(bits, chain, count - 1)
            tries += 1
        if count == len(chain):
            break
    return count


@jit(inline="always")
def _add_room(
    bits: np.random.BitGenerator,
    chain: np.ndarray,
    index: int,
    x: int,
    y: int,
    wall: int,
    sides: tuple[int, int],
    grid: tuple[int, int],
) -> bool:
    """Draw a room with its door at (x, y) in that wall, and say whether it has room."""
    width = _draw(bits, sides[0], sides[1] + 1)
    height = _draw(bits, sides[0], sides[1] + 1)
    left = x - width + 1 if wall == _EAST else x
    top = y - height + 1 if wall == _SOUTH else y
    if index > 0:  # the first room has no door, and (x, y) is its corner
        if wall % 2 == 0:
            top = _draw(bits, y - height + 2, y)
        else:
            left = _draw(bits, x - width + 2, x)

    fits = left >= 0 and top >= 0 and left + width <= grid[0] and top + height < grid[1]
    # It shares a wall with the room before it, and must keep clear of all the others.
    for other in range(index - 1 if fits else 0):
        meets_across = -width <= left - chain[other, LEFT] < chain[other, WIDTH]
        meets_down = -height <= top - chain[other, TOP] < chain[other, HEIGHT]
        fits &= not (meets_across and meets_down)
    for column, value in enumerate((left, top, width, height, x, y, wall)):
        chain[index, column] = value
    return fits


@jit(inline="always")
def _draw_exit(bits: np.random.BitGenerator, chain: np.ndarray, index: int) -> tuple[int, int, int]:
    """A door in any wall but the room's entrance, and which wall of the next room that is."""
    wall = _draw(bits, 0, 3)
    if wall >= chain[index, _DOOR_WALL]:
        wall += 1
    x = chain[index, LEFT]
    y = chain[index, TOP]
    if wall % 2 == 0:
        x += chain[index, WIDTH] - 1 if wall == _EAST else 0
        y += _draw(bits, 1, chain[index, HEIGHT] - 1)
    else:
        x += _draw(bits, 1, chain[index, WIDTH] - 1)
        y += chain[index, HEIGHT] - 1 if wall == _SOUTH else 0
    return x, y, (wall + 2) % 4


@jit(inline="always")
def _draw(bits: np.random.BitGenerator, low: int, high: int) -> int:
    """`Generator.integers(low, high)`, by Lemire's method. Numba's own allocates for each draw."""
    count = high - low
    product: Any = 0
    while count > 1:
        product = np.int64(next_uint32(bits)) * count
        remainder = product & 0xFFFFFFFF
        if remainder >= count or remainder >= 2**32 % count:
            break
    return low + (product >> 32)
