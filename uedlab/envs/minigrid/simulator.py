"""A MiniGrid env that plays edited layouts."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from uedlab.envs.grid.pictures import with_trail
from uedlab.envs.gymnasium_ids.adapter import Adapter, Parameters
from uedlab.envs.minigrid import view
from uedlab.envs.minigrid.layouts import Edit, apply_edits

_PICTURE_SIDE, _LARGEST_TILE = 400, 24


def edits_of(level: np.ndarray, num_parameters: int) -> list[Edit]:
    """A level is its parameters, any edits with 0 for none, and a seed."""
    return [Edit.of(code) for code in level[num_parameters:-1].tolist() if code]


class MiniGridAdapter(Adapter):
    """Edits follow straight on `_gen_grid`, so that `reset` and any wrappers see them."""

    def _build(self, parameters: Parameters) -> None:
        super()._build(parameters)
        self.inner = inner = self.env.unwrapped
        self._generate, inner._gen_grid = inner._gen_grid, self._generate_and_edit
        self._own_size: tuple[int, int] | None = None
        if view.has_stock_view(inner):
            inner.gen_obs = partial(view.observation, inner)

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        self._edits = edits_of(level, len(self._parameters_of(level)))
        self._trail: set[tuple[int, int]] = set()
        if self._own_size:  # a level file's size must not outlast its episode
            self.inner.width, self.inner.height = self._own_size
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
        inner = self.inner
        self._generate(width, height)
        size = inner.width, inner.height
        apply_edits(inner, self._edits)
        self._own_size = size if size != (inner.width, inner.height) else None
