"""One episode on each random level, played so that it can stop at any time without bias.

The episodes that have ended at some moment are mostly the short ones, and short ones are often the
failures. So levels are played in batches, and a batch counts only once all of it has ended. Batches
are sized by the pace so far, so that little is lost with the one under way.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

import numpy as np

from uedlab.algos.play_levels import play_levels
from uedlab.algos.repeatable import OwnStreams
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.probing.clock import OutOfTime
from uedlab.probing.failures import EPISODES
from uedlab.probing.findings import Findings
from uedlab.probing.subject import Subject

_LARGEST_BATCH = 16_384
# A batch should take this long, or this share of the time so far if that is longer.
_BATCH_SECONDS = 5.0
_BATCH_SHARE = 0.25
# Under a budget, it should take no more than this share of that.
_MOST_OF_A_BUDGET = 0.1
# The share of a budget that is kept for looking into the failures.
_SHARE_FOR_FAILURES = 0.3
# What each episode adds to the map and the CSV.
_SECONDS_TO_WRITE_AN_EPISODE = 2e-5


def survey(subject: Subject, count: int) -> Findings | None:
    """Play `count` levels, or as many as there is time for. None if no episode ended."""
    batches = []
    with suppress(OutOfTime):
        for batch in _batches(subject, count):
            batches.append(batch)
    if not batches:
        return None
    columns = {}
    for name in batches[0].columns:
        values = np.concatenate([batch.columns[name] for batch in batches]).astype(float)
        if np.isfinite(values).all() and np.ptp(values):
            columns[name.removeprefix("level_")] = values
    levels = np.concatenate([batch.levels for batch in batches])
    returns = np.concatenate([batch.returns for batch in batches])
    failed = np.concatenate([batch.failed for batch in batches])
    if subject.is_judged:  # an env may speak only when it is won, and so not in the first batches
        failed = np.nan_to_num(failed, nan=1.0)
    return Findings(levels, returns, failed, columns, planned=count)


def _batches(subject: Subject, count: int) -> Iterator[Findings]:
    clock = subject.clock
    blocks = subject.blocks_of_levels(count)
    waiting: Levels = next(blocks)
    # Actions follow an episode's place in the whole survey, so that the batches change none.
    streams = OwnStreams(None if subject.options.deterministic else subject.options.seed, "probe")
    env: VectorEnv | None = None
    done = 0
    size = 1
    with ExitStack() as open_env:
        while size:
            clock.show(0.5 * done / count, f"played {done:,} of {count:,} levels")
            while len(waiting) < size:
                waiting = np.concatenate([waiting, next(blocks)])
            levels = waiting[:size]
            waiting = waiting[size:]
            started = clock.spent
            lanes = subject.lanes_for(size)
            if env is None or env.num_lanes != lanes:
                open_env.close()
                env = open_env.enter_context(closing(subject.make_env(lanes)))
            played = play_levels(subject.policy, env, levels, streams, first=done)
            returns = played.returns[:, 0]
            reported = played.reported[:, 0]
            if not np.isnan(subject.domain.judge_episodes(returns, reported)).all():
                subject.is_judged = True
            failed = subject.failures_among(returns, reported)
            yield Findings(levels, returns, failed, subject.domain.metrics(levels))
            done += size
            subject.note_pace(size, played.steps, clock.spent - started)
            clock.reserve += size * _SECONDS_TO_WRITE_AN_EPISODE
            size = min(_next_size(subject, size), count - done)


def _next_size(subject: Subject, last_size: int) -> int:
    """A power of two, so that the env is seldom made anew. 0 ends the survey."""
    clock = subject.clock
    seconds = max(_BATCH_SECONDS, _BATCH_SHARE * clock.spent)
    seconds = min(seconds, _MOST_OF_A_BUDGET * clock.budget)
    # The last batch may have been slow only because its env had to start, so none shrinks for that.
    size = min(max(subject.episodes_in(seconds), last_size), _LARGEST_BATCH)
    if clock.budget < math.inf:
        for_failures = _SHARE_FOR_FAILURES * clock.budget
        can_confirm = subject.options.num_failures and subject.episodes_in(for_failures) >= EPISODES
        left = clock.left - (for_failures if can_confirm else 0)
        if left <= 0:
            return 0
        size = max(min(size, subject.episodes_in(left / 2)), 1)
    return 1 << (size.bit_length() - 1)
