"""Between gym 0.21 (a bare reset, four values a step) and Gymnasium (a pair, five values)."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from uedlab.util.env_values import one_number
from uedlab.util.errors import UserError


def gymnasium_space(space: Any) -> Any:
    """By class name, so that gym's spaces convert without gym being imported."""
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if isinstance(space, spaces.Space):
        return space
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return spaces.Dict([(key, gymnasium_space(part)) for key, part in parts.items()])
    if "Tuple" in kinds:
        return spaces.Tuple(map(gymnasium_space, space.spaces))
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, dtype=space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec)
    return spaces.MultiBinary(space.n) if "MultiBinary" in kinds else space


def _takes_seed(env: Any, inner: Any) -> bool:
    """The outermost `reset` decides, unless it only hands on `**kwargs`."""
    parameters = inspect.signature(env.reset).parameters
    if "seed" in parameters:
        return True
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return False
    if env is not inner:
        return _takes_seed(getattr(env, "env", inner), inner)
    return isinstance(env, gymnasium.Env) or not hasattr(env, "seed")


def _five_values(result: Any) -> Any:
    if not isinstance(result, tuple | list) or len(result) not in (4, 5):
        raise UserError(
            "`step` must return (observation, reward, terminated, truncated, info), "
            f"not {result!r:.80}."
        )
    if len(result) == 5:
        return result
    observation, reward, done, info = result
    timed_out = (info or {}).get("TimeLimit.truncated", False)
    return observation, reward, done and not timed_out, timed_out, info


class FromOldGym(gymnasium.Env):
    """An env of either API as one of Gymnasium's. It goes by what the calls return.

    Args:
        env: An env written for gym 0.21, a later gym or Gymnasium.
    """

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, env: Any) -> None:
        self.env = env
        self._inner = getattr(env, "unwrapped", env)
        self.observation_space = gymnasium_space(env.observation_space)
        self.action_space = gymnasium_space(env.action_space)
        self._takes_seed = _takes_seed(env, self._inner)
        self._inner_names_seed = "seed" in inspect.signature(self._inner.reset).parameters

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None and not self._inner_names_seed:
            old_seed = getattr(self.env, "seed", None)
            if callable(old_seed):
                old_seed(seed)
        elif seed is not None and not self._takes_seed:  # a wrapper cannot hand it on
            self._inner.reset(seed=seed)
        if self._takes_seed:
            first = self.env.reset(seed=seed, **({"options": options} if options else {}))
        else:
            first = self.env.reset()
        is_pair = isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict | None)
        # An old env's observation may itself be a pair that ends in a dict.
        space = self.observation_space
        if is_pair and isinstance(space, spaces.Tuple) and isinstance(space[-1], spaces.Dict):
            is_pair = (first[1] or {}).keys() != space[-1].keys()
        return first if is_pair else (first, {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        if type(result) is not tuple or len(result) != 5:
            result = _five_values(result)
        observation, reward, terminated, truncated, info = result
        if type(reward) is not float:
            reward = one_number(reward, "the reward")
        return observation, reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        """Draw the env.

        Returns:
            (height, width, 3) uint8, or None if it cannot draw.
        """
        metadata = getattr(self._inner, "metadata", None) or {}
        modes = metadata.get("render_modes", metadata.get("render.modes", ()))
        is_set = getattr(self._inner, "render_mode", None) == "rgb_array"
        if not is_set and "rgb_array" not in modes:
            return None
        if not is_set and "mode" in inspect.signature(self._inner.render).parameters:
            picture = self.env.render(mode="rgb_array")
        else:
            if not is_set:
                self._inner.render_mode = "rgb_array"
            # Wrappers may draw too, but not those that make a window or a list of pictures.
            wrappers_draw = getattr(self.env, "render_mode", None) == "rgb_array"
            picture = (self.env if wrappers_draw else self._inner).render()
        # A copy, since an env may draw each picture over the last.
        return np.array(picture)[..., :3] if np.ndim(picture) == 3 else None

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


class ToOldGym:
    """A Gymnasium env for code written against gym 0.21. Its spaces stay Gymnasium's.

    Args:
        env: The Gymnasium env.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = env
        self.metadata = {"render.modes": ["rgb_array"]}
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self._next_seed: int | None = None

    def seed(self, seed: int | None = None) -> list[int | None]:
        """Seed the next `reset`.

        Args:
            seed: The seed, or None for none.

        Returns:
            A list of that seed, as gym gave.
        """
        self._next_seed = seed
        return [seed]

    def reset(self) -> Any:
        """Start an episode.

        Returns:
            Its first observation.
        """
        seed = self._next_seed
        self._next_seed = None
        return self.env.reset(seed=seed)[0]

    def step(self, action: Any) -> tuple[Any, float, bool, dict[str, Any]]:
        """Take one step.

        Args:
            action: The action.

        Returns:
            The observation, the reward, whether the episode is over, and the info.
        """
        observation, reward, terminated, truncated, info = self.env.step(action)
        timed_out = {"TimeLimit.truncated": not terminated} if truncated else {}
        return observation, float(reward), terminated or truncated, info | timed_out

    def render(self, mode: str = "rgb_array") -> Any:
        """Draw the env.

        Args:
            mode: A render mode.

        Returns:
            What the env draws in that mode.
        """
        self.env.unwrapped.render_mode = mode
        return self.env.render()

    def close(self) -> None:
        """Close the env."""
        self.env.close()
