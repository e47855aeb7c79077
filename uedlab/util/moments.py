"""A running mean and variance."""

import numpy as np

from uedlab.util.state import Stateful


class RunningMoments(Stateful):
    """Mean and population variance of all values so far, from a faint prior of 0 and 1."""

    saved = ("mean", "var", "count")

    def __init__(self) -> None:
        self.mean, self.var, self.count = 0.0, 1.0, 1e-4

    def update(self, values: np.ndarray) -> None:
        self.count += len(values)
        share, shift = len(values) / self.count, float(values.mean()) - self.mean
        self.mean += share * shift
        self.var += share * (float(values.var()) - self.var + (1 - share) * shift**2)

    @property
    def scale(self) -> float:
        return (self.var + 1e-8) ** 0.5
