"""A probe from start to end: random levels, the map, and the failures."""

import math
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uedlab.arguments import comma_list
from uedlab.envs.vector import Levels
from uedlab.models.compute import tuned_torch
from uedlab.models.network import Network, generators_kept
from uedlab.native import for_many_episodes
from uedlab.probing import ProbeSettings, failures, maps, winning
from uedlab.probing.clock import Clock, OutOfTime
from uedlab.probing.findings import Findings
from uedlab.probing.page import headline, output_folder, write_page
from uedlab.probing.subject import Subject
from uedlab.probing.survey import survey
from uedlab.reports.output import OutputFolder
from uedlab.reports.wording import counted
from uedlab.util.errors import Interrupted, Unfinished, notice
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import from_keywords

_EPISODES = 20_000
_SLOW_EPISODES = 500
_MOST_STARTS = 1000
# What a budget keeps from play for the map, and then for the rest of the page. Neither takes more
# than this share of it.
_SECONDS_FOR_THE_MAP = 2.0
_SECONDS_FOR_THE_PAGE = 1.0
_MOST_RESERVED = 0.2
_LEAST_SECONDS_TO_COMPILE = 30


@dataclass(frozen=True)
class Probe:
    """What `probe` returns.

    Attributes:
        failure_rate: On random levels: its value, and the low and high end of a 95% interval.
            None if there is neither a success test nor `fail_below`.
        passed: False if that value is above `max_failure_rate`.
        importance: Each range or level metric's share of the scores' variance, the largest first.
        safe_ranges: Each one's lowest and highest value in a box where the policy seldom fails.
            Empty if the episodes show no such box.
        failures: Unlike each other, each with its `level`, how many of its `episodes` `failed`,
            what shows that it `can_be_won` or else the `doubt`, any `path` that the scout found,
            and its `shrunk` form.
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
        **flags: The command's other flags. With `max_core_minutes`, it ends within that time.

    Returns:
        The failure rate, the map's numbers and the failures. `out` gets the page and its files.

    Raises:
        UserError: Before any episode, for a range, a threshold or a folder that will not do.
        Unfinished: If no episode ended within `max_core_minutes`.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once the page is written.

    Examples:
        >>> import uedlab
        >>> def lean(observation):
        ...     return int(observation[2] > 0)
        >>> found = uedlab.probe(lean, "CartPole-v1", num_episodes=20, num_failures=0)
        >>> found.failure_rate[0]
        1.0
    """
    return probe_since(Clock(), run, flags | {"env_name": env_name})


def probe_since(clock: Clock, run: Any, flags: dict[str, Any]) -> Probe:
    """`probe`, with a clock that is already running."""
    options = from_keywords(ProbeSettings, flags)
    if options.max_core_minutes:
        clock.budget = 60 * options.max_core_minutes
    clock.reserve = min(clock.reserve + _SECONDS_FOR_THE_PAGE, _MOST_RESERVED * clock.budget)
    load_plugins(comma_list(options.plugin))
    folder = output_folder(options)
    with clock.showing():
        clock.show(0, "checking the policy and the environment")
        try:
            subject = Subject(run, options, clock)
        except OutOfTime:
            raise _nothing_played(clock) from None
        found = _investigate(subject, folder)
    notice(f"{headline(subject, found)}\nWrote {folder.page}")
    if clock.stop.signal:
        raise Interrupted(clock.stop.signal)
    most = options.max_failure_rate
    passed = found.rate is None or most is None or found.rate[0] <= most
    return Probe(found.rate, passed, found.importance, found.safe_ranges, found.shown, folder.page)


