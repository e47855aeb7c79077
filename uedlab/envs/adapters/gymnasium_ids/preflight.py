"""What is checked of a Gymnasium env before training, beyond what every adapter checks."""

import time
from functools import partial
from typing import Any

import numpy as np

from uedlab.envs.adapters.gymnasium_ids.step_limit import layers_of
from uedlab.envs.random_play import failure_on, trial_length
from uedlab.envs.ranges.checks import require_effects, require_own_levels
from uedlab.envs.start_checks import Adapted, check_play, require_playable
from uedlab.util.errors import UserError, notice, warn

# A level that fails within this many steps is refused.
_STEPS = 16
# The user's own code plays only this many, since its steps may be slow.
_PLAIN_STEPS = 48
# If the first few steps take this long, the user is told what the wait is for.
_SECONDS_OF_A_SLOW_START = 0.5
# What Gymnasium's normalising wrappers and their copies call their statistics.
_OF_OBSERVATIONS = ("obs_rms",)
_OF_REWARDS = ("return_rms", "ret_rms")


def normaliser_problem(env: Any, rewards_too: bool = True) -> str | None:
    """Why a wrapper that keeps running statistics cannot be used, if `env` has one."""
    for layer in layers_of(env):
        name = type(layer).__name__
        own = getattr(layer, "__dict__", {})
        if not getattr(layer, "update_running_mean", True):
            continue
        if any(name in own for name in _OF_OBSERVATIONS):
            return (
                f"{name} keeps statistics that each lane, test and resumed run would begin afresh, "
                "so the student would be tested on other numbers than it learned from. Remove it "
                "for --normalize_observations, or give it fixed statistics and set its "
                "`update_running_mean` to False."
            )
        if rewards_too and any(name in own for name in _OF_REWARDS):
            return (
                f"{name} changes the rewards' scale as it goes, so no two returns could be "
                "compared. Remove it, and give --normalize_returns true."
            )
    return None


def try_out(domain: Any) -> None:
    """Raise `UserError` if training would fail or go wrong, or if a range has no effect.

    Args:
        domain: A `GymnasiumDomain`. Its simulators run where training would run them.
    """
    levels = np.stack([domain.example_level(1), domain.example_level(2)])
    start = time.monotonic()
    require_playable(domain, levels, _STEPS)
    if time.monotonic() - start > _SECONDS_OF_A_SLOW_START:
        notice(f"Checking {domain.env_id} with up to a thousand steps of random play.")
    _try_ends(domain)
    adapted = Adapted(
        plain_player=domain.plain_player if domain.plays_env_as_it_is else None,
        plain_steps=trial_length(domain, _PLAIN_STEPS),
        suspects=domain.suspects,
        way_out="To go on all the same, give --allow_hidden_state.",
        allows_hidden_state=domain.allows_hidden_state,
        is_only_a_seed=domain.is_only_a_seed,
        may_crash=True,
        require_own_levels=partial(require_own_levels, domain.for_trials()),
    )
    if check_play(domain, adapted):
        require_effects(domain)


def _try_ends(domain: Any) -> None:
    """Each end of each range, and each choice."""
    uses = domain.settings.uses
    middle = domain.example_level(1)
    only_draws = uses("generate") and not (uses("mutate") or uses("make_design_env"))
    for name, levels in zip(domain.names, domain.contrasts().values(), strict=False):
        for level in levels:
            failure = failure_on(domain, level[None], _STEPS)
            if not failure:
                continue
            value = domain.parameters_of(level)[name]
            place = f"--level_ranges: {domain.env_id} fails at {name} = "
            place += f"{value:g}" if isinstance(value, float) else repr(value)
            just_inside = level + (middle - level) / 1000
            if not only_draws or failure_on(domain, just_inside[None], _STEPS):
                raise UserError(f"{place}: {failure}")
            warn(f"{place}. Random draws all but never land there; edited levels would.")
