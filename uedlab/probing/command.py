"""A probe from start to end: random levels, the map, and the failures."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.arguments import comma_list
from uedlab.config.sections import from_keywords
from uedlab.envs.vector import Levels
from uedlab.models.compute import tuned_torch
from uedlab.models.network import generators_kept
from uedlab.native import for_many_episodes
from uedlab.probing import ProbeSettings, failures, maps
from uedlab.probing.page import Findings, claim_folder, headline, write_page
from uedlab.probing.subject import Outside, Subject
from uedlab.util.errors import notice
from uedlab.util.plugins import load_plugins
from uedlab.util.progress import ProgressLine

_EPISODES, _SLOW_EPISODES = 20_000, 500
_AT_ONCE, _SLOW_AT_ONCE = 10_000, 250
# Of a safe range, where the user gives none: this rate, or this share of the overall rate.
_TOLERANCE, _SHARE_TOLERATED = 0.01, 0.1
_MOST_STARTS = 1000


@dataclass(frozen=True)
class Probe:
    """What `probe` returns.

    Attributes:
        failure_rate: On random levels: its value, and the low and high end of a 95% interval.
            None if there is neither a success test nor `fail_below`.
        passed: False if that value is above `max_failure_rate`.
        importance: Each range or level metric's share of the scores' variance, the largest first.
        safe_ranges: Each one's lowest and highest value in a box where the policy seldom fails.
        failures: Confirmed and unlike each other, each with its `level`, how many of ten episodes
            `failed`, what shows that it `can_be_won`, and its `shrunk` form.
        page: The page's path.
    """

    failure_rate: tuple[float, float, float] | None
    passed: bool
    importance: dict[str, float]
    safe_ranges: dict[str, tuple[float, float]]
    failures: list[failures.Failure]
    page: Path


def probe(run: Any, env_name: str | None = None, **flags: Any) -> Probe:
    """Find out where a policy fails, as `uedlab probe` does.

    Args:
        run: A run's folder or name, a loaded `Policy`, a Stable-Baselines3 model, or a function
            from an observation to an action. The last two must have no memory.
        env_name: The id whose levels are played. A uedlab student's is by default its own.
        **flags: The command's other flags.

    Returns:
        The failure rate, the map's numbers and the failures. `out` gets the page and its files.

    Raises:
        UserError: Before any episode, for a range, a threshold or a folder that will not do.

    Examples:
        >>> import uedlab
        >>> def lean(observation):
        ...     return int(observation[2] > 0)
        >>> found = uedlab.probe(lean, "CartPole-v1", num_episodes=20, num_failures=0)
        >>> found.failure_rate[0]
        1.0
    """
    options = from_keywords(ProbeSettings, flags | {"env_name": env_name})
    load_plugins(comma_list(options.plugin))
    subject = Subject(run, options)
    folder = claim_folder(options.out)
    count = options.num_episodes or (
        _SLOW_EPISODES if subject.domain.is_slow_to_test else _EPISODES
    )
    worth = 0 if isinstance(subject.network, Outside) else count
    with (
        tuned_torch(1),
        generators_kept(subject.network.device),
        for_many_episodes("core", worth, subject.network),
        ProgressLine() as bar,
    ):
        found = _random_levels(subject, count, bar)
        _map(found, options)
        _find_failures(subject, found, bar)
        bar.show(0.9, "writing the page")
        page = write_page(folder, subject, found)
        bar.show(1, f"played {subject.episodes:,} episodes")
    notice(f"{headline(subject, found)}\nWrote {page}")
    rate, most = found.rate, options.max_failure_rate
    passed = rate is None or most is None or rate[0] <= most
    return Probe(rate, passed, found.importance, found.safe_ranges, found.shown, page)


def _random_levels(subject: Subject, count: int, bar: ProgressLine) -> Findings:
    size, parts = _SLOW_AT_ONCE if subject.domain.is_slow_to_test else _AT_ONCE, []
    for first in range(0, count, size):
        bar.show(0.5 * first / count, f"random levels: {first:,} of {count:,}")
        levels = subject.draw(min(size, count - first))
        parts.append((levels, *subject.play(levels), subject.domain.metrics(levels)))
    levels, returns, failed, metrics = zip(*parts, strict=True)
    columns = {}
    for name in metrics[0]:
        values = np.concatenate([one[name] for one in metrics]).astype(float)
        if np.isfinite(values).all() and np.ptp(values):
            columns[name.removeprefix("level_")] = values
    found = Findings(
        np.concatenate(levels), np.vstack(returns)[:, 0], np.vstack(failed)[:, 0], columns
    )
    found.rate = maps.rate_with_interval(found.failed) if subject.is_judged else None
    return found


def _map(found: Findings, options: ProbeSettings) -> None:
    found.importance = maps.ranked(found.columns, found.scores)
    if found.rate and found.columns and found.rate[0] < 1:
        tolerance = options.max_failure_rate
        if tolerance is None:
            tolerance = min(_TOLERANCE, _SHARE_TOLERATED * found.rate[0])
        found.safe_ranges, inside = maps.safe_box(found.columns, found.failed, tolerance)
        found.safe_failures = found.failed[inside]


def _find_failures(subject: Subject, found: Findings, bar: ProgressLine) -> None:
    options = subject.options
    if not options.num_failures:
        return
    bar.show(0.5, "confirming failures")
    suspects = failures.candidates(subject, found.levels, found.returns, found.failed)
    sure = failures.confirmed(subject, suspects)
    missing, can_search = options.num_failures - len(sure), subject.domain.has("mutate")
    # A simulator's budget is less than one round of the search.
    can_search &= len(found.levels) >= 2 * _MOST_STARTS and not options.levels
    if options.search and can_search and subject.is_judged and missing > 0:

        def show(share: float) -> None:
            bar.show(0.55 + 0.3 * share, "searching with the mutator")

        sure += failures.searched(subject, starts_of(found), len(found.levels), missing, show)
    bar.show(0.85, "looking into the failures")
    found.shown = failures.unlike(subject, sure, options.num_failures)
    failures.find_winners(subject, found.shown)
    failures.shrink(subject, found.shown)


def starts_of(found: Findings) -> Levels:
    """The hardest random levels that did not fail."""
    order = found.returns.argsort(kind="stable")
    return found.levels[order[found.failed[order] == 0][:_MOST_STARTS]]
