"""An environment of Gymnasium's API, or of gym's old one, as a `Simulator`."""

import inspect
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.simulators import Simulator
from uedlab.models.inputs import Words
from uedlab.util.errors import UserError

Parameters = dict[str, float]


def _converted(space: Any) -> spaces.Space:
    """By class name, so that gym's spaces convert without gym being imported."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec, start=getattr(space, "start", None))
    if "MultiBinary" in kinds:
        return spaces.MultiDiscrete(np.full(space.shape, 2))
    if "Text" in kinds or getattr(space, "dtype", None) == np.dtype(str):
        return Words()
    raise UserError(f"the space {space} is not supported.")


def _leaves(
    space: Any, path: tuple[Any, ...] = ()
) -> Iterator[tuple[tuple[Any, ...], spaces.Space]]:
    parts = getattr(space, "spaces", None)
    if parts is None:
        yield path, _converted(space)
        return
    for key, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
        yield from _leaves(part, (*path, key))


def word_ids(text: str) -> np.ndarray:
    """Hashed, so that no vocabulary has to be known or saved. 0 pads."""
    words = re.findall(r"\w+|[^\w\s]", text.lower())[: Words.LENGTH]
    ids = [1 + zlib.crc32(word.encode()) % (Words.BUCKETS - 1) for word in words]
    return np.pad(np.array(ids, np.int32), (0, Words.LENGTH - len(ids)))


class Adapter(Simulator):
    """Parameters go to `apply(env, **parameters)` before each reset, or else to `make`."""

    def __init__(
        self,
        make: Callable[..., Any],
        apply: Callable[..., None] | None,
        parameters_of: Callable[[np.ndarray], Parameters],
        example: Parameters,
        max_steps: int | None,
    ) -> None:
        self._make, self._apply, self._parameters_of = make, apply, parameters_of
        self.env, self._parameters = (make(), {}) if apply else (make(**example), example)
        if apply:
            apply(self.env, **example)
        self._max_steps = max_steps or getattr(self.spec, "max_episode_steps", None) or 1000
        leaves = list(_leaves(self.env.observation_space))
        self._paths = {"/".join(map(str, path)) or "observation": path for path, _ in leaves}
        self.observation_space = spaces.Dict(
            dict(zip(self._paths, dict(leaves).values(), strict=True))
        )
        self.action_space = _converted(self.env.action_space)

    @property
    def spec(self) -> Any:
        return getattr(self.env, "spec", None)

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        parameters, seed, self._steps = self._parameters_of(level), int(level[-1]), 0
        if self._apply:
            self._apply(self.env, **parameters)
        elif parameters != self._parameters:
            self.close()
            self.env, self._parameters = self._make(**parameters), parameters
        if "seed" in inspect.signature(getattr(self.env, "unwrapped", self.env).reset).parameters:
            first = self.env.reset(seed=seed)
        else:
            self.env.seed(seed)
            first = self.env.reset()
        has_info = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
        return self._observe(first[0] if has_info else first)

    def step(self, action: Any) -> tuple[Mapping[str, Any], float, bool, bool]:
        if isinstance(space := self.action_space, spaces.Box):
            action = np.asarray(action.clip(space.low, space.high))
        elif not action.ndim:
            action = action.item()
        observation, reward, *flags, info = self.env.step(action)
        if len(flags) == 1:  # the old API
            timed_out = info.get("TimeLimit.truncated", False)
            flags = [flags[0] and not timed_out, timed_out]
        self._steps += 1
        truncated = bool(flags[1]) or self._steps >= self._max_steps
        return self._observe(observation), float(reward), bool(flags[0]), truncated

    def render(self) -> np.ndarray | None:
        inner = getattr(self.env, "unwrapped", self.env)
        if "rgb_array" not in getattr(inner, "metadata", {}).get("render_modes", ()):
            return None
        inner.render_mode = "rgb_array"
        return inner.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def _observe(self, observation: Any) -> dict[str, Any]:
        parts = {
            name: reduce(lambda part, key: part[key], path, observation)
            for name, path in self._paths.items()
        }
        return {name: word_ids(p) if isinstance(p, str) else p for name, p in parts.items()}
