"""The aggregates of Agarwal et al. (2021), over scores indexed [run][environment]."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES_AT_ONCE = 250


class Estimate(NamedTuple):
    value: float
    # The 95% interval; None with one run.
    low: float | None = None
    high: float | None = None


# Each of these also takes leading axes of resamples.


def mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(axis=(-2, -1))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    return stats.trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1)


def optimality_gap(scores: np.ndarray, best: float = 1.0) -> np.ndarray:
    """The mean shortfall from `best`, as a share of it."""
    return mean((1 - scores / best).clip(min=0))


def improvement(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The chance that a run beats one of the others on a random environment. A tie counts half."""
    signs = np.sign(scores[..., :, None, :] - others[..., None, :, :])
    return (signs.mean(axis=(-3, -2, -1)) + 1) / 2


def estimate(
    statistic: Callable[..., np.ndarray], *scores: np.ndarray, resamples: int = 5000
) -> Estimate:
    """A stratified percentile bootstrap: each environment's runs are resampled by themselves."""
    value, width = float(statistic(*scores)), scores[0].shape[1]
    if min(map(len, scores)) < 2:
        return Estimate(value)

    def of_columns(*columns: np.ndarray, axis: int) -> np.ndarray:
        firsts = range(0, len(columns), width)
        return statistic(*(np.stack(columns[k : k + width], axis=-1) for k in firsts))

    columns = [column for table in scores for column in table.T]
    how = {"n_resamples": resamples, "batch": _RESAMPLES_AT_ONCE, "method": "percentile"}
    found = stats.bootstrap(columns, of_columns, rng=np.random.default_rng(0), **how)
    return Estimate(value, *map(float, found.confidence_interval))


def standard_error(values: np.ndarray) -> np.ndarray:
    """Over the first axis; 0 for one run."""
    return stats.sem(values) if len(values) > 1 else np.zeros(values.shape[1:])
