"""Learnability: how much a level's outcomes vary, and so how much it has left to teach."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from uedlab.sampling.slots import LevelPool
from uedlab.util.state import Stateful

Rate = TypeVar("Rate", float, np.ndarray)
_EASIER_WINS_TIES = 1e-3
_BETTER_WINS_TIES = 1e-4
# Beyond these, a square no longer fits in a float.
LARGEST_OUTCOME = 1e150
_LEAST_SPAN = 1e-150
# The scale is checked at once if the range of outcomes grows by this factor. Otherwise it is
# checked this many times in as many outcomes as the buffer has levels.
_RANGE_SLACK = 1.1
_CHECKS_PER_PASS = 8
# The scale ignores the few tasks that vary most, and is narrowed once it is this much too wide.
_MOST_OUTLIERS = 2
_TOO_WIDE = 4
# On that scale no task counts as varying more than this, so that none takes every draw.
_MOST_VARIANCE = 1.0
_COLUMNS = ("counts", "sums", "squares", "origins")


def learnability(success_rate: Rate) -> Rate:
    """p(1-p), plus a little p so that of two equally learnable levels the easier ranks higher."""
    return success_rate * (1 - success_rate + _EASIER_WINS_TIES)


def generalised_learnability(returns: np.ndarray, variance_as_width: bool = False) -> np.ndarray:
    """Learnability without a success test (Monette et al., 2025).

    It is the standard error of a level's mean return m, times a normal density that favours an m
    near that of the other levels, plus 1e-4 m.

    Args:
        returns: (levels, episodes), with NaN for an episode that did not finish.
        variance_as_width: Give the density the variance of m as its width, as the authors' code
            does, in place of the standard deviation.

    Returns:
        (levels,) scores. A level with no finished episode gets the lowest of the others'.
    """
    counts = np.isfinite(returns).sum(axis=1)
    played = counts > 0
    scores = np.zeros(len(returns))
    if not played.any():
        return scores
    means = np.nanmean(returns[played], axis=1)
    errors = np.nanstd(returns[played], axis=1) / np.sqrt(counts[played])
    width = means.var() if variance_as_width else means.std()
    bell: Any = 1.0
    if np.ptp(means):
        bell = np.exp(-(((means - means.mean()) / width) ** 2) / 2) / np.sqrt(2 * np.pi) / width
    scores[played] = errors * bell + _BETTER_WINS_TIES * means
    scores[~played] = scores[played].min()
    return scores


class Outcomes(Stateful):
    """The decayed record of each slot's outcomes, and the weight that follows from it.

    Outcomes are scaled from [`low`, `low` + `span`] to [0, 1]. The weight is their variance to
    the `power`, which for successes is p(1-p). It counts `prior` imagined outcomes at each end of
    the range, so that a level failed once can still be drawn.

    Args:
        capacity: The number of slots.
        decay: How much of a level's record each new outcome keeps.
        power: The weight is the variance to this power.
        prior: How many outcomes are imagined at each end of their range.

    Attributes:
        counts: (capacity,) each slot's decayed number of outcomes.
        sums: (capacity,) their decayed sum, each measured from the slot's origin.
        squares: (capacity,) likewise, that of their squares.
        origins: (capacity,) an outcome of each slot. Measured from 0, outcomes on a large offset
            would lose their variance to rounding.
        extremes: The lowest and the highest outcome so far. Without any, outcomes are successes.
        is_two_valued: Whether every outcome so far was one of those two.
        unchecked: Outcomes since the scale was last checked, or -1 if a check is due.
    """

    saved = ("low", "span", "extremes", "is_two_valued", "unchecked")

    def __init__(
        self, capacity: int, decay: float = 0.97, power: float = 2.0, prior: float = 0.05
    ) -> None:
        self.decay = decay
        self.power = power
        self.prior = prior
        self.counts = np.zeros(capacity)
        self.sums = np.zeros(capacity)
        self.squares = np.zeros(capacity)
        self.origins = np.zeros(capacity)
        self.low = 0.0
        self.span = 1.0
        self.extremes: list[float] = []
        self.is_two_valued = True
        self.unchecked = 0

    def clear(self, slot: int) -> None:
        """Forget a slot's record, for a new level."""
        self.counts[slot] = self.sums[slot] = self.squares[slot] = 0

    def add(self, slot: int, mean: float, variance: float = 0.0, size: int = 1) -> float:
        """Record an outcome, or a group of `size` that count alike. Returns the slot's weight."""
        if self.extremes and not self.counts.item(slot):
            self.origins[slot] = mean
        origin = self.origins.item(slot)
        mean -= origin
        kept = self.decay**size
        # Together they count as much as they would have one after another.
        added = size if self.decay == 1 else (1 - kept) / (1 - self.decay)
        count = kept * self.counts.item(slot) + added
        total = kept * self.sums.item(slot) + added * mean
        squares = kept * self.squares.item(slot) + added * (mean * mean + variance)
        self.counts[slot] = count
        self.sums[slot] = total
        self.squares[slot] = squares
        if not self.extremes:
            return learnability((total + self.prior) / (count + 2 * self.prior)) ** self.power

        if self.unchecked >= 0:
            self.unchecked += size
        place = (origin - self.low + total / count) / self.span
        variance = (squares / count - (total / count) ** 2) / self.span**2
        return self._weight(count, min(max(place, 0), 1), min(variance, _MOST_VARIANCE))

    @contextmanager
    def scaled_to(self, outcomes: np.ndarray, pool: LevelPool) -> Iterator[None]:
        """Add outcomes in here if they may be other than 0 and 1, so that units do not matter.

        Args:
            outcomes: All that are about to be added, in any shape.
            pool: Its scores are worked out anew if the scale changes.
        """
        if outcomes.size:
            self._note_range(outcomes)
        yield
        # A new scale touches every slot, so it is looked for only now and then.
        is_due = self.unchecked < 0 or self.unchecked >= len(pool) / _CHECKS_PER_PASS
        if len(pool) and is_due:
            self.unchecked = 0
            self._rescale(pool)

    def state_dict(self) -> dict[str, Any]:
        filled = np.count_nonzero(self.counts)
        columns = {name: getattr(self, name)[:filled].copy() for name in _COLUMNS}
        return super().state_dict() | columns

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        filled = np.count_nonzero(state["counts"])
        for name in _COLUMNS:
            column = np.zeros(len(self.counts))
            column[:filled] = state[name][:filled]
            setattr(self, name, column)

    def _note_range(self, outcomes: np.ndarray) -> None:
        before = self.extremes
        known = np.append(outcomes, before)
        low = float(known.min())
        high = float(known.max())
        self.extremes = [low, high]
        self.is_two_valued &= bool(((known == low) | (known == high)).all())
        if not before or high - low > _RANGE_SLACK * (before[1] - before[0]):
            self.unchecked = -1

    def _rescale(self, pool: LevelPool) -> None:
        """Fit the scale to the outcomes, and if that changes it, weigh the pool's slots again."""
        size = len(pool)
        counts = self.counts[:size]
        origins = self.origins[:size]
        means = self.sums[:size] / counts
        variances = self.squares[:size] / counts - means**2
        # An origin that was an outlier is far from the outcomes that followed, so it moves to them.
        is_far = (variances < 1e-6 * means**2) & (origins + means != origins)
        for slot in np.flatnonzero(is_far):
            origins[slot] += means[slot]
            means[slot] = 0
            variances[slot] = max(variances[slot], 0)
            self.sums[slot] = 0
            self.squares[slot] = counts[slot] * variances[slot]
        low, span = self._scale(origins + means, variances)
        if (low, span) != (self.low, self.span):
            self.low = low
            self.span = span
            places = ((origins - low + means) / span).clip(0, 1)
            scaled = variances.clip(max=_MOST_VARIANCE * span**2) / span**2
            pool.rescore_all(self._weight(counts, places, scaled))

    def _scale(self, means: np.ndarray, variances: np.ndarray) -> tuple[float, float]:
        """The start and the span of the scale.

        That is the range of all outcomes, unless it dwarfs how much those of one task vary. It does
        after one huge reward, and the imagined outcomes would then drown the real ones.
        """
        low, high = self.extremes
        span = high - low
        varied = variances[variances > 0]
        if len(varied) and not self.is_two_valued:
            outliers = min(len(varied) // 4, _MOST_OUTLIERS)
            usual_span = 2 * math.sqrt(np.partition(varied, -1 - outliers)[-1 - outliers])
            if span > _TOO_WIDE * usual_span:
                low = float(np.median(means))
                span = usual_span
        return low, max(span, _LEAST_SPAN) if span else 1.0

    def _weight(self, count: Rate, place: Rate, variance: Rate) -> Rate:
        """`place` and `variance` are the mean and the variance of the scaled outcomes."""
        imagined = count + 2 * self.prior
        mean = (count * place + self.prior) / imagined
        square = (count * (variance + place * place) + self.prior) / imagined
        # For successes, the mean and the mean square are equal, and this is their learnability.
        return abs(learnability(mean) - (mean - square)) ** self.power
