"""A few steps in a user's environment before training, to find its faults early."""

from collections import deque
from contextlib import closing, suppress
from typing import Any

import numpy as np

from uedlab.envs.gymnasium_ids.hidden_state import check_replays
from uedlab.envs.gymnasium_ids.playing import trial_steps
from uedlab.envs.vector import Levels
from uedlab.util.errors import SimulatorFailed, UserError, warn

_STEPS = 16
# How long a range gets to show that it changes something.
_SEEDS, _MOST_STEPS = 4, 500


def try_out(domain: Any) -> None:
    """Raise `UserError` if training would fail or go wrong, and warn of ranges with no effect.

    Args:
        domain: A `GymnasiumDomain`. Its simulators run where training would run them.
    """
    levels = np.stack([domain.example_level(1), domain.example_level(2)])
    if failure := _failure(domain, levels):
        raise UserError(f"cannot play {domain.env_id}: {failure}")
    _try_ends(domain)
    is_repeatable = False
    with suppress(SimulatorFailed):  # training reports a failure late in an episode, and saves
        is_repeatable = check_replays(domain.for_replay_check())
    for what, contrast in domain.contrasts().items() if is_repeatable else ():
        if len(contrast) > 1 and _play_alike(domain, contrast):
            warn(
                f"{what} changed no observation or reward of {domain.env_id} in {_SEEDS} episodes "
                "of random actions. Check that the environment reads it, and that whatever is "
                "derived from it is set too."
            )


def _play_alike(domain: Any, levels: Levels) -> bool:
    """Whether the same seeds and actions give the same episodes on all of these levels."""
    lanes, levels = np.arange(len(levels)), levels.copy()
    with closing(domain.make_env(len(levels))) as env, suppress(SimulatorFailed):
        for seed in range(1, _SEEDS + 1):
            levels[:, -1] = seed
            for step in trial_steps(domain, env, lanes, levels, _MOST_STEPS, seed):
                if any((rows != rows[:1]).any() for rows in step.values()):
                    return False
        return True
    return False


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
