"""Sokoban's registration, with its pictures. Importing this is cheap."""

from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.adapters.games import register_game
from uedlab.envs.domains.sokoban import rules
from uedlab.envs.domains.sokoban.rules import BOX, TARGET, WALL
from uedlab.envs.domains.sokoban.text import from_text, to_text

_TILE = 12


def draw(state: np.ndarray) -> np.ndarray:
    cells = state[rules.NOW].repeat(_TILE, 0).repeat(_TILE, 1)
    y, x = np.indices(cells.shape)
    down = y % _TILE - _TILE / 2 + 0.5
    across = x % _TILE - _TILE / 2 + 0.5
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
