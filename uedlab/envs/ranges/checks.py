"""Before training: does each range change the episodes, and only those of its own lane?"""

from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from uedlab.envs.random_play import random_actions, trial_steps
from uedlab.envs.vector import Levels, Observations, VectorEnv
from uedlab.util.attribute_reads import AttributeReads
from uedlab.util.errors import SimulatorFailed, UserError, warn
from uedlab.util.fingerprints import attributes, differences, varying_names

# How long a range gets to show that it changes something, before a refusal.
_SEEDS = 4
_CONTRAST_STEPS = 500
# How long it gets before the env's code is asked. Nearly every range shows within a few steps.
_FIRST_LOOK_STEPS = 200
_SHARING_STEPS = 8
# Luck that no seed fixes can mimic a fault, but at most one time in four.
_REPEATS = 10
# One setting may switch another on, so attributes are also watched over this many random levels.
_RANDOM_LEVELS = 8
# Where Gymnasium notes a constructor's arguments, whether the env uses them or not.
_RECORDS = {"spec", "_cached_spec", "_ezpickle_args", "_ezpickle_kwargs"}
_FIRST_LANE = np.array([0])
_SECOND_LANE = np.array([1])
# `are_alike(seeds, steps)` says whether some levels play alike in so many episodes so long.
AreAlike = Callable[[int, int], bool]


def require_effects(domain: Any) -> None:
    """Refuse a range that has no effect.

    Args:
        domain: A `GymnasiumDomain`, or a `VectorDomain` that `takes_seeds`. A level and the actions
            must fix its episodes.
    """
    for what, levels in _contrasts_of(domain).items():
        _require_effect(domain, what, levels, partial(play_alike, domain, levels))


def require_own_levels(domain: Any) -> None:
    """One lane's episode must not depend on the level that another lane starts after it.

    Args:
        domain: As for `require_effects`.
    """
    if not _contrasts_of(domain):
        return
    level = domain.example_level(1)
    others = domain.generate(2, np.random.default_rng(0))
    # A random level may happen to have the same choice, so one has another value in every range.
    for column, ends in zip(range(len(domain.names)), domain.contrasts().values(), strict=False):
        values = ends[:, column]
        others[0, column] = values[abs(values - level[column]).argmax()]

    with closing(domain.make_env_in_one_process()) as env, suppress(SimulatorFailed):
        play = partial(_first_lane_beside, domain, env, level)
        alone = play(level)

        def differs_beside(other: np.ndarray) -> bool:
            return not _are_equal(alone, play(other))

        for other in others:
            if _is_certain(partial(differs_beside, other), partial(play, level), alone):
                raise _shared(domain)


def check_unseeded_ranges(domain: Any) -> None:
    """Make both these checks of a `VectorDomain` whose lanes have one seed between them.

    Args:
        domain: The domain. Its lanes cannot be compared, so one lane is compared over new envs.
    """
    for what, levels in _contrasts_of(domain).items():
        play = partial(_first_lane_of_new_env, domain)
        low = levels[0]
        high = levels[-1]
        with suppress(SimulatorFailed):  # training reports a failure, and saves
            usual = play(low)
            if not _are_equal(usual, play(low)):
                warn(f"{what} cannot be checked, since no seed fixes {domain.env_id}'s episodes.")
                continue
            if not domain.allows_hidden_state:
                _require_fixed_lanes(domain, low, high, usual)
            _require_effect(domain, what, levels, partial(_new_envs_play_alike, domain, levels))


def play_alike(
    domain: Any, levels: Levels, seeds: int = _SEEDS, steps: int = _CONTRAST_STEPS
) -> bool:
    """Whether the same seeds and actions give the same episodes on these levels.

    Args:
        domain: The domain.
        levels: (n, ...) levels.
        seeds: How many episodes each one gets.
        steps: The most steps in each episode.

    Returns:
        True if no observation, reward or ending differed.
    """
    lanes = np.arange(len(levels))
    levels = levels.copy()
    with closing(domain.make_env(len(levels))) as env, suppress(SimulatorFailed):
        for seed in range(1, seeds + 1):
            levels[:, -1] = seed
            for step in trial_steps(domain, env, lanes, levels, steps, seed):
                if any((rows != rows[:1]).any() for rows in step.values()):
                    return False
        return True
    return False


def _contrasts_of(domain: Any) -> dict[str, Levels]:
    contrasts = domain.contrasts().items()
    return {what: levels for what, levels in contrasts if len(np.unique(levels, axis=0)) > 1}


def _first_lane_beside(
    domain: Any, env: VectorEnv, level: np.ndarray, other: np.ndarray
) -> list[Observations]:
    steps = trial_steps(domain, env, _FIRST_LANE, level[None], _SHARING_STEPS)
    first = next(steps)
    env.reset(_SECOND_LANE, other[None])
    return [first, *steps]


def _shared(domain: Any) -> UserError:
    return UserError(
        f"the lanes of {domain.env_id} share their levels: setting one lane's level changed "
        f"another lane's episode. Look for it in {domain.suspects}. {domain.how_to_set_one_lane}"
    )


