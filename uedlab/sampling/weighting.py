"""The ways in which a pool is drawn from."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from uedlab.sampling.pool import LevelPool, Weighting
from uedlab.sampling.sum_tree import SumTree
from uedlab.sampling.transforms import probabilities


class Uniform(Weighting):
    """Every level alike."""

    def distribution(self, pool: LevelPool) -> np.ndarray:
        return np.ones(len(pool)) / len(pool)

    def draw(self, pool: LevelPool, count: int, rng: np.random.Generator) -> np.ndarray:
        pool.mark_drawn((slots := rng.integers(len(pool), size=count)).tolist())
        return slots


class Proportional(Weighting):
    """In proportion to positive priorities, but for a share of draws that go by staleness.

    A draw costs about as much among a million levels as among a thousand.
    """

    def __init__(self, staleness_coef: float = 0.0) -> None:
        self.staleness_coef = staleness_coef
        self._tree: SumTree | None = None
        self._changed: set[int] = set()

    def note(self, slots: Iterable[int], rescored: bool) -> None:
        if rescored or self.staleness_coef:
            self._changed.update(slots)

    def distribution(self, pool: LevelPool) -> np.ndarray:
        priorities, ages = pool.priorities[: len(pool)], pool.staleness
        share = self.staleness_coef if ages.any() else 0
        return (1 - share) * priorities / priorities.sum() + share * ages / (ages.sum() or 1)

    def draw(self, pool: LevelPool, count: int, rng: np.random.Generator) -> np.ndarray:
        tree = self._tree = self._tree or SumTree(pool.capacity, 3)
        changed, self._changed = np.fromiter(self._changed, np.int64), set()
        terms = pool.priorities[changed], np.ones(len(changed)), pool.drawn_at[changed]
        tree.set(changed, np.column_stack(terms))

        by_priority, by_age = np.array([1, 0, 0]), np.array([0, pool.draws, -1])
        total_priority, total_age = tree.totals @ by_priority, tree.totals @ by_age
        share = self.staleness_coef if total_age else 0
        mixture = (1 - share) / total_priority * by_priority + share / (total_age or 1) * by_age
        pool.mark_drawn((slots := tree.find(rng.random(count), mixture)).tolist())
        return slots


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
        """Every draw changes staleness, so a batch is drawn one by one."""
        return np.array([self._draw_one(pool, rng) for _ in range(count)], np.int64)

    def _draw_one(self, pool: LevelPool, rng: np.random.Generator) -> int:
        by_staleness = rng.random() < self.staleness_coef
        if self._priority_sums is None and not by_staleness:
            self._priority_sums = self._priority_term(pool).cumsum()
        cumulative: Any = self._staleness_sums(pool) if by_staleness else self._priority_sums
        point = cumulative.dtype.type(rng.random() * cumulative[-1])
        slot = int(pool.replayable[cumulative.searchsorted(point, "right")])
        pool.mark_drawn((slot,))
        return slot

    def _priority_term(self, pool: LevelPool) -> np.ndarray:
        if self._by_priority is None:
            priorities = pool.priorities[pool.replayable]
            self._by_priority = self._weigh(priorities, self.transform, self.temperature)
        return self._by_priority

    def _staleness_term(self, pool: LevelPool) -> np.ndarray:
        if self.ages_may_be_silent and not pool.staleness.any():
            return self._priority_term(pool)
        return self._weigh(pool.staleness, self.staleness_transform, self.staleness_temperature)

    def _staleness_sums(self, pool: LevelPool) -> np.ndarray:
        """The usual staleness weights are the ages themselves, and need no normalising."""
        is_linear = self.staleness_transform == "power" and self.staleness_temperature == 1
        if is_linear and (sums := pool.staleness.cumsum())[-1]:
            return sums
        return self._staleness_term(pool).cumsum()

    def _weigh(self, values: np.ndarray, transform: str, temperature: float) -> np.ndarray:
        # Without staleness, a level scored 0 would otherwise never be drawn again.
        floor = 0.0 if self.staleness_coef > 0 else 1e-3
        return probabilities(values, transform, temperature, self.eps, floor)


class PrioritizedInBlocks(Prioritized):
    """The same mixture, but staleness stands still within one call, so that is one search."""

    def draw(self, pool: LevelPool, count: int, rng: np.random.Generator) -> np.ndarray:
        sums = self.distribution(pool).cumsum()
        slots = pool.replayable[sums.searchsorted(rng.random(count) * sums[-1], "right")]
        pool.mark_drawn(slots.tolist())
        return slots
