"""Between gym 0.21 (a bare reset, four values a step) and Gymnasium (a pair, five values)."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium import spaces


def gymnasium_space(space: Any) -> Any:
    """By class name, so that gym's spaces convert without gym being imported."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if isinstance(space, spaces.Space):
        return space
    if isinstance(parts := getattr(space, "spaces", None), Mapping):
        return spaces.Dict([(key, gymnasium_space(part)) for key, part in parts.items()])
    if parts is not None:
        return spaces.Tuple(map(gymnasium_space, parts))
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    return spaces.MultiBinary(space.n) if "MultiBinary" in kinds else space


class FromOldGym(gymnasium.Env):
    """An env of either API as one of Gymnasium's. It goes by what the calls return."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, env: Any) -> None:
        self.env, self._inner = env, getattr(env, "unwrapped", env)
        self.observation_space = gymnasium_space(env.observation_space)
        self.action_space = gymnasium_space(env.action_space)
        self._takes_seed = "seed" in inspect.signature(self._inner.reset).parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self._takes_seed:
            first = self.env.reset(seed=seed, **({"options": options} if options else {}))
        else:
            if seed is not None and hasattr(self.env, "seed"):
                self.env.seed(seed)
            first = self.env.reset()
        is_pair = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)
        # An old env's observation may itself be a pair that ends in a dict.
        space = self.observation_space
        if is_pair and isinstance(space, spaces.Tuple) and isinstance(space[-1], spaces.Dict):
            is_pair = first[1].keys() != space[-1].keys()
        return first if is_pair else (first, {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, *flags, info = self.env.step(action)
        if len(flags) == 1:
            timed_out = info.get("TimeLimit.truncated", False)
            flags = [flags[0] and not timed_out, timed_out]
        return observation, float(reward), bool(flags[0]), bool(flags[1]), info

    def render(self) -> Any:
        """None if the env cannot draw."""
        metadata = getattr(self._inner, "metadata", {})
        if "rgb_array" not in metadata.get("render_modes", metadata.get("render.modes", ())):
            return None
        if "mode" in inspect.signature(self._inner.render).parameters:
            return self.env.render(mode="rgb_array")
        self._inner.render_mode = "rgb_array"
        return self._inner.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class ToOldGym:
    """A Gymnasium env for code written against gym 0.21. Its spaces stay Gymnasium's."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.metadata = env, {"render.modes": ["rgb_array"]}
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._next_seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        self._next_seed = seed
        return [seed]

    def reset(self) -> Any:
        seed, self._next_seed = self._next_seed, None
        return self.env.reset(seed=seed)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        timed_out = {"TimeLimit.truncated": not terminated} if truncated else {}
        return observation, float(reward), terminated or truncated, info | timed_out

    def render(self, mode: str = "rgb_array") -> Any:
        self.env.unwrapped.render_mode = mode
        return self.env.render()

    def close(self) -> None:
        self.env.close()
