"""The arithmetic of `NormalizeReturns`. In NumPy it would cost more than a compiled env's step."""

import numpy as np

from uedlab.util.jit import jit


@jit
def add_rewards(sums: np.ndarray, rewards: np.ndarray, gamma: float) -> tuple[float, float]:
    """Discount (lanes,) sums in place and add the rewards. Returns their mean and variance."""
    total = 0.0
    for lane in range(len(sums)):
        sums[lane] = gamma * sums[lane] + rewards[lane]
        total += sums[lane]
    mean = total / len(sums)
    squares = 0.0
    for lane in range(len(sums)):
        squares += (sums[lane] - mean) ** 2
    return mean, squares / len(sums)


@jit
def scaled(rewards: np.ndarray, scale: float, bound: float) -> np.ndarray:
    """(lanes,) rewards over the scale, and within the bound. A NaN stays one."""
    results = np.empty(len(rewards))
    for lane in range(len(rewards)):
        results[lane] = np.minimum(np.maximum(rewards[lane] / scale, -bound), bound)
    return results