def _investigate(subject: Subject, folder: OutputFolder) -> Findings:
    """Play, and write the page. From here on, a signal ends only the play."""
    clock = subject.clock
    options = subject.options
    count = options.num_episodes or (
        _SLOW_EPISODES if subject.domain.is_slow_to_test else _EPISODES
    )
    # Compiling the network takes seconds that no clock can cut short.
    is_compiled = clock.left >= _LEAST_SECONDS_TO_COMPILE
    policy = subject.policy
    device = torch.device("cpu")
    backend: AbstractContextManager[Any] = nullcontext()
    if isinstance(policy, Network):
        device = policy.device
        backend = for_many_episodes("core", count if is_compiled else 0, policy)
    with (
        tuned_torch(options.num_threads),
        generators_kept(device),
        backend,
        clock.stop,
    ):
        with clock.reserving(min(_SECONDS_FOR_THE_MAP, _MOST_RESERVED * clock.budget)):
            found = survey(subject, count)
        if found is None:
            raise _nothing_played(clock)
        _map(subject, found)
        if options.num_failures:
            _find_failures(subject, found)
        clock.show(0.9, "writing the page")
        write_page(folder, subject, found)
        clock.show(1, f"played {counted(subject.episodes, 'episode')} in all")
    return found


def _nothing_played(clock: Clock) -> BaseException:
    if clock.stop.signal:
        notice("No episode had ended, so no page was written.")
        return Interrupted(clock.stop.signal)
    return Unfinished(
        f"no episode ended within --max_core_minutes {clock.budget / 60:g}, so no page was written."
    )


def _map(subject: Subject, found: Findings) -> None:
    options = subject.options
    found.rate = maps.rate_with_interval(found.failed) if subject.is_judged else None
    found.importance = maps.ranked(found.columns, found.scores)
    if not found.columns:
        return
    # A few given levels say nothing of the ranges between them.
    if found.rate and not options.levels:
        found.box = maps.best_box(found.columns, found.failed, options.max_failure_rate)
    ordered = {name: found.columns[name] for name in found.importance}
    on_logs = maps.log_scaled(subject.domain)
    found.picture = maps.picture(ordered, found.scores, found.measure, found.maps_failures, on_logs)


def _find_failures(subject: Subject, found: Findings) -> None:
    """Fill in `shown`, as far as the time allows."""
    clock = subject.clock
    wanted = subject.options.num_failures
    clock.show(0.5, "confirming failures")
    suspects = failures.candidates(subject, found.levels, found.returns, found.failed)
    count = len(suspects)
    if clock.budget < math.inf:
        count = max(subject.episodes_in(clock.left / 2) // failures.EPISODES, 1)
    try:
        sure = failures.confirmed(
            subject, np.array([suspect.level for suspect in suspects[:count]])
        )
    except OutOfTime:
        # Where nothing decides what a failure is, the lowest returns come first.
        among = suspects if subject.is_judged else suspects[:wanted]
        found.shown = failures.unlike(subject, among, wanted)
        return
    if len(sure) < wanted and _can_search(subject, found):

        def show(share: float) -> None:
            clock.show(0.55 + 0.3 * share, "searching with the mutator")

        with clock.reserving(clock.left / 2 if clock.budget < math.inf else 0):
            missing = wanted - len(sure)
            sure += failures.searched(subject, starts_of(found), len(found.levels), missing, show)
    clock.show(0.85, "looking into the failures")
    found.shown = failures.unlike(subject, sure, wanted)
    with suppress(OutOfTime):
        winning.ask_solver_and_students(subject, found.shown)
        failures.shrink(subject, found.shown)
        # The scout would use any time that it was given, so half is kept for the GIFs.
        with clock.reserving(clock.left / 2 if clock.budget < math.inf else 0):
            winning.ask_scout(subject, found.shown)


def _can_search(subject: Subject, found: Findings) -> bool:
    options = subject.options
    # A simulator's budget is less than one round of the search.
    has_starts = len(found.levels) >= 2 * _MOST_STARTS and not found.failed.all()
    is_wanted = options.search and subject.is_judged and not options.levels
    return is_wanted and has_starts and subject.domain.has("mutate")


def starts_of(found: Findings) -> Levels:
    """The hardest random levels that did not fail."""
    order = found.returns.argsort(kind="stable")
    return found.levels[order[found.failed[order] == 0][:_MOST_STARTS]]
