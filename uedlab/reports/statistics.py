"""The aggregates of Agarwal et al. (2021), over scores indexed [run][environment].

One student plays every test, so a run's scores rise and fall together. Intervals therefore take
the run as their unit, where that paper's bootstrap resamples each environment apart.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

_RESAMPLES_AT_ONCE = 250
_UPPER_QUANTILE, _NORMAL_REACH = 0.975, 1.959964


class Estimate(NamedTuple):
    value: float
    # The 95% interval; None with one run.
    low: float | None = None
    high: float | None = None


def mean(scores: np.ndarray, is_rate: bool = False) -> Estimate:
    """The mean over runs and environments, with Student's t interval over the runs' own means."""
    of_runs = scores.mean(axis=1)
    return _around(float(of_runs.mean()), float(standard_error(of_runs)), len(scores), is_rate)


def interquartile_mean(
    scores: np.ndarray, is_rate: bool = False, resamples: int = 5000
) -> Estimate:
    """The mean of the middle half of all scores. Its error comes from resampling whole runs."""

    def of_runs(runs: np.ndarray) -> np.ndarray:
        return stats.trim_mean(scores[runs].reshape(*runs.shape[:-1], -1), 0.25, axis=-1)

    runs = np.arange(len(scores))
    if len(runs) < 2:
        return Estimate(float(of_runs(runs)))
    draws = np.random.default_rng(0).choice(runs, (resamples, len(runs)))
    batches = np.array_split(draws, math.ceil(resamples / _RESAMPLES_AT_ONCE))
    variance = np.concatenate([*map(of_runs, batches)]).var()
    # A bootstrap's variance is too low by this factor, which matters with few runs.
    error = math.sqrt(variance * len(runs) / (len(runs) - 1))
    return _around(float(of_runs(runs)), error, len(runs), is_rate)


def optimality_gap(scores: np.ndarray, best: float = 1.0, is_rate: bool = False) -> Estimate:
    """The mean shortfall from `best`, as a share of its size unless that is 0."""
    gap = mean((best - scores).clip(min=0) / (abs(best) or 1), is_rate)
    return gap._replace(low=gap.low and max(gap.low, 0.0))


def improvement(scores: np.ndarray, others: np.ndarray) -> Estimate:
    """The chance that a run beats one of the others on a random environment. A tie counts half.

    The interval is Newcombe's (2006) score interval, which stays wide where a few runs all win.
    """
    value = float(np.sign(scores[:, None] - others[None]).mean() + 1) / 2
    ours, theirs = len(scores), len(others)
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
    return stats.sem(values) if len(values) > 1 else np.zeros(values.shape[1:])


def _around(value: float, error: float, runs: int, is_rate: bool) -> Estimate:
    if runs < 2:
        return Estimate(value)
    reach = float(stats.t.ppf(_UPPER_QUANTILE, runs - 1)) * error
    low, high = value - reach, value + reach
    if is_rate and 0 < value < 1:
        # Rates near a bound are skewed away from it. The same interval on the arcsine scale
        # reaches further on that side.
        angle, turn = math.asin(math.sqrt(value)), reach / (2 * math.sqrt(value * (1 - value)))
        ends = np.sin(np.clip([angle - turn, angle + turn], 0, math.pi / 2)) ** 2
        low, high = max(min(low, ends.item(0)), 0.0), min(max(high, ends.item(1)), 1.0)
    return Estimate(value, low, high)
