"""A grid world's cells and step rule. A level is a uint8 array `level[y, x]` of cell codes.

Cells never change in play. What the agent has done so far is its *phase*, a small number that
decides how cells act and look. So one table holds the rule, for the env and the solver alike.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

# The codes of every world. Its own cells take 3, and any from `START + 4` up.
FLOOR = 0
WALL = 1
GOAL = 2
START = 4  # plus the heading: 0 east, 1 south, 2 west, 3 north
LEFT = 0
RIGHT = 1
FORWARD = 2
GOES_ON, WON, LOST = range(3)

# One step forward, by heading.
DX = np.array([1, 0, -1, 0])
DY = np.array([0, 1, 0, -1])


@dataclass(frozen=True)
class Cell:
    """A kind of cell.

    Attributes:
        name: What messages call it.
        symbol: Its character in a level's text, or "" if it is only how another cell looks later.
        channels: The three numbers that the student sees.
        colour: In pictures.
        shape: In pictures.
        is_piece: Whether every level has exactly one.
        shows_underfoot: Whether the agent sees it while standing on it, and not floor.
    """

    name: str
    symbol: str
    channels: tuple[int, int, int]
    colour: str
    shape: Literal["square", "key", "door", "frame"] = "square"
    is_piece: bool = False
    shows_underfoot: bool = False


COMMON_CELLS = {
    WALL: Cell("wall", "#", (2, 5, 0), "#414a5a"),
    FLOOR: Cell("floor", ".", (1, 0, 0), "#f6f4ee"),
    GOAL: Cell("goal", "G", (8, 1, 0), "#2fa866", is_piece=True),
}


class Effect(NamedTuple):
    """What an action does.

    Attributes:
        moves: Whether the agent enters the cell ahead.
        phase: Its phase afterwards, or None for no change.
        ending: `GOES_ON`, `WON` or `LOST`.
    """

    moves: bool = False
    phase: int | None = None
    ending: int = GOES_ON


@dataclass(frozen=True, eq=False)
class World:
    """The rules of a grid domain. Actions 0 and 1 always turn left and right.

    Attributes:
        cells: By code, `COMMON_CELLS` and the world's own.
        num_actions: The turns included.
        rule: `(phase, action, code of the cell ahead) -> Effect`, for the other actions.
        num_phases: An episode starts in phase 0.
        looks: `(phase, code) -> code`: how a cell appears.
    """

    cells: Mapping[int, Cell]
    num_actions: int
    rule: Callable[[int, int, int], Effect]
    num_phases: int = 1
    looks: Callable[[int, int], int] = lambda phase, cell: cell

    @property
    def pieces(self) -> list[int]:
        """The codes of the cells that every level has once, the start apart."""
        return [code for code, cell in self.cells.items() if cell.is_piece]

    @cached_property
    def channels(self) -> np.ndarray:
        """(codes, 3) observation channels, the agent's included."""
        table = np.zeros((max(START + 3, *self.cells) + 1, 3), np.uint8)
        table[START : START + 4] = [(10, 0, heading) for heading in range(4)]
        table[list(self.cells)] = [cell.channels for cell in self.cells.values()]
        return table

    @cached_property
    def effects(self) -> np.ndarray:
        """(phases, actions, codes, 3): each `Effect`, with its phase filled in."""
        table = np.zeros((self.num_phases, self.num_actions, len(self.channels), 3), np.int64)
        for phase, action, code in np.ndindex(table.shape[:3]):
            ahead = code if code in self.cells else FLOOR
            moves, after, ending = self.rule(phase, action, ahead) if action > RIGHT else Effect()
            if not (after is None or 0 <= after < self.num_phases):
                raise ValueError(f"the rule gives phase {after}, but there are {self.num_phases}")
            table[phase, action, code] = moves, phase if after is None else after, ending
        if table[:, :, WALL, 0].any():
            raise ValueError("the rule must not let the agent into a wall")
        return table

    @cached_property
    def appearances(self) -> np.ndarray:
        """(phases, codes): `looks` as a table."""
        codes = range(len(self.channels))
        phases = range(self.num_phases)
        return np.array([[self.looks(phase, code) for code in codes] for phase in phases], np.uint8)

    @cached_property
    def sights(self) -> np.ndarray:
        """(phases, 2, codes, 3): the channels of a cell in view, and of one underfoot."""
        shown = [code for code, cell in self.cells.items() if cell.shows_underfoot]
        underfoot = np.where(np.isin(self.appearances, shown), self.appearances, FLOOR)
        return self.channels[np.stack([self.appearances, underfoot], axis=1)]

    def images(self, levels: np.ndarray) -> np.ndarray:
        """Observations of whole levels, indexed [level][x][y][channel]."""
        return self.channels[levels.transpose(0, 2, 1)]


def is_start(codes: np.ndarray) -> np.ndarray:
    """Which of these cell codes are the agent."""
    return (codes >= START) & (codes < START + 4)


def empty_rooms(count: int, size: int) -> np.ndarray:
    """(count, size, size) levels of floor inside an outer wall."""
    rooms = np.full((count, size, size), WALL, np.uint8)
    rooms[:, 1:-1, 1:-1] = FLOOR
    return rooms
