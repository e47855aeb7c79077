"""What a test's name stood for when it was played, so that like is compared with like."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.registry import manifest_for
from uedlab.evaluation.trials import Trial, digest
from uedlab.util.credentials import masked
from uedlab.util.sections import Settings

# By the words that a message uses for each.
Conditions = dict[str, Any]
LEVELS = "their levels"
# Of the worst case: `solved_rate` or `return`.
MEASURE = "their measure"
_SAMPLED_LEVELS = 8
_MOST_LISTED = 6


def followed_settings(env_id: str, settings: Settings) -> Conditions:
    """A run's settings that a test on this id follows, but for those of the student itself."""
    section = manifest_for(env_id).settings
    if section is None:
        return {}
    is_plain = issubclass(section, RangeSettings) and settings.get("env_name") != env_id
    options = section() if is_plain else settings.of(section)
    values = masked(options.model_dump(mode="json"))
    if isinstance(options, RangeSettings):  # the ranges, however they were spelled
        values["level_ranges"] = str(options.ranges)
    others = {*section.training_only, *section.shapes_student, *section.only_through_levels}
    return {f"--{name}": value for name, value in values.items() if name not in others}


def conditions_of(trial: Trial) -> Conditions:
    """Its levels and its rules. Neither depends on the seed or the number of episodes."""
    domain = trial.domain
    found = followed_settings(domain.env_id, domain.settings)
    if trial.level is None:
        return found | {LEVELS: digest(trial.levels(_SAMPLED_LEVELS, seed=0))}
    rules = manifest_for(domain.env_id).name if domain.has("rules_for") else domain.env_id
    return found | {LEVELS: trial.key, "their environment": rules}


def differences(each: Iterable[Mapping[str, Any]]) -> list[str]:
    """The names with more than one value. A mapping that lacks a name does not count."""
    values: dict[str, set[str]] = {}
    for own in each:
        for name, value in own.items():
            values.setdefault(name, set()).add(repr(value))
    return sorted(name for name, seen in values.items() if len(seen) > 1)


def unlike_tests(by_name: Mapping[str, Iterable[Conditions]]) -> list[str]:
    """Warnings about the tests that were not the same for every run."""
    by_cause: dict[str, list[str]] = {}
    for name, each in by_name.items():
        causes = differences(each)
        if causes:
            by_cause.setdefault(listed(causes), []).append(name)
    return [
        f"The scores on {listed(names)} are not comparable: the runs' tests differ in {cause}."
        for cause, names in by_cause.items()
    ]


def listed(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
