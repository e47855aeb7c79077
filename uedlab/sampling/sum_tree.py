"""Weighted draws among many slots, in time that grows with the logarithm of their number."""

import numpy as np

_FANOUT = 32


class SumTree:
    """Each slot has a row of terms, and weighs their dot product with given coefficients.

    So a weight such as `now - drawn_at` can change in every slot without an update.
    """

    def __init__(self, slots: int, terms: int) -> None:
        # Leaves first. Entry [i, j] of a tier is the sum of block i * _FANOUT + j of the one below.
        self._tiers: list[np.ndarray] = []
        while not self._tiers or slots > 1:
            slots = -(-slots // _FANOUT)
            self._tiers.append(np.zeros((slots, _FANOUT, terms)))

    @property
    def totals(self) -> np.ndarray:
        """(terms,) sums over all slots."""
        return self._tiers[-1][0].sum(axis=0)

    def set(self, slots: np.ndarray, rows: np.ndarray) -> None:
        """Sums are worked out afresh, so that they never depend on the order of updates."""
        for tier in self._tiers:
            tier[np.divmod(slots, _FANOUT)] = rows
            slots = np.unique(slots // _FANOUT)
            rows = tier[slots].sum(axis=1)

    def find(self, shares: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """The slots that lie these shares, each in [0, 1), of the way through the total weight."""
        points, each = shares * (self.totals @ coefficients), np.arange(len(shares))
        slots = np.zeros(len(shares), np.int64)
        for tier in reversed(self._tiers):
            weights = (tier[slots] @ coefficients).clip(min=0)
            sums = weights.cumsum(axis=1)
            # Rounding must not carry a point past the last child that has any weight.
            points = np.minimum(points, np.nextafter(sums[:, -1], 0))
            child = (sums > points[:, None]).argmax(axis=1)
            points = (points - (sums - weights)[each, child]).clip(min=0)
            slots = slots * _FANOUT + child
        return slots
