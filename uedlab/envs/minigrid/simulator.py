"""A MiniGrid env that plays edited layouts."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from minigrid.wrappers import ActionBonus, PositionBonus

from uedlab.envs.grid.pictures import with_trail
from uedlab.envs.gymnasium_ids.adapter import Adapter, Parameters
from uedlab.envs.gymnasium_ids.step_limit import SAFETY_NET, extend_limit
from uedlab.envs.minigrid import view
from uedlab.envs.minigrid.layouts import Edit
from uedlab.envs.minigrid.objects import apply_edits

_PICTURE_SIDE, _LARGEST_TILE = 400, 24


def edits_of(level: np.ndarray, num_parameters: int) -> list[Edit]:
    """A level is its parameters, any edits with 0 for none, and a seed."""
    return [Edit.of(code) for code in level[num_parameters:-1].tolist() if code]


class MiniGridAdapter(Adapter):
    """Edits follow straight on `_gen_grid`, so that `reset` and any wrappers see them."""

    # Whether to refuse an edit that could stand for objects that differ.
    is_strict = False

    def __init__(self, *arguments: Any, forgets_visits: bool = False) -> None:
        super().__init__(*arguments)
        self._forgets_visits = forgets_visits

    def _own_limit(self) -> int:
        return SAFETY_NET

    def _build(self, parameters: Parameters) -> None:
        super()._build(parameters)
        self.inner = inner = self.env.unwrapped
        self._generate, inner._gen_grid = inner._gen_grid, self._generate_and_edit
        self._undo: list[Callable[[], None]] = []
        inner.max_steps = max(inner.max_steps, self._asked_limit or 0)
        if view.has_stock_view(inner):
            inner.gen_obs = partial(view.observation, inner)

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        self._edits = edits_of(level, len(self._parameters_of(level)))
        self._trail: set[tuple[int, int]] = set()
        for layer in self._layers if self._forgets_visits else ():
            if isinstance(layer, ActionBonus | PositionBonus):
                layer.counts.clear()
        while self._undo:
            self._undo.pop()()
        return super().reset(level)

    def step(self, action: Any) -> tuple[Mapping[str, Any], float, bool, bool]:
        self._trail.add(tuple(self.inner.agent_pos))
        return super().step(action)

    def render(self) -> np.ndarray:
        """The whole grid, with the agent's view and where it has been."""
        inner = self.inner
        tile = int(np.clip(_PICTURE_SIDE // max(inner.width, inner.height), 4, _LARGEST_TILE))
        trail = [(y, x) for x, y in self._trail - {tuple(inner.agent_pos)}]
        return with_trail(inner.get_frame(highlight=True, tile_size=tile), trail, tile)

    def _generate_and_edit(self, width: int, height: int) -> None:
        self._generate(width, height)
        before = self.inner.max_steps
        self._undo += apply_edits(self.inner, self._edits, self.is_strict)
        if self.inner.max_steps > before:
            self._undo += extend_limit(self.env, self.inner.max_steps)
