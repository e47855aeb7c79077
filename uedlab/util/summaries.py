"""The usual statistics of a set of episodes, and running moments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uedlab.util.state import Stateful

_STATISTICS = ("min", "mean", "std", "max")


def summary_of(
    returns: Sequence[float] | np.ndarray, lengths: Sequence[int] | np.ndarray
) -> dict[str, Any]:
    found: dict[str, Any] = {"episodes": len(returns), "steps": int(np.sum(lengths))}
    for name, values in (("return", returns), ("length", lengths)):
        for kind in _STATISTICS:
            found[f"{kind}_{name}"] = float(getattr(np, kind)(values)) if len(values) else None
    return found


def describe(summary: dict[str, Any]) -> str:
    parts = [f"{summary['episodes']:,} episodes"]
    for name in ("return", "length") if summary["episodes"] else ():
        low, mean, std, high = (summary[f"{kind}_{name}"] for kind in _STATISTICS)
        parts.append(f"{name} {mean:.4g} +/- {std:.3g} (from {low:.4g} to {high:.4g})")
    return "; ".join(parts)


class RunningMoments(Stateful):
    """Mean and population variance of all values so far, from a faint prior of 0 and 1."""

    saved = ("mean", "var", "count")

    def __init__(self) -> None:
        self.mean = 0.0
        self.var = 1.0
        self.count = 1e-4

    def update(self, values: np.ndarray) -> None:
        """Take in (n,) values."""
        mean = float(values.sum()) / len(values)
        variance = float(np.square(values - mean).sum()) / len(values)
        self.add(len(values), mean, variance)

    def add(self, count: int, mean: float, variance: float) -> None:
        """Take in `count` values, of which only their own moments are known."""
        self.count += count
        share = count / self.count
        shift = mean - self.mean
        self.mean += share * shift
        self.var += share * (variance - self.var + (1 - share) * shift**2)

    @property
    def scale(self) -> float:
        return (self.var + 1e-8) ** 0.5
