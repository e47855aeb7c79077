"""Edits to the layout that a MiniGrid environment generates, and which tasks they are safe for.

Edits are made on top of the generated grid, so that all other objects stay the task's own.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from minigrid.core.constants import OBJECT_TO_IDX
from minigrid.minigrid_env import MiniGridEnv

from uedlab.util.jit import jit

# A cell is MiniGrid's three codes: its kind, its colour and its state.
Cell = tuple[int, int, int]
EMPTY = (1, 0, 0)
WALL = (2, 5, 0)
GOAL = (8, 1, 0)
LAVA = (9, 0, 0)
# Two more kinds of edit. The agent's state is its heading, and a size's place is the new size.
AGENT = OBJECT_TO_IDX["agent"]
SIZE = 255
# And one that seeds whatever is drawn after the layout, by its place and its other two codes.
LUCK = 254
MAX_SIDE = 256
# An edit's code has five digits: a cell's three codes, which are bytes, and then x and y.
_PLACES = MAX_SIDE + 1
# What may change: any cell, only walls and the agent, or nothing.
Freedom = Literal["all", "walls", "none"]
_RULES = ("step", "reset", "_reward")
# Stock tasks whose `step` follows objects, wherever walls and the agent are.
_FOLLOW_OBJECTS = """blockedunlockpickup fetch gotodoor gotoobject keycorridor obstructedmaze
    putnear redbluedoors unlock unlockpickup"""


class Edit(NamedTuple):
    """A place, and the cell that it gets."""

    x: int
    y: int
    cell: Cell

    @property
    def code(self) -> int:
        """The positive number that a level stores."""
        return _code_of.py_func(self.x, self.y, *self.cell)

    @classmethod
    def of(cls, code: float) -> "Edit":
        """The edit that a level's number stands for."""
        return cls(*parts_of_edit.py_func(int(code)))


class Layout(NamedTuple):
    """A grid and the agent's pose.

    Attributes:
        cells: (width, height, 3) uint8, in which `cells[x, y]` is a `Cell`.
        agent: The agent's place, with its heading as the cell's state.
    """

    cells: np.ndarray
    agent: Edit

    @classmethod
    def of(cls, env: Any) -> "Layout":
        """That of a `MiniGridEnv` as it is now."""
        x, y = map(int, env.agent_pos)
        return cls(env.grid.encode(), Edit(x, y, (AGENT, 0, int(env.agent_dir))))

    def edited(self, codes: np.ndarray) -> "Layout":
        """A copy with the edits of these (n,) codes, among which 0 is none."""
        cells, agent = _edited(self.cells, self.agent.code, codes.astype(np.int64))
        return Layout(cells, Edit.of(agent))

    def edits_to(self, other: "Layout") -> np.ndarray:
        """(n,) the codes of the fewest edits that make `other` of this one."""
        return _edits_between(self.cells, self.agent.code, other.cells, other.agent.code)


@jit
def parts_of_edit(code: int) -> tuple[int, int, Cell]:
    """The place and the cell of an edit's code."""
    code, y = divmod(code, _PLACES)
    code, x = divmod(code, _PLACES)
    return x, y, (code >> 16, code >> 8 & 255, code & 255)


@jit
def _code_of(x: int, y: int, kind: int, colour: int, state: int) -> int:
    return ((kind << 16 | colour << 8 | state) * _PLACES + x) * _PLACES + y


@jit
def _cell_in(cells: np.ndarray, x: int, y: int) -> Any:
    return np.int64(cells[x, y, 0]), np.int64(cells[x, y, 1]), np.int64(cells[x, y, 2])


@jit(boundscheck=True)
def _edited(cells: np.ndarray, agent: int, codes: np.ndarray) -> tuple[np.ndarray, int]:
    cells = cells.copy()
    for code in codes:
        x, y, cell = parts_of_edit(code)
        if cell[0] == SIZE:
            cells = np.zeros((x, y, 3), np.uint8)
            cells[:, :, 0] = EMPTY[0]
        elif cell[0] == AGENT:
            agent = code
        elif code and cell[0] != LUCK:
            for channel in range(3):
                cells[x, y, channel] = cell[channel]
    return cells, agent


@jit
def _edits_between(
    cells: np.ndarray, agent: int, new_cells: np.ndarray, new_agent: int
) -> np.ndarray:
    width, height, _ = new_cells.shape
    codes = np.empty(width * height + 2, np.int64)
    count = 0
    is_resized = new_cells.shape != cells.shape
    if is_resized:
        codes[0] = _code_of(width, height, SIZE, 0, 0)
        count = 1
    for x in range(width):
        for y in range(height):
            cell = _cell_in(new_cells, x, y)
            if (cell != EMPTY) if is_resized else (cell != _cell_in(cells, x, y)):
                codes[count] = _code_of(x, y, cell[0], cell[1], cell[2])
                count += 1
    if new_agent != agent:
        codes[count] = new_agent
        count += 1
    return codes[:count]


def freedom_of(env: Any) -> tuple[Freedom, str]:
    """What edits may change in this env's layouts, and the method that limits it, if one does."""
    own = [
        (kind, f"{kind.__name__}.{name}")
        for kind in type(env).__mro__[: type(env).__mro__.index(MiniGridEnv)]
        for name in _RULES
        if name in vars(kind)
    ]
    known = [f"minigrid.envs.{name}" for name in _FOLLOW_OBJECTS.split()]
    for kind, method in own:
        if kind.__module__ not in known:
            return "none", method
    return ("walls", own[0][1]) if own else ("all", "")
