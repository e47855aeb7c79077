"""Learnability: how much a level's outcomes vary, and so how much it has left to teach."""

import math
from typing import Any, TypeVar

import numpy as np

from uedlab.sampling.slots import LevelPool
from uedlab.util.state import Stateful

Rate = TypeVar("Rate", float, np.ndarray)
_EASIER_WINS_TIES = 1e-3
_BETTER_WINS_TIES = 1e-4
# Beyond these, a square no longer fits in a float.
LARGEST_OUTCOME, _LEAST_SPAN = 1e150, 1e-150
_RANGE_SLACK, _CHECKS_PER_PASS = 1.1, 8
# The scale ignores the few tasks that vary most, and is narrowed once it is this much too wide.
_MOST_OUTLIERS, _DWARFS = 2, 4
# On that scale no task counts as varying more than this, so that none takes every draw.
_MOST_VARIANCE = 1.0
COLUMNS = ("counts", "sums", "squares", "origins")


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
    counts, scores = np.isfinite(returns).sum(axis=1), np.zeros(len(returns))
    if (played := counts > 0).any():
        means, deviations = np.nanmean(returns[played], axis=1), np.nanstd(returns[played], axis=1)
        width = means.var() if variance_as_width else means.std()
        bell: Any = 1.0
        if np.ptp(means):
            bell = np.exp(-(((means - means.mean()) / width) ** 2) / 2) / np.sqrt(2 * np.pi) / width
        scores[played] = deviations / np.sqrt(counts[played]) * bell + _BETTER_WINS_TIES * means
        scores[~played] = scores[played].min()
    return scores


class Outcomes(Stateful):
    """The decayed record of each slot's outcomes, and the weight that follows from it.

    Outcomes are scaled from [`low`, `low` + `span`] to [0, 1]. The weight is their variance to
    the `power`, which for successes is p(1-p). It counts `prior` imagined outcomes at each end of
    the range, so that a level failed once can still be drawn.
    """

    saved = ("low", "span", "extremes", "is_two_valued", "unchecked")

    def __init__(self, capacity: int, decay: float, power: float, prior: float) -> None:
        self.decay, self.power, self.prior = decay, power, prior
        # A slot's outcomes are summed from its origin, or an offset would drown their variance.
        self.counts, self.sums, self.squares, self.origins = np.zeros((4, capacity))
        self.low, self.span = 0.0, 1.0
        # The lowest and the highest outcome so far. Without `cover`, outcomes are successes.
        self.extremes: list[float] = []
        self.is_two_valued = True
        # Outcomes since the scale was last checked, or -1 if the extremes have moved since.
        self.unchecked = 0

    def clear(self, slot: int) -> None:
        self.counts[slot] = self.sums[slot] = self.squares[slot] = 0

    def add(self, slot: int, mean: float, variance: float = 0.0, size: int = 1) -> float:
        """Record an outcome, or a group of `size` that count alike. Returns the slot's weight."""
        if self.extremes and not self.counts.item(slot):
            self.origins[slot] = mean
        origin, kept = self.origins.item(slot), self.decay**size
        mean -= origin
        # Together they count as much as they would have one after another.
        share = size if self.decay == 1 else (1 - kept) / (1 - self.decay)
        self.counts[slot] = count = kept * self.counts.item(slot) + share
        self.sums[slot] = total = kept * self.sums.item(slot) + share * mean
        squares = kept * self.squares.item(slot) + share * (mean * mean + variance)
        self.squares[slot] = squares
        if not self.extremes:
            return learnability((total + self.prior) / (count + 2 * self.prior)) ** self.power
        if self.unchecked >= 0:
            self.unchecked += size
        place = (origin - self.low + total / count) / self.span
        variance = (squares / count - (total / count) ** 2) / self.span**2
        return self._weight(count, min(max(place, 0), 1), min(variance, _MOST_VARIANCE))

    def cover(self, outcomes: np.ndarray) -> None:
        """Note the range of some outcomes, for `rescale`."""
        before, known = self.extremes, np.append(outcomes, self.extremes)
        low, high = self.extremes = [float(known.min()), float(known.max())]
        self.is_two_valued &= bool(((known == low) | (known == high)).all())
        if not before or high - low > _RANGE_SLACK * (before[1] - before[0]):
            self.unchecked = -1

    def rescale(self, pool: LevelPool) -> None:
        """Fit the scale to the outcomes, so that their units do not matter, and weigh the pool's
        slots again. That touches every slot, so it is done only now and then."""
        size = len(pool)
        if not size or 0 <= self.unchecked < size / _CHECKS_PER_PASS:
            return
        self.unchecked = 0
        counts, origins = self.counts[:size], self.origins[:size]
        means = self.sums[:size] / counts
        variances = self.squares[:size] / counts - means**2
        # An origin that was an outlier is far from the outcomes that followed it.
        for slot in np.flatnonzero((variances < 1e-6 * means**2) & (origins + means != origins)):
            origins[slot], self.sums[slot] = origins[slot] + means[slot], 0
            means[slot], variances[slot] = 0, max(variances[slot], 0)
            self.squares[slot] = counts[slot] * variances[slot]
        low, span = self._scale(origins + means, variances)
        if (low, span) != (self.low, self.span):
            self.low, self.span = low, span
            places = ((origins - low + means) / span).clip(0, 1)
            scaled = variances.clip(max=_MOST_VARIANCE * span**2) / span**2
            pool.rescore_all(self._weight(counts, places, scaled))

    def state_dict(self) -> dict[str, Any]:
        filled = np.count_nonzero(self.counts)
        return super().state_dict() | {one: getattr(self, one)[:filled].copy() for one in COLUMNS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        filled = np.count_nonzero(state["counts"])
        for name in COLUMNS:
            getattr(self, name)[:] = 0
            getattr(self, name)[:filled] = state[name][:filled]

    def _scale(self, means: np.ndarray, variances: np.ndarray) -> tuple[float, float]:
        """The range of all outcomes, unless that dwarfs how much those of one task vary. It does
        after one huge reward, and the imagined outcomes would then drown the real ones."""
        low, high = self.extremes
        span, varied = high - low, variances[variances > 0]
        if len(varied) and not self.is_two_valued:
            outliers = min(len(varied) // 4, _MOST_OUTLIERS)
            usual = 2 * math.sqrt(np.partition(varied, -1 - outliers)[-1 - outliers])
            if span > _DWARFS * usual:
                low, span = float(np.median(means)), usual
        return low, max(span, _LEAST_SPAN) if span else 1.0

    def _weight(self, count: Rate, place: Rate, variance: Rate) -> Rate:
        """`place` and `variance` are the mean and the variance of the scaled outcomes."""
        imagined = count + 2 * self.prior
        mean = (count * place + self.prior) / imagined
        square = (count * (variance + place * place) + self.prior) / imagined
        return abs(learnability(mean) - (mean - square)) ** self.power
