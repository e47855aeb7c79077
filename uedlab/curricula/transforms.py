"""From scores or staleness to probabilities."""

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
    return (values / (values.max() or 1)) ** (1 / temperature)


def _greedy(values: np.ndarray) -> np.ndarray:
    best = np.isclose(values, values.max())
    return best / best.sum()


def _rank_weights(values: np.ndarray, temperature: float) -> np.ndarray:
    """Tied values share the total weight of their ranks."""
    _, group, sizes = np.unique(-values, return_inverse=True, return_counts=True)
    by_rank = np.arange(1, len(values) + 1) ** (-1 / temperature)
    return (np.add.reduceat(by_rank, sizes.cumsum() - sizes) / sizes)[group]
