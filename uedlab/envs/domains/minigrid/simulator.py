"""A MiniGrid env that plays edited layouts."""

import copy
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from gymnasium.wrappers import TimeLimit
from minigrid.core.grid import Grid
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import ActionBonus, PositionBonus

from uedlab.envs.adapters.gymnasium_ids.adapter import Adapter, Parameters
from uedlab.envs.adapters.gymnasium_ids.step_limit import extend_limit
from uedlab.envs.domains.minigrid.layouts import EMPTY, WALL, Edit
from uedlab.envs.domains.minigrid.objects import apply_edits
from uedlab.envs.domains.minigrid.references import is_as_shipped
from uedlab.envs.grid.pictures import with_trail
from uedlab.envs.grid.sight import WIDEST_VIEW, hide
from uedlab.util.env_values import SAFETY_NET

_STOCK = ("gen_obs", "gen_obs_grid", "get_view_exts")
# A cell's three codes, and whether the agent sees behind it.
_OUTSIDE = bytes([*WALL, False])
_NOTHING = bytes([*EMPTY, True])
_PICTURE_SIDE = 400
_LARGEST_TILE = 24


def has_stock_view(env: Any) -> bool:
    """Whether `observation` is what this env's `gen_obs` gives."""
    if env.agent_view_size > WIDEST_VIEW or vars(env).keys() & _STOCK:
        return False
    is_inherited = all(getattr(type(env), name) is getattr(MiniGridEnv, name) for name in _STOCK)
    members = [*(getattr(MiniGridEnv, name) for name in _STOCK), *vars(Grid).values()]
    return is_inherited and all(map(is_as_shipped, members))


def observation(env: Any) -> dict[str, Any]:
    """What `MiniGridEnv.gen_obs` gives."""
    grid = env.grid
    side = env.agent_view_size
    x, y = map(int, env.agent_pos)
    if type(grid) is not Grid:
        return MiniGridEnv.gen_obs(env)
    things = grid.grid
    width = grid.width
    height = grid.height
    parts = []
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
        hide(image, cells[..., 3])
    return {"image": image, "direction": env.agent_dir, "mission": env.mission}


@cache
def _offsets(side: int, heading: int) -> list[tuple[int, int]]:
    """Of the view's cells from the agent: left to right, and within that far to near."""
    dx, dy = [(1, 0), (0, 1), (-1, 0), (0, -1)][heading]
    places = ((side - 1 - j, i - side // 2) for i in range(side) for j in range(side))
    return [(ahead * dx - right * dy, ahead * dy + right * dx) for ahead, right in places]


def picture_of(env: Any, visited: set[tuple[int, int]]) -> np.ndarray:
    """Draw a `MiniGridEnv`'s whole grid, with the agent's view and the (x, y) that it visited."""
    tile = int(np.clip(_PICTURE_SIDE // max(env.width, env.height), 4, _LARGEST_TILE))
    trail = [(y, x) for x, y in visited - {tuple(env.agent_pos)}]
    return with_trail(env.get_frame(highlight=True, tile_size=tile), trail, tile)


def edits_of(level: np.ndarray, num_parameters: int) -> list[Edit]:
    """A level is its parameters, any edits with 0 for none, and a seed."""
    return [Edit.of(code) for code in level[num_parameters:-1].tolist() if code]


class MiniGridAdapter(Adapter):
    """Edits follow straight on `_gen_grid`, so that `reset` and any wrappers see them.

    Args:
        *arguments: `Adapter`'s.
        forgets_visits: Whether each reset clears the counts of MiniGrid's bonuses for exploring.
        keeps_view: Whether to leave MiniGrid's `gen_obs` in place, which is slower than ours.
    """

    # Whether to refuse an edit that could stand for objects that differ.
    is_strict = False

    def __init__(
        self, *arguments: Any, forgets_visits: bool = False, keeps_view: bool = False
    ) -> None:
        self._forgets_visits = forgets_visits
        self._keeps_view = keeps_view
        super().__init__(*arguments)

    @property
    def applies(self) -> Callable[..., None] | None:
        """The user's function that sets a level's parameters, if the constructor does not."""
        return self._apply

    @property
    def step_limit(self) -> int:
        """The step at which the episode is cut, by MiniGrid, by a wrapper or by the run."""
        wrappers = [layer for layer in self._layers if isinstance(layer, TimeLimit)]
        limits = [layer._max_episode_steps for layer in wrappers]
        return min(self.inner.max_steps, self._limit or SAFETY_NET, *limits)

    def parameters_of(self, level: np.ndarray) -> Parameters:
        """A level's values by name."""
        return self._parameters_of(level)

    def made_with(self, parameters: Parameters) -> "MiniGridAdapter":
        """Another adapter, around a new env whose constructor has got these arguments."""
        adapter = copy.copy(self)
        adapter._build(parameters)
        return adapter

    def own_attributes(self) -> dict[str, Any]:
        """The attributes of the `MiniGridEnv`, as they would be without this adapter."""
        attributes = vars(self.inner).copy()
        for name, (ours, original) in self._replaced.items():
            if attributes.get(name) is ours:
                del attributes[name]
                attributes |= original
        return attributes

    def _own_limit(self) -> int:
        return SAFETY_NET

    def _build(self, parameters: Parameters) -> None:
        super()._build(parameters)
        self.inner = inner = self.env.unwrapped
        self._generate = inner._gen_grid
        # By name, our stand-in for a method, and any attribute that it has hidden.
        self._replaced: dict[str, tuple[Any, dict[str, Any]]] = {}
        self._replace("_gen_grid", self._generate_and_edit)
        self._undo: list[Callable[[], None]] = []
        # Whether `--max_episode_steps` is above MiniGrid's own limit.
        self.has_longer_limit = (self._asked_limit or 0) > inner.max_steps
        inner.max_steps = max(inner.max_steps, self._asked_limit or 0)
        if has_stock_view(inner) and not self._keeps_view:
            self._replace("gen_obs", partial(observation, inner))

    def _replace(self, name: str, function: Callable[..., Any]) -> None:
        attributes = vars(self.inner)
        self._replaced[name] = function, {name: attributes[name]} if name in attributes else {}
        attributes[name] = function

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
        return picture_of(self.inner, self._trail)

    def _generate_and_edit(self, width: int, height: int) -> None:
        self._generate(width, height)
        limit = self.step_limit
        before = self.inner.max_steps
        self._undo += apply_edits(self.inner, self._edits, self.is_strict)
        growth = self.inner.max_steps / before
        if growth > 1:  # a larger layout, for which any wrapper's limit grows alike
            self._undo += extend_limit(self.env, round(growth * limit))
