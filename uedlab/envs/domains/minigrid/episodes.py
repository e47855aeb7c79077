"""An episode under way as one row of bytes: a header, two bytes for each cell, and the mission.

A row holds all that the compiled rules need, so a level's start and a snapshot are both rows.
"""

from typing import Any

import numpy as np

from uedlab.util.jit import jit

# The kinds of thing. The first ten have MiniGrid's own numbers.
UNSEEN, EMPTY, WALL, FLOOR, OPEN_DOOR, KEY, BALL, BOX, GOAL, LAVA = range(10)
CLOSED_DOOR = 10
LOCKED_DOOR = 11
NUM_COLOURS = 6
_GREY = 5

# A thing is one byte: three bits of colour, four of kind, and one that marks the task's target.
# A cell is two: its thing, and above that whatever the thing contains, if it is a box.
COLOUR_BITS = 7
TARGET_BIT = 128
NOTHING = EMPTY << 3
GREY_WALL = WALL << 3 | _GREY

# What `status` says of a lane. All zeros is a lane that has had no episode.
IDLE, RUNNING, HAS_WON, HAS_LOST = range(4)

HEADER = np.dtype(
    [
        ("steps", np.int32),
        ("max_steps", np.int32),  # MiniGrid's own limit, by which a win's reward shrinks
        ("limit", np.int32),  # where the episode is cut, which a wrapper may bring forward
        ("status", np.int16),
        ("x", np.int16),
        ("y", np.int16),
        ("heading", np.int16),
        ("carried", np.uint16),  # a cell
        ("width", np.int16),
        ("height", np.int16),
        ("sees_through_walls", np.int16),
        ("mission_bytes", np.int16),
        # The task, and the two things and two places that its rule may speak of.
        ("task", np.int16),
        ("first_thing", np.int16),
        ("second_thing", np.int16),
        ("first_x", np.int16),
        ("first_y", np.int16),
        ("second_x", np.int16),
        ("second_y", np.int16),
    ],
    align=True,
)
HEADER_BYTES = HEADER.itemsize


def _codes_table() -> np.ndarray:
    kinds, colours = np.divmod(np.arange(TARGET_BIT), 8)
    states = (kinds == CLOSED_DOOR) + 2 * (kinds == LOCKED_DOOR)
    return np.column_stack([np.where(states, OPEN_DOOR, kinds), colours, states]).astype(np.uint8)


# (128, 3): for each `look_of` a cell, the kind, colour and state that MiniGrid shows.
CODES = _codes_table()


def row_bytes(cells: int, mission_bytes: int) -> int:
    """The size of a row with room for that many cells and bytes of text. Rows stay aligned."""
    needed = HEADER_BYTES + 2 * cells + mission_bytes
    return needed + -needed % 8


def header_of(row: np.ndarray) -> Any:
    """For plain Python: a row's header, by field name. Changes to it change the row."""
    return row[:HEADER_BYTES].view(HEADER)[0]


def cells_of(row: np.ndarray) -> np.ndarray:
    """For plain Python: (height, width) uint16, a view of a row's cells."""
    header = header_of(row)
    shape = int(header["height"]), int(header["width"])
    return np.ndarray(shape, np.uint16, row, HEADER_BYTES)


def codes_of(row: np.ndarray) -> np.ndarray:
    """(width, height, 3): a row's grid, as MiniGrid's `Grid.encode` gives it."""
    return CODES.take(cells_of(row).T & (TARGET_BIT - 1), axis=0)


def mission_of(row: np.ndarray) -> str:
    """A row's mission."""
    start = HEADER_BYTES + cells_of(row).nbytes
    return row[start : start + int(header_of(row)["mission_bytes"])].tobytes().decode()


@jit(inline="always")
def parts_of(row: np.ndarray) -> tuple[Any, np.ndarray]:
    """For compiled code: a row's header, and its cells line by line. Both are views."""
    return row[:HEADER_BYTES].view(HEADER)[0], row[HEADER_BYTES:].view(np.uint16)


@jit(inline="always")
def look_of(cell: int) -> int:
    """A cell's kind and colour, which is all that the agent sees of it."""
    return cell & (TARGET_BIT - 1)


@jit(inline="always")
def kind_of(cell: int) -> int:
    """A cell's kind."""
    return cell >> 3 & 15


@jit(inline="always")
def cell_at(episode: Any, cells: np.ndarray, x: int, y: int) -> int:
    """The cell at a place. All that lies outside the grid is wall."""
    if 0 <= x < episode.width and 0 <= y < episode.height:
        return np.int64(cells[y * episode.width + x])  # type: ignore[return-value]
    return GREY_WALL
