"""A few steps in a user's environment before training, to find its faults early."""

import copy
from contextlib import closing

import numpy as np
from gymnasium import spaces

from uedlab.envs.boxes import BoxDomain
from uedlab.envs.values import warn_once
from uedlab.envs.vector import Levels, Observations, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError, warn

_STEPS, _LANES = 16, np.arange(2)


def mild_actions(space: spaces.Space, count: int) -> np.ndarray:
    """The same random actions each time, no larger than a new student's.

    Args:
        space: An array space.
        count: How many.

    Returns:
        (count, *space.shape) actions.
    """
    if not isinstance(space, spaces.Box):
        (space := copy.copy(space)).seed(0)
        return np.array([space.sample() for _ in range(count)])
    drawn = np.random.default_rng(0).standard_normal((count, *space.shape))
    return drawn.clip(space.low, space.high).astype(space.dtype)


def try_out(domain: BoxDomain) -> None:
    """Raise `UserError` if training would fail, and warn if a level does not replay the same.

    Args:
        domain: Its simulators run where training would run them.
    """
    middle = (domain.low + domain.high) / 2
    levels = np.array([[*middle, 1], [*middle, 2]])
    with closing(domain.make_env(len(levels))) as env:
        try:
            first, again = _play(env, _LANES, levels), _play(env, _LANES[::-1], levels)
        except SimulatorFailed as error:
            raise UserError(f"cannot play {domain.env_id}: {error}") from None
        _warn_of_unlisted_values(domain.env_id, env.observation_space, first)
    if not all(
        np.allclose(one[name], other[name], atol=1e-6)
        for one, other in zip(first, again, strict=False)
        for name in one
    ):
        warn(
            f"{domain.env_id} played two different episodes from the same seed and actions, so "
            "replayed levels, scores and tests will not reproduce. Pass the seed on with "
            "`super().reset(seed=seed)`, draw only from `self.np_random`, and reset all state."
        )
    _try_ends(domain, middle)


def _play(env: VectorEnv, lanes: np.ndarray, levels: Levels) -> list[Observations]:
    """Everything that the env gave, with rows in the order of `levels`."""
    record = [env.reset(lanes, levels)]
    for action in mild_actions(env.action_space, _STEPS):
        step = env.step(np.array([action] * env.num_lanes))
        given = {**step.observations, "/rewards": step.rewards, "/done": step.done}
        record.append({name: rows[lanes] for name, rows in given.items()})
    return record


def _warn_of_unlisted_values(env_id: str, space: spaces.Dict, record: list[Observations]) -> None:
    for name, part in space.items():
        if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and not all(
            part.contains(row) for seen in record for row in seen[name]
        ):
            warn_once(
                f"{env_id} gave values of {name!r} outside {part}. The student cannot tell "
                "those apart."
            )


def _try_ends(domain: BoxDomain, middle: np.ndarray) -> None:
    uses = domain.settings.uses
    only_draws = uses("generate") and not (uses("mutate") or uses("make_design_env"))
    for index, name in enumerate(domain.names):
        for end in (domain.low[index], domain.high[index]):
            level, near = np.append(middle, 1), np.append(middle, 1)
            level[index], near[index] = end, end + (middle[index] - end) / 1000
            if not (failure := _failure(domain, level)):
                continue
            place = f"--level_ranges: {domain.env_id} fails at {name} = {end:g}"
            if not only_draws or _failure(domain, near):
                raise UserError(f"{place}: {failure}")
            warn(f"{place}. Random draws all but never land there; edited levels would.")


def _failure(domain: BoxDomain, level: np.ndarray) -> SimulatorFailed | None:
    with closing(domain.make_env(1)) as env:
        try:
            _warn_of_unlisted_values(
                domain.env_id, env.observation_space, _play(env, _LANES[:1], level[None])
            )
        except SimulatorFailed as error:
            return error
    return None
