"""A grid level as text: one line per row, top row first, outer wall included."""

import numpy as np

from uedlab.envs.grid.world import FLOOR, GOAL, START, WALL, World
from uedlab.util.errors import UserError

MAX_SIDE = 512
_AGENTS = ">v<^"  # by heading
_OTHER_SPELLINGS = {" ": FLOOR, "S": START, "A": START, "@": START}


def to_text(world: World, level: np.ndarray) -> str:
    """A level as the text that `from_text` reads."""
    symbols = _symbols(world)
    return "\n".join("".join(symbols[code] for code in row) for row in level.tolist())


def from_text(world: World, text: str) -> np.ndarray:
    """Read one maze.

    Letter case, indentation and blank lines do not matter. A blank is floor, and `S`, `A` and `@`
    are an agent that faces right. A maze that is drawn without its outer wall gets one.

    Args:
        world: It gives the symbols.
        text: One line per row. Cells may be parted by blanks, tabs, commas or semicolons.

    Returns:
        The cell codes, [height, width].
    """
    spellings = _OTHER_SPELLINGS | {symbol: code for code, symbol in _symbols(world).items()}
    known = {
        case(symbol): code for symbol, code in spellings.items() for case in (str.upper, str.lower)
    }
    named = ", ".join(f"{cell.symbol} {cell.name}" for cell in world.cells.values() if cell.symbol)
    legend = f"Use {named}, and one of > v < ^ for the agent"
    lines = {n: line for n, line in enumerate(text.splitlines(), 1) if line.strip(" \t\xa0,;")}
    if not lines:
        raise UserError(f"there is no maze here. {legend}.")
    numbers = list(lines)
    rows = _cells([line.replace("\xa0", " ") for line in lines.values()])
    width = len(rows[0])
    if max(len(rows), width) > MAX_SIDE:
        raise UserError(f"the maze is {width} x {len(rows)}; a side is at most {MAX_SIDE} cells.")
    for number, row in zip(numbers, rows, strict=True):
        for column, symbol in enumerate(row, 1):
            if symbol not in known:
                raise UserError(f"line {number}, cell {column}: {symbol!r} is no cell. {legend}.")
    codes = [[known[symbol] for symbol in row] for row in rows]
    _require_one_of_each(world, numbers, codes)
    for number, row in zip(numbers, rows, strict=True):
        if len(row) != width:
            raise UserError(
                f"line {number} has {len(row)} cells, but line {numbers[0]} has {width}."
            )
    level = np.array(codes, np.uint8)

    ring = np.ones(level.shape, bool)
    ring[1:-1, 1:-1] = False
    if (level[ring] == WALL).all():
        return level
    if (level[ring] == WALL).mean() > 0.5:  # an outer wall with a slip in it, or cut short
        for y, x in np.argwhere(ring & (level == FLOOR)):
            raise UserError(f"line {numbers[y]}, cell {x + 1}: the outer ring must be all #.")
    elif any(" " in row for row in rows) or len({*map(_indent, lines.values())}) > 1:
        raise UserError("without an outer wall, blanks hide where the maze ends. Use . for floor.")
    if max(level.shape) + 2 > MAX_SIDE:
        raise UserError(f"a side is at most {MAX_SIDE} cells, with the outer wall.")
    return np.pad(level, 1, constant_values=WALL)


def _symbols(world: World) -> dict[int, str]:
    own = {code: cell.symbol for code, cell in world.cells.items() if cell.symbol}
    return own | dict(enumerate(_AGENTS, START))


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _cells(lines: list[str]) -> list[list[str]]:
    rows = [line.strip() for line in lines]
    for mark in ",;\t":
        if mark in rows[0]:
            return [[cell.strip() or " " for cell in row.rstrip(mark).split(mark)] for row in rows]
    is_spaced = not any(row[1::2].strip() for row in rows)
    return [list(row[::2] if is_spaced else row) for row in rows]


def _require_one_of_each(world: World, numbers: list[int], codes: list[list[int]]) -> None:
    cells = [(number, code) for number, row in zip(numbers, codes, strict=True) for code in row]
    goals = [number for number, code in cells if code == GOAL]
    agents = [number for number, code in cells if START <= code < START + 4]
    if len(goals) == len(agents) > 1:
        raise UserError(
            f"there are {len(goals)} goals and agents, so this looks like several mazes. "
            "Put each in a file of its own, and give their folder."
        )
    pieces = {
        f"{world.cells[piece].name} ({world.cells[piece].symbol})": [
            number for number, code in cells if code == piece
        ]
        for piece in world.pieces
    }
    for name, found in (*pieces.items(), ("agent (> v < ^)", agents)):
        if not found:
            raise UserError(f"the maze has no {name}.")
        if len(found) > 1:
            raise UserError(f"line {found[1]}: a second {name}; a maze has one.")
