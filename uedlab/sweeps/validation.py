"""A search's validation levels must be the same for all trials, and no part of the tests."""

from collections.abc import Mapping, Sequence
from typing import Any

from uedlab.envs.adapters.gymnasium_ids.registration import registered_id
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.envs.registry import manifest_for
from uedlab.envs.vector import Levels
from uedlab.evaluation.conditions import conditions_of, differences, followed_settings
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.trials import Trial, id_trials, settings_for, trials_for
from uedlab.util.dotted import spread
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

_MOST_LEVELS_COMPARED = 10_000


def require_one_task(
    flag: str, variants: Sequence[Settings], options: EvalSettings, block: str
) -> None:
    """Refuse to tune a flag that changes what is played, since the easiest task would win.

    Args:
        flag: The tuned flag.
        variants: A run's settings under several of its values.
        options: How those runs are evaluated.
        block: The block of the sweep file that gives `options`.
    """
    tasks = []
    for settings in variants:
        trials = trials_for(options, settings)
        if options.cvar:
            fixed = manifest_for(settings["env_name"]).worst_case
            env_id = fixed.env_id if fixed else settings["env_name"]
            trials += id_trials([env_id], settings_for(env_id, settings, options))
        tasks.append({"task": [conditions_of(trial) for trial in trials]})
    if differences(tasks):
        raise UserError(
            f"`search` tunes {flag}, which changes the task that `{block}` plays, so the easiest "
            f"would score best. Give `{block}` levels that do not follow {flag}, or move it to "
            "`grid`."
        )


def require_apart(settings: Settings, validation: EvalSettings, tests: EvalSettings) -> None:
    """Refuse validation levels that a test has too, under whatever name."""
    if validation.cvar:
        raise _on_a_test("the worst-case set")
    [training] = id_trials([settings["env_name"]], settings)
    test_trials = trials_for(tests, settings)
    for trial in trials_for(validation, settings):
        levels = _levels(trial, validation)
        for test in test_trials:
            if _is_same_task(trial, training):
                # Nothing is held out of training's generator, and another seed gives other levels.
                is_shared = _is_same_task(test, training) and validation.seed == tests.seed
            else:
                is_shared = (
                    _is_same_task(trial, test)
                    or not _keys(trial, levels).isdisjoint(_keys(test, _levels(test, tests)))
                    or _enters_held_out_ranges(trial, levels, test, training)
                )
            if is_shared:
                raise _on_a_test(test.name)


def _on_a_test(name: str) -> UserError:
    return UserError(
        f"`validation` would tune on {name}, as `eval` tests it. Give other levels or ranges."
    )


def _is_same_task(trial: Trial, other: Trial) -> bool:
    """Whether both draw from one id's generator, under the same settings."""
    if trial.level is not None or other.level is not None:
        return False
    first, second = (
        (registered_id(domain.env_id), followed_settings(domain.env_id, domain.settings))
        for domain in (trial.domain, other.domain)
    )
    return first == second


def _levels(trial: Trial, options: EvalSettings) -> Levels:
    if trial.level is None:
        return trial.levels(min(options.num_episodes, _MOST_LEVELS_COMPARED), options.seed)
    return trial.level[None] if trial.several is None else trial.several


def _keys(trial: Trial, levels: Levels) -> set[tuple[str, bytes]]:
    name = manifest_for(trial.domain.env_id).name
    return {(name, trial.domain.key(level)) for level in levels}


def _enters_held_out_ranges(trial: Trial, levels: Levels, test: Trial, training: Trial) -> bool:
    """Whether one of a trial's levels has values that the test draws and training never does."""
    domain = trial.domain
    is_one_env = domain.env_id == test.domain.env_id == training.domain.env_id
    if not (is_one_env and isinstance(domain, RangeDomain) and test.level is None):
        return False
    for level in levels:
        drawn = domain.parameters_of(level) if domain.names else {}
        values = domain.options.keywords | drawn
        if _can_draw(test.domain, values) and not _can_draw(training.domain, values):
            return True
    return False


def _can_draw(domain: Any, values: Mapping[str, Any]) -> bool:
    options = domain.options
    ranges = options.ranges
    names = [*values, *options.keywords, *ranges]
    fixed = spread(options.keywords, names)
    values = spread(values, names)
    if values.keys() != fixed.keys() | ranges.keys():
        return False
    are_inside = all(allowed.holds(values[name]) for name, allowed in ranges.items())
    return are_inside and all(values[name] == value for name, value in fixed.items())
