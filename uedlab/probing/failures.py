"""From levels that failed once to a few that fail for sure, unlike each other and made plain."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from uedlab.envs.boxes import BoxDomain
from uedlab.envs.vector import Levels
from uedlab.probing.clock import OutOfTime
from uedlab.probing.subject import Subject

# A failure is confirmed if at least half of so many fresh episodes fail.
EPISODES = 10
_CANDIDATES = 200
_SLOW_CANDIDATES = 24
_HALVINGS = 4
# The search: lines of descent side by side, each one's children, and the edits of each child.
_LINES = 64
_CHILDREN = 8
_EDITS = 3


@dataclass
class Failure:
    """A level on which the policy does badly.

    Attributes:
        level: The level.
        failed: How many of its `episodes` failed, or None where nothing decides that.
        mean_return: Their mean return.
        was_searched: Whether edits led to it.
        can_be_won: What shows that it can be won, if anything does.
        shrunk: The level nearest the nominal one that was found to fail too.
        episodes: Ten fresh ones. If the probe had no time for those, it is the first one alone.
        doubt: If nothing shows that it can be won, what a solver or the scout made of it.
        path: (T, ...) actions with which the scout won it once, perhaps by luck.
    """

    level: np.ndarray
    failed: int | None
    mean_return: float
    was_searched: bool = False
    can_be_won: str | None = None
    shrunk: np.ndarray | None = None
    episodes: int = EPISODES
    doubt: str | None = None
    path: np.ndarray | None = None


def candidates(
    subject: Subject, levels: Levels, returns: np.ndarray, failures: np.ndarray
) -> list[Failure]:
    """The distinct levels that failed their one episode, or else those with the lowest returns."""
    rows = np.flatnonzero(failures == 1) if subject.is_judged else returns.argsort()
    distinct: dict[bytes, int] = {}
    for row in rows[: 10 * _CANDIDATES].tolist():
        distinct.setdefault(subject.domain.key(levels[row]), row)
    most = _SLOW_CANDIDATES if subject.domain.is_slow_to_test else _CANDIDATES
    failed = 1 if subject.is_judged else None
    return [
        Failure(levels[row], failed, float(returns[row]), episodes=1)
        for row in list(distinct.values())[:most]
    ]


def confirmed(subject: Subject, levels: Levels) -> list[Failure]:
    """Those that fail again, the worst first. Where nothing decides, it is the worse half."""
    if not len(levels):
        return []
    played = subject.play(levels, EPISODES)
    counts = played.failures.sum(axis=1)
    means = played.returns.mean(axis=1)
    kept = 2 * counts >= EPISODES if subject.is_judged else means <= np.median(means)
    return [
        Failure(levels[row], int(counts[row]) if subject.is_judged else None, float(means[row]))
        for row in np.lexsort((means, -np.nan_to_num(counts)))
        if kept[row]
    ]


def searched(
    subject: Subject, starts: Levels, episodes: int, wanted: float, show: Callable[[float], None]
) -> list[Failure]:
    """Climb from each of `starts` in turn towards lower returns, until it fails for sure.

    One episode is too noisy to select on. So it only picks the child that gets more, and a parent
    is judged by all of its own. Each line of descent gives one failure at most.
    """
    found: list[Failure] = []
    with suppress(OutOfTime):
        _climb(subject, starts, episodes, wanted, show, found)
    return found


def _climb(
    subject: Subject,
    starts: Levels,
    episodes: int,
    wanted: float,
    show: Callable[[float], None],
    found: list[Failure],
) -> None:
    """Adds to `found` as it goes, so that nothing is lost if the time runs out."""
    count = min(_LINES, len(starts))
    first = subject.episodes
    parents = starts[:count].copy()
    lines = np.arange(count)
    started = count
    # Over each parent's episodes: their returns, their failures and their number.
    totals = np.zeros((3, count))
    while (spent := subject.episodes - first) < episodes and len(found) < wanted:
        show(spent / episodes)
        children = subject.maker.mutate(parents.repeat(_CHILDREN, axis=0), _EDITS)
        returns = subject.play(children).returns.reshape(count, _CHILDREN)
        picked = children[lines * _CHILDREN + returns.argmin(axis=1)]
        played = subject.play(np.concatenate([parents, picked]), 3)
        sums = np.array([played.returns.sum(axis=1), played.failures.sum(axis=1), [3] * 2 * count])
        totals += sums[:, :count]
        is_worse = sums[0, count:] / 3 <= totals[0] / totals[2]
        parents[is_worse], totals[:, is_worse] = picked[is_worse], sums[:, count:][:, is_worse]
        due = np.flatnonzero(3 * totals[1] >= 2 * totals[2])
        sure = {
            subject.domain.key(failure.level): failure
            for failure in confirmed(subject, parents[due].copy())
        }
        for line in due.tolist():
            failure = sure.pop(subject.domain.key(parents[line]), None)
            if failure:
                failure.was_searched = True
                found.append(failure)
                if started == len(starts):
                    return
                parents[line] = starts[started]
                started += 1
            totals[:, line] = 0


def unlike(subject: Subject, failures: list[Failure], count: int) -> list[Failure]:
    """The first, and then each time the one that is farthest from those chosen."""
    if not (failures and count):
        return []
    domain = subject.domain
    levels = np.array([failure.level for failure in failures])
    flat = levels.reshape(len(levels), -1).astype(float)
    if isinstance(domain, BoxDomain) and domain.names:
        flat = flat[:, :-1]  # without the seed
    flat /= np.where(spans := np.ptp(flat, axis=0), spans, 1)
    chosen = [0]
    gaps = abs(flat - flat[0]).sum(axis=1)
    while len(chosen) < count and gaps.any():
        chosen.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, abs(flat - flat[chosen[-1]]).sum(axis=1))
    return [failures[row] for row in chosen]


def shrink(subject: Subject, failures: list[Failure]) -> None:
    """Fill in `shrunk`: first give each parameter its nominal value if it can have it, then pull
    the rest towards theirs."""
    domain = subject.domain
    if not (failures and subject.is_judged and isinstance(domain, BoxDomain) and domain.names):
        return
    levels = np.array([failure.level for failure in failures])
    nominal = domain.cube.values(domain.cube.nominal)
    ordered = np.flatnonzero(domain.is_ordered)

    def fail(tried: Levels) -> np.ndarray:
        return subject.play(tried, EPISODES // 2).failures.mean(axis=1) > 0.5

    for index in ordered:
        tried = levels.copy()
        tried[:, index] = nominal[index]
        levels = np.where(fail(tried)[:, None], tried, levels)
    safe = levels.copy()
    safe[:, ordered] = nominal[ordered]
    for _ in range(_HALVINGS):
        still = fail(tried := (levels + safe) / 2)[:, None]
        levels = np.where(still, tried, levels)
        safe = np.where(still, safe, tried)
    sure = {domain.key(failure.level) for failure in confirmed(subject, levels)}
    for failure, level in zip(failures, levels, strict=True):
        if domain.key(level) in sure and not np.array_equal(level, failure.level):
            failure.shrunk = level
