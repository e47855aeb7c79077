"""From scores or staleness to probabilities."""

from functools import lru_cache

import numpy as np


def probabilities(
    values: np.ndarray, transform: str, temperature: float, eps: float, floor: float
) -> np.ndarray:
    """Normalised weights, or uniform if all are 0. Equal values always get equal weight.

    `eps` is the uniform share of `eps_greedy`; `floor` is added to the values by `power`.
    """
    values = np.asarray(values, float)
    if transform in ("match", "match_rank"):
        values = values.clip(0, 1) * (1 - values.clip(0, 1))
    match transform:
        case "rank" | "match_rank":
            weights = _rank_weights(values, temperature)
        case "power":
            weights = _power(values.clip(min=0) + floor, temperature)
        case "match":
            weights = _power(values, temperature)
        case "softmax":
            weights = np.exp((values - values.max()) / temperature)
        case "max":
            weights = _greedy(values)
        case "eps_greedy":
            weights = eps / len(values) + (1 - eps) * _greedy(values)
        case "constant":
            weights = np.ones(len(values))
        case _:
            raise ValueError(f"unknown transform {transform!r}")
    total = weights.sum()
    return weights / total if total > 0 else np.full(len(values), 1 / len(values))


def _power(values: np.ndarray, temperature: float) -> np.ndarray:
    """Scaled by the largest first, so that a low temperature cannot overflow."""
    shares = values / (values.max() or 1)
    return shares if temperature == 1 else shares ** (1 / temperature)


def _greedy(values: np.ndarray) -> np.ndarray:
    best = np.isclose(values, values.max())
    return best / best.sum()


def _rank_weights(values: np.ndarray, temperature: float) -> np.ndarray:
    """Tied values share the total weight of their ranks."""
    order = values.argsort()[::-1]
    ordered, weights = values[order], np.empty(len(values))
    weights[order] = by_rank = _by_rank(len(values), temperature)
    if (tied := ordered[1:] == ordered[:-1]).any():
        ranks = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
        firsts = np.flatnonzero(~np.append(False, tied)[ranks])
        sizes = np.diff(firsts, append=len(ranks))
        weights[order[ranks]] = (np.add.reduceat(by_rank[ranks], firsts) / sizes).repeat(sizes)
    return weights


@lru_cache(2)
def _by_rank(count: int, temperature: float) -> np.ndarray:
    return np.arange(1, count + 1) ** (-1 / temperature)
