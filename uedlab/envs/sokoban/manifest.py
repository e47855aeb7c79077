"""Sokoban's registration, with its level files and pictures. Importing this is cheap."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.games import register_game
from uedlab.envs.sokoban import rules
from uedlab.envs.sokoban.rules import AGENT, BOX, HEADING, NORTH, TARGET, WALL

# The usual symbols, which Boxoban has too. `@` and `+` face north, and the rest say their heading.
_SYMBOLS = {"-": 0, "#": WALL, "$": BOX, ".": TARGET, "*": BOX | TARGET}
_SYMBOLS |= {one: AGENT + HEADING * heading for heading, one in enumerate(">v<@")}
_SYMBOLS |= {one: AGENT + TARGET + HEADING * heading for heading, one in enumerate("esw+")}
_SYNONYMS = {" ": 0, "_": 0, "\xa0": 0, "^": AGENT + HEADING * NORTH}
_TILE = 12


def to_text(level: np.ndarray) -> str:
    symbols = {code: symbol for symbol, code in _SYMBOLS.items()}
    return "".join("".join(map(symbols.__getitem__, row)) + "\n" for row in level.tolist())


def from_text(text: str) -> list[np.ndarray]:
    """Blank lines and lines that start with `;` part levels. Smaller ones are walled in."""
    blocks: list[list[tuple[int, str]]] = [[]]
    for number, line in enumerate(text.splitlines(), 1):
        if re.match(r"\s*(;|$)", line):
            blocks.append([])
        else:
            blocks[-1].append((number, line.rstrip()))
    blocks = [block for block in blocks if block]
    width = max((len(line) for block in blocks for _, line in block), default=0)
    shape = max([2, *map(len, blocks)]), max(2, width)
    return [_level(block, shape) for block in blocks]


def _level(lines: list[tuple[int, str]], shape: tuple[int, int]) -> np.ndarray:
    level, codes = np.full(shape, WALL, np.uint8), _SYMBOLS | _SYNONYMS
    width = max(len(line) for _, line in lines)
    for row, (number, line) in enumerate(lines):
        for symbol in sorted(set(line) - codes.keys()):
            raise ValueError(f"line {number} has {symbol!r}, which is none of {''.join(_SYMBOLS)}.")
        level[row, :width] = [codes[symbol] for symbol in line.ljust(width)]
    agents, boxes, targets = (np.count_nonzero(level & bit) for bit in (AGENT, BOX, TARGET))
    if agents != 1 or boxes != targets:
        raise ValueError(
            f"the level at line {lines[0][0]} needs one agent, and as many boxes as targets. It "
            f"has {agents}, {boxes} and {targets}."
        )
    return level


def draw(state: np.ndarray) -> np.ndarray:
    cells = state[rules.NOW].repeat(_TILE, 0).repeat(_TILE, 1)
    y, x = np.indices(cells.shape)
    down, across = (y % _TILE - _TILE / 2 + 0.5), (x % _TILE - _TILE / 2 + 0.5)
    picture = np.full((*cells.shape, 3), 235, np.uint8)
    picture[cells & WALL > 0] = 90, 90, 100
    picture[cells & TARGET > 0] = 130, 205, 140
    picture[(cells & BOX > 0) & (np.maximum(abs(down), abs(across)) < 4)] = 175, 115, 45
    dy, dx = rules.DOWN[state[rules.FACING]], rules.ACROSS[state[rules.FACING]]
    ahead, aside = down * dy + across * dx, abs(down * dx - across * dy)
    is_here = (y // _TILE == state[rules.ROW]) & (x // _TILE == state[rules.COLUMN])
    picture[is_here & (ahead > -4) & (2 * aside < 5 - ahead)] = 40, 90, 200
    return picture


def metrics(level: np.ndarray) -> dict[str, Any]:
    return {"boxes": np.count_nonzero(level & BOX), "walls": np.count_nonzero(level & WALL)}


register_game(
    "Sokoban-9-v0",
    generate=rules.generate,
    mutate=rules.mutate,
    reset=rules.reset,
    step=rules.step,
    observe=rules.observe,
    action_space=spaces.Discrete(5),
    max_steps=250,
    draw=draw,
    to_text=to_text,
    from_text=from_text,
    metrics=metrics,
    keys="left=0,right=1,up=2,r=4",
)
