"""A maze as text: one line per row, top row first, outer wall included."""

import numpy as np

from uedlab.envs.multigrid.cells import GOAL, START, WALL
from uedlab.util.errors import UserError

SYMBOLS = ".#GL>v<^"  # by cell code
MAX_SIDE = 512
_CODES = {
    case(symbol): code for code, symbol in enumerate(SYMBOLS) for case in (str.upper, str.lower)
}
_LEGEND = "Use # wall, . floor, G goal, L lava, and one of > v < ^ for the agent"


def to_text(level: np.ndarray) -> str:
    return "\n".join("".join(SYMBOLS[code] for code in row) for row in level.tolist())


def from_text(text: str) -> np.ndarray:
    """Letter case, indentation, trailing blanks and blank lines around the maze do not matter."""
    lines = text.rstrip().splitlines()
    first = next((number for number, line in enumerate(lines, 1) if line.strip()), None)
    if first is None:
        raise UserError(f"there is no maze here. {_LEGEND}.")
    rows = [line.strip() for line in lines[first - 1 :]]
    width = len(rows[0])
    if max(len(rows), width) > MAX_SIDE:
        raise UserError(f"the maze is {width} x {len(rows)}; a side is at most {MAX_SIDE} cells.")
    for number, row in enumerate(rows, first):
        for column, symbol in enumerate(row, 1):
            if symbol not in _CODES:
                raise UserError(f"line {number}, cell {column}: {symbol!r} is no cell. {_LEGEND}.")
        if len(row) != width:
            raise UserError(f"line {number} has {len(row)} cells, but line {first} has {width}.")
    level = np.array([[_CODES[symbol] for symbol in row] for row in rows], np.uint8)

    gaps = level != WALL
    gaps[1:-1, 1:-1] = False
    for y, x in np.argwhere(gaps):
        raise UserError(f"line {first + y}, cell {x + 1}: the outer ring must be all #.")
    for name, found in (("goal (G)", level == GOAL), ("agent (> v < ^)", level >= START)):
        rows_with_it = np.nonzero(found)[0]
        if len(rows_with_it) == 0:
            raise UserError(f"the maze has no {name}.")
        if len(rows_with_it) > 1:
            raise UserError(f"line {first + rows_with_it[1]}: a second {name}; a maze has one.")
    return level
