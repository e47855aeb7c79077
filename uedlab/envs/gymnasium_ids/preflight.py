"""A few steps in a user's environment before training, to find its faults early."""

import copy
from contextlib import closing, suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.values import warn_once
from uedlab.envs.vector import Levels, Observations, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError, warn

_STEPS, _LANES = 16, np.arange(2)
# How long a range gets to show that it changes something.
_SEEDS, _MOST_STEPS = 4, 500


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


def try_out(domain: Any) -> None:
    """Raise `UserError` if training would fail, and warn if a level does not replay the same.

    Args:
        domain: A `GymnasiumDomain`. Its simulators run where training would run them.
    """
    levels = np.stack([domain.example_level(1), domain.example_level(2)])
    with closing(domain.make_env(len(levels))) as env:
        try:
            first, again = _play(env, _LANES, levels), _play(env, _LANES[::-1], levels)
        except SimulatorFailed as error:
            raise UserError(f"cannot play {domain.env_id}: {error}") from None
        _warn_of_unlisted_values(domain.env_id, env.observation_space, first)
    is_repeatable = all(
        np.allclose(one[name], other[name], atol=1e-6)
        for one, other in zip(first, again, strict=False)
        for name in one
    )
    if not is_repeatable:
        warn(
            f"{domain.env_id} played two different episodes from the same seed and actions, so "
            "replayed levels, scores and tests will not reproduce. Pass the seed on with "
            "`super().reset(seed=seed)`, draw only from `self.np_random`, and reset all state."
        )
    _try_ends(domain)
    for what, contrast in domain.contrasts().items() if is_repeatable else ():
        if _play_alike(domain, contrast):
            warn(
                f"{what} changed no observation or reward of {domain.env_id} in {_SEEDS} episodes "
                "of random actions. Check that the environment reads it, and that whatever is "
                "derived from it is set too."
            )


def _play_alike(domain: Any, levels: Levels) -> bool:
    """Whether the same seeds and actions give the same episodes on all of these levels."""
    lanes, levels = np.arange(len(levels)), levels.copy()

    def differ(*arrays: np.ndarray) -> bool:
        return any((rows != rows[:1]).any() for rows in arrays)

    with closing(domain.make_env(len(levels))) as env, suppress(SimulatorFailed):
        actions = mild_actions(env.action_space, _SEEDS * _MOST_STEPS)
        for seed, own in enumerate(np.split(actions, _SEEDS), 1):
            levels[:, -1] = seed
            if differ(*env.reset(lanes, levels).values()):
                return False
            for action in own:
                step = env.step(np.array([action] * len(lanes)))
                if differ(*step.observations.values(), *step[1:]):
                    return False
                if step.done[0]:
                    break
        return True
    return False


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


def _try_ends(domain: Any) -> None:
    """Each end of each range, and each choice."""
    uses, middle = domain.settings.uses, domain.example_level(1)
    only_draws = uses("generate") and not (uses("mutate") or uses("make_design_env"))
    for name, levels in zip(domain.names, domain.contrasts().values(), strict=False):
        for level in levels:
            if not (failure := _failure(domain, level)):
                continue
            value = domain.parameters_of(level)[name]
            place = f"--level_ranges: {domain.env_id} fails at {name} = "
            place += f"{value:g}" if isinstance(value, float) else repr(value)
            if not only_draws or _failure(domain, level + (middle - level) / 1000):
                raise UserError(f"{place}: {failure}")
            warn(f"{place}. Random draws all but never land there; edited levels would.")


def _failure(domain: Any, level: np.ndarray) -> SimulatorFailed | None:
    with closing(domain.make_env(1)) as env:
        try:
            _warn_of_unlisted_values(
                domain.env_id, env.observation_space, _play(env, _LANES[:1], level[None])
            )
        except SimulatorFailed as error:
            return error
    return None