def _require_fixed_lanes(
    domain: Any, low: np.ndarray, high: np.ndarray, usual: list[Observations]
) -> None:
    """`usual` is the first lane's episode on `low`. Setting a level again must not change it."""
    play = partial(_first_lane_of_new_env, domain)

    def compounds() -> bool:
        return not _are_equal(usual, play(low, then=(_FIRST_LANE, low)))

    def is_shared() -> bool:
        # The lanes share a generator, so a mere change in the first would prove nothing.
        beside = play(low, then=(_SECOND_LANE, high))
        return not _are_equal(beside, usual) and _are_equal(beside, play(high))

    if _is_certain(compounds, partial(play, low), usual):
        raise UserError(
            f"`apply` of {domain.env_id} builds on a lane's last level. Start from "
            "fixed values: write `mass = 2.0 * scale`, not `mass *= scale`."
        )
    if _is_certain(is_shared, partial(play, low), usual):
        raise _shared(domain)


def _is_certain(
    shows_fault: Callable[[], bool],
    control: Callable[[], list[Observations]],
    usual: list[Observations],
) -> bool:
    """Whether a fault shows every time, while a control keeps playing the `usual` episode."""
    return all(shows_fault() and _are_equal(usual, control()) for _ in range(_REPEATS))


def _first_lane_of_new_env(
    domain: Any,
    level: np.ndarray,
    seed: int = 1,
    steps: int = _FIRST_LOOK_STEPS,
    then: tuple[np.ndarray, np.ndarray] | None = None,
) -> list[Observations]:
    """Both lanes are given `level`, and `then` gives some lanes one more before the reset."""
    with closing(domain.plain_player()) as player:
        level = np.append(level[:-1], seed)
        moment = player.reset_after(level, then)
        rng = np.random.default_rng(seed)
        record = []
        while moment is not None:
            parts = {name: np.array(part) for name, part in moment.observations.items()}
            record.append(parts | {"/reward": np.array(moment.reward)})
            if moment.terminated or moment.truncated or len(record) > steps:
                return record
            moment = player.step(random_actions(domain.conversion.action_space, 1, rng)[0])
    raise SimulatorFailed(f"{domain.env_id} failed in a trial.")


def _new_envs_play_alike(domain: Any, levels: Levels, seeds: int, steps: int) -> bool:
    for seed in range(1, seeds + 1):
        first = _first_lane_of_new_env(domain, levels[0], seed, steps)
        for level in levels[1:]:
            if not _are_equal(first, _first_lane_of_new_env(domain, level, seed, steps)):
                return False
    return True


def _are_equal(first: list[Observations], second: list[Observations]) -> bool:
    return len(first) == len(second) and all(
        np.array_equal(step[name], other[name])
        for step, other in zip(first, second, strict=True)
        for name in step
    )


def _require_effect(domain: Any, what: str, levels: Levels, are_alike: AreAlike) -> None:
    """Random play may never reach a value's effect, so it is enough that the env may read it."""
    if domain.options.allow_idle_ranges or not are_alike(1, _FIRST_LOOK_STEPS):
        return
    misspelling = domain.arguments.misspelling(what.removeprefix("--level_ranges: "))
    why_idle = misspelling or _why_idle(domain, levels)
    if not are_alike(_SEEDS, _CONTRAST_STEPS if why_idle else _FIRST_LOOK_STEPS):
        return
    if why_idle is None:
        warn(
            f"{what} changed no random episode of {domain.env_id}. Its code may read the value, so "
            "uedlab cannot tell whether a better policy would meet an effect."
        )
        return
    advice = (
        "Set it on `env.unwrapped`, with all that is derived from it or switches it on, and do not "
        "overwrite it in `reset`."
    )
    raise UserError(
        f"{what} has no effect on {domain.env_id}: it changed no observation or reward in "
        f"{_SEEDS} episodes. {misspelling or f'{why_idle} {advice}'} If its effect is real, give "
        "--allow_idle_ranges."
    )


def _why_idle(domain: Any, levels: Levels) -> str | None:
    """A sentence on why these levels cannot differ in play, or None if they may."""
    unseen = "It changes no attribute that uedlab can see after a reset."
    others = [*domain.generate(_RANDOM_LEVELS, np.random.default_rng(0))]
    others += [level for ends in domain.contrasts().values() for level in ends]
    with closing(domain.plain_player()) as player:
        states = []
        # The first level is set twice, which shows what differs by itself. It also comes last,
        # so that the code is read in an env that could be made.
        for level in [levels[0], *levels, *others, levels[0]]:
            player.reset(level)
            env = player.holder()
            states.append({} if env is None else attributes(env))
        if env is None:
            return unseen
        first, again, *later = states
        reads = AttributeReads(env, varying_names(first, again, *filter(None, later)))

    paths = [
        path for state in later[: len(levels) - 1] for path in differences(first, again, state)
    ]
    changed: list[Any] = [path[:2] for path in paths if path[1] not in _RECORDS]
    if any(reads.is_read(place, name) for place, name in changed):
        return None
    return reads.why_unread(*changed[0]) if changed else unseen
