"""MiniGrid's own observation, made several times faster. It is most of a step's time."""

from functools import cache
from typing import Any

import numpy as np
from minigrid.core.grid import Grid
from minigrid.minigrid_env import MiniGridEnv

from uedlab.envs.minigrid.layouts import EMPTY, WALL
from uedlab.util.jit import jit

_STOCK = ("gen_obs", "gen_obs_grid", "get_view_exts")
# A cell's three codes, and whether the agent sees behind it.
_OUTSIDE, _NOTHING = bytes([*WALL, False]), bytes([*EMPTY, True])


def has_stock_view(env: Any) -> bool:
    """Whether `observation` is what this env's `gen_obs` gives."""
    is_stock = (getattr(env, name).__func__ is getattr(MiniGridEnv, name) for name in _STOCK)
    return not set(vars(env)) & set(_STOCK) and all(is_stock)


def observation(env: Any) -> dict[str, Any]:
    """What `MiniGridEnv.gen_obs` gives."""
    grid, side, (x, y) = env.grid, env.agent_view_size, map(int, env.agent_pos)
    if type(grid) is not Grid:
        return MiniGridEnv.gen_obs(env)
    things, width, height, parts = grid.grid, grid.width, grid.height, []
    for dx, dy in _offsets(side, int(env.agent_dir)):
        if not (0 <= x + dx < width and 0 <= y + dy < height):
            parts.append(_OUTSIDE)
        elif (thing := things[(y + dy) * width + x + dx]) is None:
            parts.append(_NOTHING)
        else:
            parts.append(bytes((*thing.encode(), bool(thing.see_behind()))))
    cells = np.frombuffer(b"".join(parts), np.uint8).reshape(side, side, 4)
    image = cells[..., :3].copy()
    image[side // 2, -1] = env.carrying.encode() if env.carrying else EMPTY
    if not env.see_through_walls:
        _hide(image, cells)
    return {"image": image, "direction": env.agent_dir, "mission": env.mission}


@cache
def _offsets(side: int, heading: int) -> list[tuple[int, int]]:
    """Of the view's cells from the agent: left to right, and within that far to near."""
    dx, dy = [(1, 0), (0, 1), (-1, 0), (0, -1)][heading]
    places = ((side - 1 - j, i - side // 2) for i in range(side) for j in range(side))
    return [(ahead * dx - right * dy, ahead * dy + right * dx) for ahead, right in places]


@jit
def _hide(image: np.ndarray, cells: np.ndarray) -> None:
    """Sight spreads sideways along each row, and from there to the row beyond."""
    side = len(image)
    visible = np.zeros((side, side), np.bool_)
    visible[side // 2, side - 1] = True
    for j in range(side - 1, -1, -1):
        for i in range(side - 1):
            visible[i + 1, j] |= visible[i, j] and cells[i, j, 3] != 0
        for i in range(side - 1, 0, -1):
            visible[i - 1, j] |= visible[i, j] and cells[i, j, 3] != 0
        for i in range(side):
            if j > 0 and visible[i, j] and cells[i, j, 3]:
                visible[max(i - 1, 0) : i + 2, j - 1] = True
            if not visible[i, j]:
                image[i, j] = 0
