"""A few steps in a user's environment before training, to find its faults early."""

import time
from collections import deque
from contextlib import closing, suppress
from typing import Any

import numpy as np

from uedlab.envs.adapters.gymnasium_ids.playing import trial_actors, trial_steps
from uedlab.envs.adapters.gymnasium_ids.range_checks import require_effects, require_own_levels
from uedlab.envs.adapters.gymnasium_ids.step_limit import layers_of
from uedlab.envs.fidelity import require_same_play
from uedlab.envs.vector import Levels, Observations
from uedlab.util.errors import SimulatorFailed, UserError, notice, warn

# Trials are counted in steps and never in seconds, so that every machine finds the same faults.
_LEVELS = 3
# One level is played at length, since a fault may show only late. The others only come between.
_LONG_STEPS = 200
_SHORT_STEPS = 16
_PLAIN_STEPS = 48
# If the first few steps take this long, the user is told what the wait is for.
_SECONDS_OF_A_SLOW_START = 0.5
_BOTH = np.arange(2)
_ANYWAY = "To go on all the same, give --allow_hidden_state."
# What Gymnasium's normalising wrappers and their copies call their statistics.
_OF_OBSERVATIONS, _OF_REWARDS = ("obs_rms",), ("return_rms", "ret_rms")
_STEPS = 16


def normaliser_problem(env: Any, rewards_too: bool = True) -> str | None:
    """Why a wrapper that keeps running statistics cannot be used, if `env` has one."""
    for layer in layers_of(env):
        name, own = type(layer).__name__, getattr(layer, "__dict__", {})
        if not getattr(layer, "update_running_mean", True):
            continue
        if any(one in own for one in _OF_OBSERVATIONS):
            return (
                f"{name} keeps statistics that each lane, test and resumed run would begin afresh, "
                "so the student would be tested on other numbers than it learned from. Remove it "
                "for --normalize_observations, or give it fixed statistics and set its "
                "`update_running_mean` to False."
            )
        if rewards_too and any(one in own for one in _OF_REWARDS):
            return (
                f"{name} changes the rewards' scale as it goes, so no two returns could be "
                "compared. Remove it, and give --normalize_returns true."
            )
    return None


def check_replays(domain: Any) -> bool:
    """Refuse an environment in which training or its tests would go wrong.

    Args:
        domain: A `GymnasiumDomain`.

    Returns:
        Whether a level and the actions fix an episode.
    """
    name, is_allowed = domain.env_id, domain.allows_hidden_state
    levels = domain.generate(_LEVELS, np.random.default_rng(0))
    with closing(domain.make_env(2)) as env:
        # Two simulators with the same past tell luck from what earlier episodes left behind.
        plays: list[list[Observations]] = []
        for level in levels:
            limit = _SHORT_STEPS if plays else _LONG_STEPS
            plays.append(list(trial_steps(domain, env, _BOTH, level[None].repeat(2, 0), limit)))
        has_luck = any(
            _differ(rows[0], rows[1]) for steps in plays for s in steps for rows in s.values()
        )
        again = list(trial_steps(domain, env, _BOTH[:1], levels[:1], _LONG_STEPS))
    pairs = zip(plays[0], again, strict=False)
    has_past = any(
        _differ(first[name][0], later[name][0]) for first, later in pairs for name in first
    )
    if not (has_luck or has_past):
        return True
    if is_allowed:
        return False
    if not has_luck:
        raise UserError(
            f"{name} carries state from one episode to the next: a level played differently after "
            f"other levels. Look for it in {domain.suspects}. Each reset must start from fixed "
            "values: write `mass = 2.0 * scale`, not `mass *= scale`, and keep no running "
            f"statistics or counts. {_ANYWAY}"
        )
    problem = f"{name} played two different episodes from the same seed and actions"
    advice = "Draw only from `self.np_random`, or from generators that `reset` seeds."
    if domain.settings.uses("reload") and domain.is_only_a_seed:
        raise UserError(
            f"{problem}, so --method {domain.settings['method']} has no level to replay. {advice} "
            f"Or use --method dr. {_ANYWAY}"
        )
    warn(f"{problem}, so runs and tests will not repeat exactly. {advice}")
    return False


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    return not np.allclose(one, other, atol=1e-6)


def try_out(domain: Any) -> None:
    """Raise `UserError` if training would fail or go wrong, or if a range has no effect.

    Args:
        domain: A `GymnasiumDomain`. Its simulators run where training would run them.
    """
    levels = np.stack([domain.example_level(1), domain.example_level(2)])
    start = time.monotonic()
    failure = _failure(domain, levels)
    if failure:
        raise UserError(f"cannot play {domain.env_id}: {failure}")
    if time.monotonic() - start > _SECONDS_OF_A_SLOW_START:
        notice(f"Checking {domain.env_id} with about a thousand steps of random play.")
    _try_ends(domain)
    is_repeatable = False
    with suppress(SimulatorFailed):  # training reports a failure late in an episode, and saves
        is_repeatable = check_replays(domain.for_replay_check())
        if is_repeatable and not domain.allows_hidden_state:
            require_own_levels(domain.for_replay_check())
            if domain.plays_env_as_it_is:
                _require_plain_play(domain)
    if is_repeatable:
        require_effects(domain)


def _require_plain_play(domain: Any) -> None:
    with closing(domain.make_env(1)) as env:
        new_actor = trial_actors(domain, env)
    problems = []
    for _ in range(2):
        try:
            require_same_play(domain, domain.plain_player(), new_actor, steps=_PLAIN_STEPS)
        except UserError as error:
            problems.append(str(error))
        else:
            return
    # Rare luck that no seed fixes may have escaped `check_replays`, but it does not strike twice.
    if problems[0] == problems[1]:
        raise UserError(problems[0])


def _try_ends(domain: Any) -> None:
    """Each end of each range, and each choice."""
    uses, middle = domain.settings.uses, domain.example_level(1)
    only_draws = uses("generate") and not (uses("mutate") or uses("make_design_env"))
    for name, levels in zip(domain.names, domain.contrasts().values(), strict=False):
        for level in levels:
            if not (failure := _failure(domain, level[None])):
                continue
            value = domain.parameters_of(level)[name]
            place = f"--level_ranges: {domain.env_id} fails at {name} = "
            place += f"{value:g}" if isinstance(value, float) else repr(value)
            if not only_draws or _failure(domain, (level + (middle - level) / 1000)[None]):
                raise UserError(f"{place}: {failure}")
            warn(f"{place}. Random draws all but never land there; edited levels would.")


def _failure(domain: Any, levels: Levels) -> SimulatorFailed | None:
    with closing(domain.make_env(len(levels))) as env:
        try:
            deque(trial_steps(domain, env, np.arange(len(levels)), levels, _STEPS), 0)
        except SimulatorFailed as error:
            return error
    return None
