"""A MiniGrid layout as text: one line per row, top row first, outer wall included."""

import re

import numpy as np
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

from uedlab.envs.domains.minigrid.layouts import AGENT, EMPTY, MAX_SIDE, WALL, Cell, Edit, Layout
from uedlab.util.errors import UserError

_AGENTS = ">v<^"  # by heading
_COLOURS = {"r": "red", "g": "green", "b": "blue", "p": "purple", "y": "yellow", "e": "grey"}
# Symbol -> kind, usual colour and state.
_KINDS = {
    "#": ("wall", "e", 0),
    "G": ("goal", "g", 0),
    "L": ("lava", "r", 0),
    "K": ("key", "y", 0),
    "D": ("door", "y", 2),
    "C": ("door", "y", 1),
    "/": ("door", "y", 0),
    "O": ("ball", "b", 0),
    "B": ("box", "y", 0),
    "F": ("floor", "b", 0),
}
_LEGEND = (
    "Use . floor, # wall, G goal, L lava, K key, D locked door, C closed door, / open door, "
    "O ball, B box, F floor tile, and one of > v < ^ for the agent. Where cells are parted by "
    "blanks, a colour may follow: r g b p y, or e for grey"
)
_CELLS: dict[str, Cell] = {".": EMPTY} | {
    symbol + letter: (OBJECT_TO_IDX[kind], COLOR_TO_IDX[_COLOURS[letter or usual]], state)
    for symbol, (kind, usual, state) in _KINDS.items()
    for letter in ("", *_COLOURS)
}
_SYMBOLS = {cell: symbol for symbol, cell in reversed(_CELLS.items())}
_CELLS |= {symbol: (AGENT, 0, heading) for heading, symbol in enumerate(_AGENTS)}
_BY_ANY_CASE = {symbol.lower(): cell for symbol, cell in _CELLS.items()}
# What stands for a user's own kind of object. It keeps whatever the generator put there.
_OTHER = "?"


def to_text(layout: Layout) -> str:
    """Cells are parted by blanks only if one needs a colour."""
    columns = layout.cells.transpose(1, 0, 2).tolist()
    rows = [[_SYMBOLS.get(tuple(cell), _OTHER) for cell in row] for row in columns]
    rows[layout.agent.y][layout.agent.x] = _AGENTS[layout.agent.cell[2]]
    if all(len(symbol) == 1 for row in rows for symbol in row):
        return "\n".join(map("".join, rows))
    return "\n".join(" ".join(f"{symbol:2}" for symbol in row).rstrip() for row in rows)


def from_text(lines: dict[int, str], generated: Layout) -> Layout:
    """Read what `to_text` wrote.

    Args:
        lines: The rows, by their line numbers in the file.
        generated: The layout that the file's seed gives, for what the text does not show.

    Returns:
        The layout.
    """
    rows = {number: _symbols(line) for number, line in lines.items()}
    first, width = next((number, len(row)) for number, row in rows.items())
    if not 3 <= min(width, len(rows)) <= max(width, len(rows)) <= MAX_SIDE:
        raise UserError(f"the layout is {width} x {len(rows)}; a side is from 3 to {MAX_SIDE}.")
    cells = np.full((width, len(rows), 3), EMPTY, np.uint8)
    agents = list[Edit]()
    is_alike = cells.shape == generated.cells.shape
    others = list[tuple[int, int]]()
    unnamed = [*set(_unnamed_in(generated.cells.reshape(-1, 3)))]
    for y, (number, row) in enumerate(rows.items()):
        if len(row) != width:
            raise UserError(
                f"line {number} has {len(row)} cells, but line {first} has {width}. {_LEGEND}."
            )
        for x, symbol in enumerate(row):
            cell = _BY_ANY_CASE.get(symbol.lower())
            if symbol == _OTHER:
                others.append((x, y))
            if cell is None and not (symbol == _OTHER and (is_alike or len(unnamed) == 1)):
                raise UserError(f"line {number}, cell {x + 1}: {symbol!r} is no cell. {_LEGEND}.")
            if cell and cell[0] == AGENT:
                agents.append(Edit(x, y, cell))
                stood_here = is_alike and generated.agent[:2] == (x, y)
                cell = None if stood_here else EMPTY
            cells[x, y] = cell or (generated.cells[x, y] if is_alike else unnamed[0])
    if is_alike:
        _move_unnamed(cells, generated.cells, others)
    if len(agents) != 1:
        raise UserError(f"a layout has one agent (> v < ^), but this has {len(agents)}.")
    if not (0 < agents[0].x < width - 1 and 0 < agents[0].y < len(rows) - 1):
        raise UserError(f"line {[*rows][agents[0].y]}: the agent stands on the outer ring.")
    ring = np.pad(np.zeros((width - 2, len(rows) - 2), bool), 1, constant_values=True)
    gaps = ring & (cells[..., 0] != WALL[0])
    for x, y in np.argwhere(gaps & (cells != generated.cells).any(axis=2) if is_alike else gaps):
        raise UserError(f"line {[*rows][y]}, cell {x + 1}: the outer ring must be all #.")
    return Layout(cells, agents[0])


def _move_unnamed(cells: np.ndarray, generated: np.ndarray, marked: list[tuple[int, int]]) -> None:
    """A `?` on an empty cell takes an object of the user's own kind that has lost its place."""
    lost = _unnamed_in(generated[(cells != generated).any(axis=2)])
    vacant = [place for place in marked if tuple(generated[place]) == EMPTY]
    if vacant and len(set(lost)) > 1:
        raise UserError(
            f"several kinds of object have moved, and {_OTHER} cannot say which went where."
        )
    for place in vacant if lost else ():
        cells[place] = lost[0]


def _unnamed_in(cells: np.ndarray) -> list[Cell]:
    return [cell for cell in map(tuple, cells.tolist()) if cell not in _SYMBOLS]


def _symbols(line: str) -> list[str]:
    parts = re.findall(r"[^\s,;]+", line)
    return parts if len(parts) != 1 else list(parts[0])
