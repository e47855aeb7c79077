"""Learnability: how much a level's outcomes vary, and so how much it has left to teach."""

from typing import Any, TypeVar

import numpy as np

from uedlab.util.state import Stateful

Rate = TypeVar("Rate", float, np.ndarray)
_EASIER_WINS_TIES = 1e-3
_BETTER_WINS_TIES = 1e-4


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

    saved = ("counts", "sums", "squares", "low", "span")

    def __init__(self, capacity: int, decay: float, power: float, prior: float) -> None:
        self.decay, self.power, self.prior = decay, power, prior
        self.counts, self.sums, self.squares = np.zeros((3, capacity))
        self.low, self.span = 0.0, 1.0

    def clear(self, slot: int) -> None:
        self.counts[slot] = self.sums[slot] = self.squares[slot] = 0

    def add(self, slot: int, outcome: float) -> float:
        """Record an outcome. Returns the slot's new weight."""
        decay = self.decay
        self.counts[slot] = count = decay * self.counts.item(slot) + 1
        self.sums[slot] = total = decay * self.sums.item(slot) + outcome
        self.squares[slot] = squares = decay * self.squares.item(slot) + outcome * outcome
        return self._weight(count, total, squares)

    def weights(self, size: int) -> np.ndarray:
        """Of the first `size` slots."""
        return self._weight(self.counts[:size], self.sums[:size], self.squares[:size])

    def _weight(self, count: Rate, total: Rate, squares: Rate) -> Rate:
        low, span, imagined = self.low, self.span, count + 2 * self.prior
        mean = ((total - count * low) / span + self.prior) / imagined
        square = ((squares - low * (2 * total - count * low)) / span**2 + self.prior) / imagined
        return abs(learnability(mean) - (mean - square)) ** self.power
