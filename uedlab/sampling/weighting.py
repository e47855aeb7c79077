"""The ways in which a pool is drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from uedlab.sampling.slots import LevelPool, Weighting

_FANOUT = 32


class Uniform(Weighting):
    """Every level alike."""

    def distribution(self, pool: LevelPool) -> np.ndarray:
        return np.ones(len(pool)) / len(pool)

    def draw(self, pool: LevelPool, count: int, rng: np.random.Generator) -> np.ndarray:
        slots = rng.integers(len(pool), size=count)
        pool.mark_drawn(slots.tolist())
        return slots


class Proportional(Weighting):
    """In proportion to positive priorities, but for a share of draws that go by staleness.

    A draw costs about as much among a million levels as among a thousand.
    """

    def __init__(self, staleness_coef: float = 0.0) -> None:
        self.staleness_coef = staleness_coef
        self._tree: SumTree | None = None
        # The slots whose entries in the tree are out of date.
        self._changed: set[int] = set()

    def note(self, slots: Iterable[int], rescored: bool) -> None:
        if rescored or self.staleness_coef:
            self._changed.update(slots)

    def distribution(self, pool: LevelPool) -> np.ndarray:
        priorities = pool.priorities[: len(pool)]
        ages = pool.staleness
        share = self.staleness_coef if ages.any() else 0
        return (1 - share) * priorities / priorities.sum() + share * ages / (ages.sum() or 1)

    def draw(self, pool: LevelPool, count: int, rng: np.random.Generator) -> np.ndarray:
        tree = self._updated_tree(pool)
        # A slot's terms are its priority, 1 and `drawn_at`, so its age is `draws` - `drawn_at`.
        by_priority = np.array([1, 0, 0])
        by_age = np.array([0, pool.draws, -1])
        total_priority = tree.totals @ by_priority
        total_age = tree.totals @ by_age
        share = self.staleness_coef if total_age else 0
        mixture = (1 - share) / total_priority * by_priority + share / (total_age or 1) * by_age
        slots = tree.find(rng.random(count), mixture)
        pool.mark_drawn(slots.tolist())
        return slots

    def _updated_tree(self, pool: LevelPool) -> "SumTree":
        if self._tree is None:
            self._tree = SumTree(pool.capacity, terms=3)
        slots = np.fromiter(self._changed, np.int64)
        self._changed = set()
        terms = pool.priorities[slots], np.ones(len(slots)), pool.drawn_at[slots]
        self._tree.set(slots, np.column_stack(terms))
        return self._tree


@dataclass
class Prioritized(Weighting):
    """PLR's mixture (Jiang et al., 2021) of transformed priorities and transformed staleness."""

    transform: str = "rank"
    temperature: float = 0.1
    staleness_coef: float = 0.3
    staleness_transform: str = "power"
    staleness_temperature: float = 1.0
    # The uniform share of the `eps_greedy` transform.
    eps: float = 0.05
    # While no level is stale, whether staleness's share goes by priority, rather than evenly.
    ages_may_be_silent: bool = False
    # Whether staleness stands still within one call, which is then one search.
    in_blocks: bool = False
    # Worked out from the priorities, and kept until one changes.
    _by_priority: np.ndarray | None = None
    _priority_sums: np.ndarray | None = None

    def note(self, slots: Iterable[int], rescored: bool) -> None:
        if rescored:
            self._by_priority = self._priority_sums = None

    def distribution(self, pool: LevelPool) -> np.ndarray:
        share = self.staleness_coef
        return (1 - share) * self._priority_term(pool) + share * self._staleness_term(pool)

    def draw(self, pool: LevelPool, count: int, rng: np.random.Generator) -> np.ndarray:
        if not self.in_blocks:
            return np.array([self._draw_one(pool, rng) for _ in range(count)], np.int64)
        sums = self.distribution(pool).cumsum()
        slots = sums.searchsorted(rng.random(count) * sums[-1], "right")
        pool.mark_drawn(slots.tolist())
        return slots

    def _draw_one(self, pool: LevelPool, rng: np.random.Generator) -> int:
        by_staleness = rng.random() < self.staleness_coef
        if self._priority_sums is None and not by_staleness:
            self._priority_sums = self._priority_term(pool).cumsum()
        cumulative: Any = self._staleness_sums(pool) if by_staleness else self._priority_sums
        point = cumulative.dtype.type(rng.random() * cumulative[-1])
        slot = int(cumulative.searchsorted(point, "right"))
        pool.mark_drawn((slot,))
        return slot

    def _priority_term(self, pool: LevelPool) -> np.ndarray:
        if self._by_priority is None:
            priorities = pool.priorities[: len(pool)]
            self._by_priority = self._weigh(priorities, self.transform, self.temperature)
        return self._by_priority

    def _staleness_term(self, pool: LevelPool) -> np.ndarray:
        if self.ages_may_be_silent and not pool.staleness.any():
            return self._priority_term(pool)
        return self._weigh(pool.staleness, self.staleness_transform, self.staleness_temperature)

    def _staleness_sums(self, pool: LevelPool) -> np.ndarray:
        """The usual staleness weights are the ages themselves, and need no normalising."""
        if self.staleness_transform == "power" and self.staleness_temperature == 1:
            sums = pool.staleness.cumsum()
            if sums[-1]:
                return sums
        return self._staleness_term(pool).cumsum()

    def _weigh(self, values: np.ndarray, transform: str, temperature: float) -> np.ndarray:
        # Without staleness, a level scored 0 would otherwise never be drawn again.
        floor = 0.0 if self.staleness_coef > 0 else 1e-3
        return probabilities(values, transform, temperature, self.eps, floor)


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
    by_rank = _by_rank(len(values), temperature)
    weights = np.empty(len(values))
    weights[order] = by_rank

    ordered = values[order]
    is_tie = ordered[1:] == ordered[:-1]
    if is_tie.any():
        equals_next = np.append(is_tie, False)
        equals_previous = np.append(False, is_tie)
        tied_ranks = np.flatnonzero(equals_next | equals_previous)
        # Each run of equal values gets the mean of its ranks' weights.
        firsts = np.flatnonzero(~equals_previous[tied_ranks])
        sizes = np.diff(firsts, append=len(tied_ranks))
        means = np.add.reduceat(by_rank[tied_ranks], firsts) / sizes
        weights[order[tied_ranks]] = means.repeat(sizes)
    return weights


@lru_cache(2)
def _by_rank(count: int, temperature: float) -> np.ndarray:
    return np.arange(1, count + 1) ** (-1 / temperature)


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
        points = shares * (self.totals @ coefficients)
        rows = np.arange(len(shares))
        slots = np.zeros(len(shares), np.int64)
        for tier in reversed(self._tiers):
            weights = (tier[slots] @ coefficients).clip(min=0)
            sums = weights.cumsum(axis=1)
            # Rounding must not carry a point past the last child that has any weight.
            points = np.minimum(points, np.nextafter(sums[:, -1], 0))
            child = (sums > points[:, None]).argmax(axis=1)
            points = (points - (sums - weights)[rows, child]).clip(min=0)
            slots = slots * _FANOUT + child
        return slots
