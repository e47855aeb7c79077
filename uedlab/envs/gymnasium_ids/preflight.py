"""A few steps in a user's environment before training, to find its faults early."""

import math
import time
from collections import deque
from collections.abc import Hashable, Iterable
from contextlib import closing, suppress
from typing import Any

import numpy as np

from uedlab.envs.fidelity import require_same_play
from uedlab.envs.gymnasium_ids.playing import trial_actors, trial_steps
from uedlab.envs.gymnasium_ids.step_limit import layers_of
from uedlab.envs.vector import Levels, Observations
from uedlab.util.errors import SimulatorFailed, UserError, notice, warn
from uedlab.util.fingerprints import attributes, differences, names_read

_LEVELS, _MOST_STEPS, _MOST_SECONDS = 3, 300, 2
_BOTH = np.arange(2)
_ANYWAY = "To go on all the same, give --allow_hidden_state."
# What Gymnasium's normalising wrappers and their copies call their statistics.
_OF_OBSERVATIONS, _OF_REWARDS = ("obs_rms",), ("return_rms", "ret_rms")
_STEPS = 16
# How long a range gets to show that it changes something.
_SEEDS, _CONTRAST_STEPS = 4, 500
# Where Gymnasium notes a constructor's arguments, whether the env uses them or not.
_RECORDS = {"spec", "_cached_spec", "_ezpickle_args", "_ezpickle_kwargs"}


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
        plays = [
            _for_a_while(trial_steps(domain, env, _BOTH, level[None].repeat(2, 0), _MOST_STEPS))
            for level in levels
        ]
        has_luck = any(
            _differ(rows[0], rows[1]) for steps in plays for s in steps for rows in s.values()
        )
        again = list(trial_steps(domain, env, _BOTH, levels[[0, 0]], len(plays[0]) - 1))
    pairs = zip(plays[0], again, strict=False)
    if not has_luck and not any(_differ(one[k], other[k]) for one, other in pairs for k in one):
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


def _for_a_while(steps: Iterable[Observations]) -> list[Observations]:
    """A slow simulator gets fewer steps."""
    record, deadline = [], None
    for step in steps:
        record.append(step)
        deadline = deadline or time.monotonic() + _MOST_SECONDS
        if time.monotonic() > deadline:
            break
    return record


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    return not np.allclose(one, other, atol=1e-6)


def try_out(domain: Any) -> None:
    """Raise `UserError` if training would fail or go wrong, or if a range has no effect.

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
        if is_repeatable and domain.plays_env_as_it_is and not domain.allows_hidden_state:
            _require_plain_play(domain)
    if is_repeatable and not domain.options.allow_idle_ranges:
        for what, contrast in domain.contrasts().items():
            _require_effect(domain, what, contrast)


def _require_plain_play(domain: Any) -> None:
    with closing(domain.make_env(1)) as env:
        new_actor = trial_actors(domain, env)
    problems = []
    for _ in range(2):
        try:
            require_same_play(domain, domain.plain_player(), new_actor)
        except UserError as error:
            problems.append(str(error))
        else:
            return
    # Rare luck that no seed fixes may have escaped `check_replays`, but it does not strike twice.
    if problems[0] == problems[1]:
        raise UserError(problems[0])


def _require_effect(domain: Any, what: str, levels: Levels) -> None:
    """Random play may never reach a value's effect, so it is enough that the env reads it."""
    if len(np.unique(levels, axis=0)) < 2:
        return
    if not play_alike(domain, levels, _MOST_SECONDS):
        return
    changed = _changed_attributes(domain, levels)
    if any(changed.values()):
        notice(
            f"{what} is read by {domain.env_id}, but random play did not reach its effect. Make "
            "sure that no other setting switches it off."
        )
        return
    if not play_alike(domain, levels):
        return
    cause = "It changes no attribute that uedlab can see after a reset."
    if changed:
        cause = f"It sets the attribute {next(iter(changed))!r} where no step or reset reads it."
    raise UserError(
        f"{what} has no effect on {domain.env_id}: it changed no observation or reward in "
        f"{_SEEDS} episodes. {cause} Set it on `env.unwrapped`, with all that is derived from it, "
        "and do not overwrite it in `reset`. If its effect is real, give --allow_idle_ranges."
    )


def _changed_attributes(domain: Any, levels: Levels) -> dict[Hashable, bool]:
    """The attributes that differ between these levels, and whether the env's code reads each."""
    states = []
    with closing(domain.plain_player()) as player:
        # The first level is set twice, which shows what differs by itself.
        for level in [levels[0], *levels]:
            player.reset(level)
            env = player.holder()
            if env is None:
                return {}
            states.append(attributes(env))
        read = names_read(env)
    first, again, *others = states
    paths: list[Any] = [path for other in others for path in differences(first, again, other)]
    changed: dict[Hashable, bool] = {}
    for layer, name, *_ in paths:
        # A level may even change the number of wrappers.
        is_read = layer >= len(read) or name in read[layer]
        if name not in _RECORDS:
            changed[name] = changed.get(name, False) or is_read
    return changed


def play_alike(domain: Any, levels: Levels, seconds: float = math.inf) -> bool:
    """Whether the same seeds and actions give the same episodes on these levels, for so long."""
    lanes = np.arange(len(levels))
    levels = levels.copy()
    deadline = time.monotonic() + seconds
    with closing(domain.make_env(len(levels))) as env, suppress(SimulatorFailed):
        for seed in range(1, _SEEDS + 1):
            levels[:, -1] = seed
            for step in trial_steps(domain, env, lanes, levels, _CONTRAST_STEPS, seed):
                if any((rows != rows[:1]).any() for rows in step.values()):
                    return False
                if time.monotonic() > deadline:
                    return True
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
