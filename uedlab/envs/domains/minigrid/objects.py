"""Applying edits to a MiniGrid env, so that its objects stay the task's own.

An edit holds only a cell's three codes. An object that is taken from one cell and put in another is
therefore moved, with its class and contents, and so is the env's record of its place.
"""

import copy
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from minigrid.core.constants import IDX_TO_COLOR
from minigrid.core.grid import Grid
from minigrid.core.world_object import WorldObj

from uedlab.envs.domains.minigrid.layouts import AGENT, EMPTY, LAVA, LUCK, SIZE, WALL, Cell, Edit
from uedlab.util.errors import UserError

Place = tuple[int, int]
_TERRAIN = WALL[0], LAVA[0]
_NAMES_A_PLACE = re.compile(r"pos|loc|xy|coord|cell|goal|target|start|spawn", re.IGNORECASE)


def apply_edits(env: Any, edits: list[Edit], is_strict: bool = False) -> list[Callable[[], None]]:
    """Change a MiniGrid env whose grid has just been generated.

    Args:
        env: The env.
        edits: The changes.
        is_strict: Whether to refuse a cell that could stand for objects that differ.

    Returns:
        Functions that undo the changes to its attributes, which must not outlast the episode.
    """
    if not edits:
        return []
    width = env.grid.width
    undo = list[Callable[[], None]]()
    generated = {(k % width, k // width): thing for k, thing in enumerate(env.grid.grid) if thing}
    moves: dict[Place, Place] = {}
    for x, y, cell in edits:
        if cell[0] == SIZE:
            # MiniGrid's own limits grow with the area.
            steps = round(env.max_steps * max(x * y / (env.width * env.height), 1))
            undo += _assign(vars(env), {"width": x, "height": y, "max_steps": steps})
            env.grid = Grid(x, y)
        elif cell[0] == LUCK:
            env.np_random = np.random.default_rng([x, y, *cell])
        elif cell[0] == AGENT:
            start = _place(env.agent_pos)
            env.agent_pos = (x, y)
            env.agent_dir = cell[2]
            undo += _follow(env, {start: (x, y)}, by_name_alone=True) if start else []
    cells = {(x, y): cell for x, y, cell in edits if cell[0] not in (AGENT, SIZE, LUCK)}
    is_resized = edits[0].cell[0] == SIZE
    lifted = {at: thing for at, thing in generated.items() if is_resized or at in cells}
    # Exact matches first, so that a recoloured object cannot take another's original.
    codes = {thing.encode() for thing in lifted.values()}
    for place, cell in sorted(cells.items(), key=lambda item: item[1] not in codes):
        origin, thing = _object_for(cell, place, lifted, generated, is_strict)
        env.grid.set(*place, thing)
        if thing is not None:
            thing.init_pos = thing.cur_pos = place
        if origin and origin != place:
            moves[origin] = place
    # MultiRoom has no outer wall, and an edit may let the agent out of its rooms.
    for x in range(env.width):
        for y in range(env.height) if x in (0, env.width - 1) else (0, env.height - 1):
            if env.grid.get(x, y) is None:
                env.grid.set(x, y, WorldObj.decode(*WALL))
    return undo + (_follow(env, moves) if moves else [])


def _object_for(
    cell: Cell, place: Place, lifted: dict[Place, Any], generated: dict[Place, Any], is_strict: bool
) -> tuple[Place | None, Any]:
    """The object for a cell, and where it stood if it is one of those `lifted`."""
    if cell == EMPTY:
        return None, None
    if cell[0] in _TERRAIN:
        alike = (thing for thing in generated.values() if thing.encode() == cell)
        return None, copy.copy(next(alike, None)) or WorldObj.decode(*cell)
    for pool in (lifted, generated):
        fits = {at: thing for at, thing in pool.items() if thing.encode() == cell}
        if not fits and pool is lifted:
            fits = {at: thing for at, thing in pool.items() if thing.encode()[0] == cell[0]}
        if not fits:
            continue
        origin = place if place in fits else next(iter(fits))
        if is_strict and origin != place and len({*map(_nature, fits.values())}) > 1:
            raise UserError(
                f"row {place[1] + 1}, cell {place[0] + 1}: the level has several such objects, "
                "which differ in class or contents, and the file cannot say which this is. "
                "Move one of them at most."
            )
        if pool is generated:
            return None, copy.deepcopy(fits[origin])
        return origin, _restyled(lifted.pop(origin), cell)
    return None, WorldObj.decode(*cell)


def _restyled(thing: Any, cell: Cell) -> Any:
    if thing.encode() != cell:
        thing.color = IDX_TO_COLOR[cell[1]]
        if thing.type == "door":
            thing.is_open = cell[2] == 0
            thing.is_locked = cell[2] == 2
    return thing if thing.encode() == cell else WorldObj.decode(*cell)


def _nature(thing: Any) -> Any:
    """All that tells it from other objects with its codes."""
    if not isinstance(thing, WorldObj):
        return repr(thing)
    own = sorted(vars(thing).keys() - {"init_pos", "cur_pos"})
    return type(thing), *((name, _nature(getattr(thing, name))) for name in own)


def _follow(
    env: Any, moves: dict[Place, Place], by_name_alone: bool = False
) -> list[Callable[[], None]]:
    """Update the attributes that record a place from which something has moved.

    Those are the ones that are named like a place, or that `_gen_grid` mentions.
    """
    own = vars(env)
    changes = {}
    mentioned = set() if by_name_alone else set(_names_in_gen_grid(type(env)))
    for name, value in own.items():
        if name == "agent_pos" or not (name in mentioned or _NAMES_A_PLACE.search(name)):
            continue
        moved = _moved(value, moves)
        if moved is not value:
            changes[name] = moved
        partner = re.sub(r"(?<![a-z])x(?![a-z])", "y", name)
        if partner != name and (pair := _place((value, own.get(partner)))) in moves:
            changes[name], changes[partner] = moves[pair]
    return _assign(own, changes)


def _moved(value: Any, moves: dict[Place, Place]) -> Any:
    """A copy of `value` with its places moved, or itself if it has none of them."""
    place = _place(value)
    if place in moves:
        if isinstance(value, np.ndarray):
            return np.array(moves[place], value.dtype)
        return getattr(type(value), "_make", type(value))(moves[place])
    if type(value) not in (list, tuple, set, dict):
        return value
    parts = list(value.items() if isinstance(value, dict) else value)
    moved = [_moved(part, moves) for part in parts]
    is_same = all(part is other for part, other in zip(parts, moved, strict=True))
    return value if is_same else type(value)(moved)


def _place(value: Any) -> Any:
    is_pair = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    if (
        is_pair
        and len(value) == 2
        and all(isinstance(number, int | np.integer) for number in value)
    ):
        return int(value[0]), int(value[1])
    return None


def _names_in_gen_grid(kind: type) -> Iterator[str]:
    for base in kind.__mro__:
        code = getattr(vars(base).get("_gen_grid"), "__code__", None)
        if code:
            yield from code.co_names


def _assign(attributes: dict[str, Any], changes: dict[str, Any]) -> list[Callable[[], None]]:
    before = {name: attributes[name] for name in changes}
    attributes.update(changes)
    return [partial(attributes.update, before)]
