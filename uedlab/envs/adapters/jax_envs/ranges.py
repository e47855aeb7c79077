"""A JAX env whose `params`, or whose functions' further parameters, vary from level to level."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax import numpy as jnp

from uedlab.envs.adapters.compiled import CompiledRanges, require_known
from uedlab.envs.adapters.games import Game, checked_limit
from uedlab.envs.adapters.jax_envs.domain import JaxDomain
from uedlab.envs.adapters.jax_envs.lanes import JaxEnv
from uedlab.envs.adapters.jax_envs.params import names_in, with_values
from uedlab.envs.adapters.jax_envs.plain import PlainFunctions
from uedlab.envs.adapters.jax_envs.settings import JaxSettings
from uedlab.envs.domain import Domain
from uedlab.envs.fidelity import Moment, Shake
from uedlab.envs.vector import Levels, Observations
from uedlab.util.dotted import spread
from uedlab.util.errors import UserError, unknown
from uedlab.util.keywords import read_keywords
from uedlab.util.sections import Settings

# The name of each value that varies, with its shape and its type.
Varied = tuple[tuple[str, jax.ShapeDtypeStruct], ...]


def domain_for(env_id: str, settings: Settings, game: Game) -> Domain:
    """The domain of an id that `register_jax_env` added."""
    options = JaxSettings.for_id(env_id, settings)
    if game.params is None:
        require_known(env_id, options, game.keywords)
    else:
        _require_fields(env_id, options, names_in(game.params))
    if options.ranges or "generate" not in game.functions:
        return RangedJax(env_id, settings, game, options)
    return JaxDomain(env_id, settings, _with_keywords(game, options.env_kwargs), options)


def _require_fields(env_id: str, options: JaxSettings, names: list[str]) -> None:
    given = [*spread(options.keywords, names).keys() - {"max_steps"}, *options.ranges]
    for name in given:
        if name not in names:
            raise unknown(f"field of the `params` of {env_id}", name, names)


class RangedJax(CompiledRanges):
    """A JAX env under `--level_ranges`, or one with no `generate`."""

    inner: JaxDomain

    def __init__(self, env_id: str, settings: Settings, game: Game, options: JaxSettings) -> None:
        super().__init__(env_id, settings, options)
        varied = []
        for name, column in self.columns_of(self.example_level(0)[None]).items():
            if column.dtype.kind not in "bif":
                raise UserError(
                    f"--level_ranges: JAX can vary only numbers, flags and lists of one length, so "
                    f"{name} cannot have these choices. Number them, as in {{choices: [0, 1]}}."
                )
            dtype = jax.dtypes.canonicalize_dtype(column.dtype)
            varied.append((name, jax.ShapeDtypeStruct(column.shape[1:], dtype)))
        over_values = _over_values(game, options.env_kwargs, tuple(varied))
        self.inner = JaxDomain(env_id, settings, over_values, options)

    def packed(self, levels: Levels) -> Levels:
        """The same levels as `inner` stores them: the values' bytes, and then the seed's."""
        columns = self.columns_of(levels)
        # JAX orders a dict's leaves by their names.
        types = sorted(self.inner.compiled.level.items())
        parts = [columns[name].astype(like.dtype) for name, like in types]
        parts.append(levels[:, -1].astype(np.uint32))
        return np.hstack([part.reshape(len(levels), -1).view(np.uint8) for part in parts])

    def make_env(self, num_lanes: int) -> JaxEnv:
        return _RangedLanes(num_lanes, self)

    def picture(self, level: np.ndarray) -> np.ndarray:
        return self.inner.picture(self.packed(level[None])[0])

    def plain_player(self) -> PlainFunctions:
        return _PlainRanged(self)


class _RangedLanes(JaxEnv):
    def __init__(self, num_lanes: int, domain: RangedJax) -> None:
        super().__init__(num_lanes, domain.inner)
        self._packed = domain.packed

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        return super().reset(lanes, self._packed(levels))


class _PlainRanged(PlainFunctions):
    def __init__(self, domain: RangedJax) -> None:
        super().__init__(domain.inner)
        self._packed = domain.packed

    def reset(self, level: np.ndarray, shake: Shake) -> Moment:
        return super().reset(self._packed(level[None])[0], shake)


# Both of these are cached, since each new `Game` is compiled anew.
@cache
def _with_keywords(game: Game, env_kwargs: str | None) -> Game:
    """The same functions, with `--env_kwargs` given to those that take them."""
    fixed = read_keywords(env_kwargs or "{}")
    if not fixed:
        return game
    functions = {
        role: partial(function, **game.keywords_for(role, fixed))
        for role, function in game.functions.items()
    }
    max_steps = checked_limit(fixed.get("max_steps", game.max_steps))
    return replace(game, functions=functions, max_steps=max_steps)


@cache
def _over_values(game: Game, env_kwargs: str | None, varied: Varied) -> Game:
    """Functions whose level is the varied values by name, and whose state holds them too."""
    fixed = read_keywords(env_kwargs or "{}")

    def call(role: str, values: Mapping[str, Any], *arguments: Any) -> Any:
        function = game.functions[role]
        if game.params is None:
            return function(*arguments, **game.keywords_for(role, fixed | dict(values)))
        if role == "draw":
            return function(*arguments)
        return function(*arguments, with_values(game.params, fixed | dict(values)))

    def generate(key: Any) -> Any:
        """Only its types count. The ranges give the values."""
        return {name: jnp.zeros(like.shape, like.dtype) for name, like in varied}

    def reset(key: Any, values: Any) -> Any:
        if "generate" in game.functions:
            level_key, key = jax.random.split(key)
            level = call("generate", values, level_key)
            observation, state = call("reset", values, key, level)
        else:
            observation, state = call("reset", values, key)
        return observation, (state, values)

    def step(key: Any, held: Any, action: Any) -> Any:
        state, values = held
        observation, state, *rest = call("step", values, key, state, action)
        return observation, (state, values), *rest

    def draw(held: Any) -> Any:
        state, values = held
        return call("draw", values, state)

    functions: dict[str, Any] = {"generate": generate, "reset": reset, "step": step}
    if "draw" in game.functions:
        functions["draw"] = draw
    max_steps = checked_limit(fixed.get("max_steps", game.max_steps))
    return replace(game, functions=functions, max_steps=max_steps)
