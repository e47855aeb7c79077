"""An environment of Gymnasium's API, or of gym's old one, as a `Simulator`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.nesting import flattened
from uedlab.envs.old_gym import FromOldGym
from uedlab.envs.simulators import Simulator
from uedlab.models.inputs import Utf8
from uedlab.util.errors import UserError

Parameters = dict[str, float]
_USUAL_TEXT_BYTES, _MOST_TEXT_BYTES = 256, 4096


def as_array_space(space: Any) -> spaces.Space:
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete):
        return space
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiDiscrete(np.full(space.shape, 2), dtype=np.int8)
    if isinstance(space, spaces.Text):
        widest = max(len(character.encode()) for character in space.character_set)
        return Utf8(min(widest * space.max_length, _MOST_TEXT_BYTES))
    if getattr(space, "dtype", None) == np.dtype(str):
        return Utf8(_USUAL_TEXT_BYTES)
    raise UserError(f"the space {space} is not supported.")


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
        self._build({} if apply else example)
        if apply:
            apply(self.env, **example)
        self._max_steps = max_steps or getattr(self.spec, "max_episode_steps", None) or 1000
        leaves = flattened(self._modern.observation_space)
        self.observation_space = spaces.Dict({k: as_array_space(v) for k, v in leaves.items()})
        self.action_space = as_array_space(self._modern.action_space)

    def _build(self, parameters: Parameters) -> None:
        self.env, self._parameters = self._make(**parameters), parameters
        self._modern = FromOldGym(self.env)

    @property
    def spec(self) -> Any:
        return getattr(self.env, "spec", None)

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        parameters, self._steps = self._parameters_of(level), 0
        if self._apply:
            self._apply(self.env, **parameters)
        elif parameters != self._parameters:
            self.close()
            self._build(parameters)
        return self._observe(self._modern.reset(seed=int(level[-1]))[0])

    def step(self, action: Any) -> tuple[Mapping[str, Any], float, bool, bool]:
        if isinstance(space := self.action_space, spaces.Box):
            action = np.asarray(action.clip(space.low, space.high))
        elif not action.ndim:
            action = action.item()
        observation, reward, terminated, truncated, _ = self._modern.step(action)
        self._steps += 1
        truncated = truncated or self._steps >= self._max_steps
        return self._observe(observation), reward, terminated, truncated

    def render(self) -> np.ndarray | None:
        return self._modern.render()

    def close(self) -> None:
        self._modern.close()

    def _observe(self, observation: Any) -> dict[str, Any]:
        parts = flattened(observation, self._modern.observation_space)
        for name, space in self.observation_space.items():
            if isinstance(space, Utf8):
                parts[name] = space.encode(parts[name])
        return parts
