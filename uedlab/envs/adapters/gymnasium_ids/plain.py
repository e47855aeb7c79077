"""Gymnasium's envs as their authors would play them: a new env for each episode."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from uedlab.envs.adapters.gymnasium_ids.adapter import OwnGlobals, made_by
from uedlab.envs.adapters.gymnasium_ids.lane_infos import (
    batched_info,
    final_observations,
    lane_verdicts,
)
from uedlab.envs.adapters.gymnasium_ids.step_limit import (
    extend_limit,
    lanes_of,
    layers_of,
    limit_to_apply,
)
from uedlab.envs.adapters.old_gym import FromOldGym, gymnasium_space
from uedlab.envs.conversion import Conversion
from uedlab.envs.fidelity import Moment, PlainPlayer, Shake
from uedlab.util.env_values import verdict_in

_BOTH = np.arange(2)


class PlainEnv(PlainPlayer):
    """What single and vector envs share. The adapter runs the same code, so nothing is shaken.

    Args:
        domain: A `GymnasiumDomain` or a `VectorDomain`.
    """

    advice = (
        "Each reset must start from the level and the seed alone, whatever the last episode left "
        "behind. To go on all the same, give --allow_hidden_state."
    )

    def __init__(self, domain: Any) -> None:
        self._domain = domain
        self._env: Any = None
        self._limit: int | None = domain.options.max_episode_steps

    def reset(self, level: np.ndarray, shake: Shake = np.asarray) -> Moment | None:
        self.close()
        self._steps = 0
        return _unless_it_fails(self._reset, level)

    def step(self, action: np.ndarray) -> Moment | None:
        self._steps += 1
        moment = _unless_it_fails(self._step, action)
        if moment and self._steps == self._limit:
            return moment._replace(truncated=True)
        return moment

    def holder(self) -> Any:
        """The env whose attributes hold the present level, or None if it could not be made."""
        return self._env

    def close(self) -> None:
        if hasattr(self._env, "close"):
            self._env.close()
        self._env = None

    def _reset(self, level: np.ndarray) -> Moment | None:
        raise NotImplementedError

    def _step(self, action: np.ndarray) -> Moment:
        raise NotImplementedError


def _unless_it_fails(function: Callable[[Any], Moment | None], argument: Any) -> Moment | None:
    """The adapter could play it, so a failure says only that there is no room for one more env."""
    try:
        return function(argument)
    except Exception:  # a user's code may raise anything
        return None


class PlainSingleEnv(PlainEnv):
    """The hook of `require_same_play` for a `GymnasiumDomain`.

    Args:
        domain: The domain.
        make: Gives the user's env.
        apply: The user's function that sets a level's values, or None if `make` takes them.
    """

    def __init__(
        self, domain: Any, make: Callable[..., Any], apply: Callable[..., None] | None
    ) -> None:
        super().__init__(domain)
        self._make = make
        self._apply = apply

    def _reset(self, level: np.ndarray) -> Moment | None:
        parameters = self._domain.parameters_of(level)
        seed = int(level[-1])
        self._globals = OwnGlobals()
        self._globals.seed(seed)
        self._env = self._globals.call(made_by, self._make, {} if self._apply else parameters)
        # A lane that is used again makes no such draws, so its stream is at another place.
        constructor_draws = self._globals.has_drawn
        self._modern = FromOldGym(self._env)
        asked = self._domain.options.max_episode_steps
        if asked:
            extend_limit(self._env, asked)
        self._limit = asked or limit_to_apply(self._env)
        observation = self._globals.call(self._start, parameters, seed)
        actions = gymnasium_space(self._env.action_space)
        self._acting = Conversion(self._modern.observation_space, actions)
        return None if constructor_draws else Moment(self._acting.observation(observation))

    def _start(self, parameters: dict[str, Any], seed: int) -> Any:
        if self._apply:
            self._apply(self._env, **parameters)
        *_, inner = layers_of(self._env)
        if isinstance(inner, gymnasium.Env):
            gymnasium.Env.reset(inner, seed=seed)  # a wrapper or `reset` may drop it
        return self._modern.reset(seed=seed)[0]

    def _step(self, action: np.ndarray) -> Moment:
        results = self._globals.call(self._modern.step, self._acting.action(action))
        observation, reward, terminated, truncated, info = results
        parts = self._acting.observation(observation)
        return Moment(parts, reward, terminated, truncated, verdict_in(info or {}))


class PlainVectorEnv(PlainEnv):
    """The hook of `require_same_play` for a `VectorDomain`. Two lanes play the same episode."""

    def reset_after(
        self, level: np.ndarray, then: tuple[np.ndarray, np.ndarray] | None
    ) -> Moment | None:
        """As `reset`, but `then` may name some lanes and one more level that `apply` gives them."""
        self.close()
        self._steps = 0
        return _unless_it_fails(partial(self._reset, then=then), level)

    def _reset(
        self, level: np.ndarray, then: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Moment:
        domain = self._domain
        self._env = domain.opened(2)
        if domain.apply:
            domain.apply(self._env, _BOTH, **domain.columns_of(np.stack([level, level])))
        if then:
            lanes, other = then
            domain.apply(self._env, lanes, **domain.columns_of(np.stack([other] * len(lanes))))
        seed = int(level[-1])
        with warnings.catch_warnings(action="ignore"):  # EnvPool's, that it takes no seed
            observations, _ = self._env.reset(seed=[seed, seed] if domain.takes_seeds else seed)
        return Moment(self._first_lane(observations))

    def _step(self, action: np.ndarray) -> Moment:
        results = self._env.step(self._domain.played_actions(np.stack([action, action])))
        observations, rewards, terminated, truncated, info = results
        parts = self._first_lane(observations)
        ended = np.logical_or(terminated, truncated)
        info = batched_info(info)
        finals = final_observations(info)
        if ended[0] and finals is not None:
            parts = self._domain.conversion.observation(finals[0])
        verdicts = lane_verdicts(info, ended)
        verdict = math.nan if verdicts is None else verdicts[0]
        return Moment(parts, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), verdict)

    def _first_lane(self, observations: Any) -> dict[str, Any]:
        parts = self._domain.conversion.observation(observations)
        return {name: np.asarray(rows)[0] for name, rows in parts.items()}

    def holder(self) -> Any:
        inner = getattr(self._env, "unwrapped", self._env)
        if isinstance(inner, gymnasium.vector.AsyncVectorEnv):
            with suppress(Exception):  # not every env can be copied out of its process
                return inner.get_attr("unwrapped")[0]
        return next(iter(lanes_of(inner)), inner)
