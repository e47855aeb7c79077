"""The aggregates of Agarwal et al. (2021), over scores indexed [run][environment].

One student plays every test, so a run's scores rise and fall together. Intervals therefore take
the run as their unit, where that paper's bootstrap resamples each environment apart.

Student's t judges by the runs' spread. Runs that either learn or fail often tie, and then show no
spread at all, so for such scores an interval also takes in the exact one for a coin's tosses.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

_RESAMPLES_AT_ONCE = 250
_TAIL = 0.025
_NORMAL_REACH = 1.959964
# The interquartile mean leaves out this share of the scores at each end.
_TRIMMED = 0.25
# Scores that differ only past this many decimals are a tie, blurred by round-off.
_DECIMALS = 10


class Estimate(NamedTuple):
    """A value and its 95% interval, which is None where the runs cannot give one."""

    value: float
    low: float | None = None
    high: float | None = None


def binomial_interval(successes: float, tosses: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a coin's chance. A success may count in part."""
    failures = tosses - successes
    low = stats.beta.ppf(_TAIL, successes, failures + 1) if successes > 0 else 0.0
    high = stats.beta.isf(_TAIL, successes + 1, failures) if failures > 0 else 1.0
    return float(low), float(high)


def mean(scores: np.ndarray, is_rate: bool = False) -> Estimate:
    """The mean over runs and environments, with an interval over the runs' own means."""
    of_runs = scores.mean(axis=1)
    value = float(of_runs.mean())
    worst, best = _scale(of_runs, is_rate)
    if len(of_runs) < 2 or worst == best:
        return Estimate(value)
    low, high = _t_interval(value, float(standard_error(of_runs)), len(of_runs), is_rate)
    if _is_all_or_nothing(of_runs, worst, best):
        span = best - worst
        exact_low, exact_high = binomial_interval(((of_runs - worst) / span).sum(), len(of_runs))
        low = min(low, worst + span * exact_low)
        high = max(high, worst + span * exact_high)
    return Estimate(value, low, high)


def interquartile_mean(
    scores: np.ndarray, is_rate: bool = False, resamples: int = 5000
) -> Estimate:
    """The mean of the middle half of all scores. Its error comes from resampling whole runs."""

    def of_runs(runs: np.ndarray) -> np.ndarray:
        return stats.trim_mean(scores[runs].reshape(*runs.shape[:-1], -1), _TRIMMED, axis=-1)

    runs = np.arange(len(scores))
    value = float(of_runs(runs))
    _, mean_low, mean_high = mean(scores, is_rate)
    if len(runs) < 2:
        return Estimate(value)
    draws = np.random.default_rng(0).choice(runs, (resamples, len(runs)))
    batches = np.array_split(draws, math.ceil(resamples / _RESAMPLES_AT_ONCE))
    resampled = np.concatenate([of_runs(batch) for batch in batches])
    # A bootstrap's variance is too low by this factor, which matters with few runs.
    error = math.sqrt(resampled.var() * len(runs) / (len(runs) - 1))
    low, high = _t_interval(value, error, len(runs), is_rate)
    if _distinct(resampled) > 1 and _distinct(scores) > 2:
        return Estimate(value, low, high)
    if mean_low is None or mean_high is None:
        return Estimate(value)
    # Resampling misjudges ties. But on a bounded scale, the mean limits the interquartile mean.
    worst, best = _scale(scores, is_rate)
    least = max(best - (best - mean_low) / (1 - _TRIMMED), worst)
    most = min(worst + (mean_high - worst) / (1 - _TRIMMED), best)
    return Estimate(value, min(low, least), max(high, most))


def optimality_gap(scores: np.ndarray, best: float = 1.0, is_rate: bool = False) -> Estimate:
    """The mean shortfall from `best`, as a share of its size unless that is 0."""
    gap = mean((best - scores).clip(min=0) / (abs(best) or 1), is_rate)
    return gap if gap.low is None else gap._replace(low=max(gap.low, 0.0))


