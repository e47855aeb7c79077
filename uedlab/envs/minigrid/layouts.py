"""Edits to the layout that a MiniGrid environment generates, and which tasks they are safe for.

Edits are made on top of the generated grid, so that all other objects stay the task's own.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
from minigrid.core.constants import OBJECT_TO_IDX
from minigrid.minigrid_env import MiniGridEnv
from scipy import ndimage

# A cell is MiniGrid's three codes: its kind, its colour and its state.
Cell = tuple[int, int, int]
EMPTY, WALL, GOAL, LAVA = (1, 0, 0), (2, 5, 0), (8, 1, 0), (9, 0, 0)
# Two more kinds of edit. The agent's state is its heading, and a size's place is the new size.
AGENT, SIZE = OBJECT_TO_IDX["agent"], 255
# And one that seeds whatever is drawn after the layout, by its place and its other two codes.
LUCK = 254
MAX_SIDE = 256
_DIGITS = (256, 256, 256, MAX_SIDE + 1, MAX_SIDE + 1)
# What may change: any cell, only walls and the agent, or nothing.
Freedom = Literal["all", "walls", "none"]
_RULES = ("step", "reset", "_reward")
# Stock tasks whose `step` follows objects, wherever walls and the agent are.
_FOLLOW_OBJECTS = """blockedunlockpickup fetch gotodoor gotoobject keycorridor obstructedmaze
    putnear redbluedoors unlock unlockpickup"""


class Edit(NamedTuple):
    x: int
    y: int
    cell: Cell

    @property
    def code(self) -> int:
        """The positive number that a level stores."""
        return int(np.ravel_multi_index((*self.cell, self.x, self.y), _DIGITS))

    @classmethod
    def of(cls, code: float) -> "Edit":
        kind, colour, state, x, y = map(int, np.unravel_index(int(code), _DIGITS))
        return cls(x, y, (kind, colour, state))


class Layout(NamedTuple):
    """`cells[x, y]` is a `Cell`."""

    cells: np.ndarray
    agent: Edit

    @classmethod
    def of(cls, env: Any) -> "Layout":
        x, y = map(int, env.agent_pos)
        return cls(env.grid.encode(), Edit(x, y, (AGENT, 0, int(env.agent_dir))))

    def edited(self, edits: list[Edit]) -> "Layout":
        cells, agent = self.cells.copy(), self.agent
        for edit in edits:
            if edit.cell[0] == SIZE:
                cells = np.full((edit.x, edit.y, 3), EMPTY, np.uint8)
            elif edit.cell[0] == AGENT:
                agent = edit
            elif edit.cell[0] != LUCK:
                cells[edit.x, edit.y] = edit.cell
        return Layout(cells, agent)

    def edits_to(self, other: "Layout") -> list[Edit]:
        """The fewest that make `other` of this one."""
        width, height, _ = other.cells.shape
        size = [Edit(width, height, (SIZE, 0, 0))] * (other.cells.shape != self.cells.shape)
        places = np.argwhere((self.edited(size).cells != other.cells).any(axis=2)).tolist()
        cells = [Edit(x, y, tuple(other.cells[x, y].tolist())) for x, y in places]
        return [*size, *cells, *[other.agent] * (other.agent != self.agent)]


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


def mutated(layout: Layout, num_edits: int, moves_goal: bool, rng: np.random.Generator) -> Layout:
    """An edit toggles a wall in or beside the agent's region, or moves the agent or a goal."""
    cells, agent = layout.cells.copy(), layout.agent
    kinds, inner = cells[..., 0], np.pad(np.ones(np.subtract(cells.shape[:2], 2), bool), 1)
    # Doors and objects do not bound the region, so an edit needs no solver.
    regions, _ = ndimage.label(kinds != WALL[0])
    region = regions == regions[agent.x, agent.y]
    near = ndimage.binary_dilation(region) & inner
    for draw in rng.random(num_edits):
        is_free = inner & (kinds == EMPTY[0])
        is_free[agent.x, agent.y] = False
        is_toggle, goals = draw < 0.7, np.argwhere(kinds == GOAL[0])
        places = np.argwhere(
            near & (is_free | (kinds == WALL[0])) if is_toggle else region & is_free
        )
        if not len(places):
            continue
        x, y = rng.choice(places).tolist()
        if is_toggle:
            cells[x, y] = WALL if is_free[x, y] else EMPTY
        elif draw < 0.85 and moves_goal and len(goals):
            old = tuple(rng.choice(goals))
            cells[x, y], cells[old] = cells[old].copy(), EMPTY
        else:
            agent = Edit(x, y, (AGENT, 0, int(rng.integers(4))))
    return Layout(cells, agent)