def difference(scores: np.ndarray, others: np.ndarray, is_rate: bool = False) -> Estimate:
    """The difference of two sides' means, with Welch's interval.

    Args:
        scores: (runs,) one side's scores, at least two.
        others: (runs,) as many of the other side's.
        is_rate: Whether a score lies from 0 to 1.

    Returns:
        The mean of `scores` less that of `others`. Returns that all tie give no interval.
    """
    runs = len(scores)
    value = float(scores.mean() - others.mean())
    pooled = np.concatenate([scores, others])
    worst, best = _scale(pooled, is_rate)
    if worst == best:
        return Estimate(value)
    reach = 0.0
    variances = np.array([scores.var(ddof=1), others.var(ddof=1)]) / runs
    if variances.any():
        shares = variances / variances.sum()
        freedom = (runs - 1) / (shares @ shares)
        reach = float(stats.t.isf(_TAIL, freedom)) * math.sqrt(variances.sum())
    low = value - reach
    high = value + reach
    # Two runs a side cannot show whether scores fall into two clusters, so they are taken to.
    if runs == 2 or _distinct(pooled) <= 2:
        # One side's successes and the other's failures are tosses of two coins. Their sum varies
        # no more than that of one coin with the mean chance (Hoeffding, 1956).
        span = best - worst
        exact_low, exact_high = binomial_interval(runs * (1 + value / span), 2 * runs)
        low = min(low, span * (2 * exact_low - 1))
        high = max(high, span * (2 * exact_high - 1))
    if is_rate:
        return Estimate(value, max(low, -1.0), min(high, 1.0))
    return Estimate(value, low, high)


def improvement(scores: np.ndarray, others: np.ndarray) -> Estimate:
    """The chance that a run beats one of the others on a random environment. A tie counts half.

    The interval is Newcombe's (2006) score interval, which stays wide where a few runs all win.
    """
    value = float(np.sign(scores[:, None] - others[None]).mean() + 1) / 2
    ours = len(scores)
    theirs = len(others)
    if min(ours, theirs) < 2:
        return Estimate(value)

    def excess(chance: float) -> float:
        """Above 0 where `chance` lies outside the interval."""
        overlap = (1 - chance) / (2 - chance) + chance / (1 + chance)
        variance = chance * (1 - chance) * (1 + ((ours + theirs) / 2 - 1) * overlap) / ours / theirs
        return abs(value - chance) - _NORMAL_REACH * math.sqrt(variance)

    inside = min(max(value, 1e-9), 1 - 1e-9)
    low, high = (
        optimize.brentq(excess, end, inside) if end != value else end for end in (0.0, 1.0)
    )
    return Estimate(value, low, high)


def standard_error(values: np.ndarray) -> np.ndarray:
    """Over the first axis; 0 for one run."""
    if len(values) < 2:
        return np.zeros(values.shape[1:])
    return values.std(axis=0, ddof=1) / math.sqrt(len(values))


def _distinct(scores: np.ndarray) -> int:
    return len(np.unique(scores.round(_DECIMALS)))


def _scale(scores: np.ndarray, is_rate: bool) -> tuple[float, float]:
    """The worst and the best score that there can be. Of returns, only those seen are known."""
    if is_rate:
        return 0.0, 1.0
    worst = float(scores.min())
    return worst, float(scores.max()) if _distinct(scores) > 1 else worst


def _is_all_or_nothing(of_runs: np.ndarray, worst: float, best: float) -> bool:
    """Whether all runs tie, or most lie at an end of the scale."""
    at_an_end = np.isclose(of_runs, worst, rtol=0) | np.isclose(of_runs, best, rtol=0)
    return _distinct(of_runs) == 1 or bool(at_an_end.mean() > 0.5)


def _t_interval(value: float, error: float, runs: int, is_rate: bool) -> tuple[float, float]:
    reach = float(stats.t.isf(_TAIL, runs - 1)) * error
    low = value - reach
    high = value + reach
    if not is_rate:
        return low, high
    if 0 < value < 1:
        # Rates near a bound are skewed away from it. The same interval on the arcsine scale
        # reaches further on that side.
        angle = math.asin(math.sqrt(value))
        turn = reach / (2 * math.sqrt(value * (1 - value)))
        ends = np.sin(np.clip([angle - turn, angle + turn], 0, math.pi / 2)) ** 2
        low = min(low, ends.item(0))
        high = max(high, ends.item(1))
    return max(low, 0.0), min(high, 1.0)
