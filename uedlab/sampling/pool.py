"""The level pool under every replay method: ids in slots, with scores and staleness."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np

from uedlab.util.state import Stateful


class Weighting(ABC):
    """How a pool turns priorities and staleness into draws. Each pool has its own."""

    @abstractmethod
    def distribution(self, pool: "LevelPool") -> np.ndarray:
        """The probability of each of `pool.replayable`."""

    @abstractmethod
    def draw(self, pool: "LevelPool", count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` slots, each of which it marks as drawn."""

    def note(self, slots: Iterable[int], rescored: bool) -> None:  # noqa: B027
        """Hear that these slots were drawn or rescored, for the sake of anything cached."""


# Given a full pool and a newcomer's score: the slot that the newcomer takes, or None.
Admission = Callable[["LevelPool", float], int | None]


def over_lowest(pool: "LevelPool", score: float) -> int:
    """Always admit, in place of the lowest priority."""
    return int(pool.priorities.argmin())


def if_above_lowest(pool: "LevelPool", score: float) -> int | None:
    """Admit in place of the lowest priority, if the score is at least that."""
    slot = over_lowest(pool, score)
    return slot if score >= pool.priorities[slot] else None


def if_above_oldest_lowest(pool: "LevelPool", score: float) -> int | None:
    """As `if_above_lowest`, but a tie evicts the lowest id, so that equal scores take turns."""
    if (slot := if_above_lowest(pool, score)) is None or score > pool.priorities[slot]:
        return slot
    tied = np.flatnonzero(pool.priorities == score)
    return tied.item(pool.ids[tied].argmin())


def if_above_least_likely(pool: "LevelPool", score: float) -> int | None:
    """Admit in place of the level least likely to be drawn, if the score is at least its own."""
    if score < pool.priorities.min():  # spares working out the distribution
        return None
    slot = int(pool.distribution().argmin())
    return slot if score >= pool.priorities[slot] else None


class LevelPool(Stateful):
    """Level ids with their scores. It knows nothing of episodes, or of what a level is.

    Slots fill from 0 upwards. A level's priority is its score plus any bonus, and its staleness
    is the number of draws since it was last drawn.

    Args:
        capacity: The number of slots.
        weighting: How levels are drawn.
        admission: Which level a newcomer replaces once the pool is full.

    Attributes:
        ids: (capacity,) the id in each slot, of which the first `len(pool)` are filled.
        scores: (capacity,) each slot's score.
        draws: How many draws there have been.
    """

    saved: ClassVar[tuple[str, ...]] = ("size", "ids", "scores", "priorities", "drawn_at", "draws")

    def __init__(
        self, capacity: int, weighting: Weighting, admission: Admission = over_lowest
    ) -> None:
        self.capacity, self.weighting, self.admission = capacity, weighting, admission
        self.size = self.draws = 0
        self.ids, self.drawn_at = np.zeros((2, capacity), np.int64)
        self.scores, self.priorities = np.zeros((2, capacity))
        self._slot_of: dict[int | None, int] = {}
        self._slots = np.arange(capacity)

    def __len__(self) -> int:
        return self.size

    @property
    def replayable(self) -> np.ndarray:
        """The slots that can be drawn."""
        return self._slots[: self.size]

    @property
    def staleness(self) -> np.ndarray:
        """Of each replayable slot."""
        return self.draws - self.drawn_at[: self.size]

    @property
    def fill(self) -> float:
        """The share of slots that can be drawn."""
        return len(self.replayable) / self.capacity

    def find(self, level_id: int | None) -> int | None:
        """The slot that holds this id, or None."""
        return self._slot_of.get(level_id)

    def distribution(self) -> np.ndarray:
        """The probability with which each replayable slot would be drawn next."""
        return self.weighting.distribution(self) if len(self.replayable) else np.empty(0)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count,) slots, drawn with replacement."""
        return self.weighting.draw(self, count, rng)

    def mark_drawn(self, slots: Iterable[int]) -> None:
        """Count a draw of each of these slots, in order."""
        for slot in slots:
            self.draws += 1
            self.drawn_at[slot] = self.draws
        self.weighting.note(slots, rescored=False)

    def offer(self, level_id: int, score: float, age: int = 0) -> int | None:
        """Ask for a slot for a new level.

        Args:
            level_id: An id that the pool does not hold.
            score: The level's first score.
            age: Its staleness on entry.

        Returns:
            Its slot, or None if it was turned away.
        """
        slot = self.size if self.size < self.capacity else self.admission(self, score)
        if slot is None:
            return None
        if slot < self.size:
            del self._slot_of[self.ids.item(slot)]
        self.size, self._slot_of[level_id] = max(self.size, slot + 1), slot
        self.ids[slot], self.drawn_at[slot] = level_id, self.draws - age
        self.rescore(slot, score)
        return slot

    def rescore(self, slot: int, score: float) -> None:
        """Set a slot's score, which ends any bonus that it had."""
        self.scores[slot] = self.priorities[slot] = score
        self.weighting.note((slot,), rescored=True)

    def rescore_all(self, scores: np.ndarray) -> None:
        """Set the scores of all filled slots."""
        self.scores[: self.size] = self.priorities[: self.size] = scores
        self.weighting.note(range(self.size), rescored=True)

    def score_of(self, level_id: int | None) -> float | None:
        """A level's score without its bonus, or None if the pool does not hold it."""
        return None if (slot := self.find(level_id)) is None else self.scores.item(slot)

    def add_bonus(self, level_ids: Iterable[int], bonus: float) -> None:
        """Add to these levels' priorities until each is next scored. Absent ids are skipped."""
        slots = [slot for slot in map(self.find, level_ids) if slot is not None]
        self.priorities[slots] += bonus
        self.weighting.note(slots, rescored=True)

    def replace_all(self, level_ids: np.ndarray, scores: np.ndarray) -> None:
        """Hold these levels, in this order, and no others. They must be at least as many."""
        self.size = len(level_ids)
        self.ids[: self.size], self.drawn_at[: self.size] = level_ids, self.draws
        self.scores[: self.size] = self.priorities[: self.size] = scores
        self._reindex()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._reindex()

    def _reindex(self) -> None:
        self._slot_of = {one: slot for slot, one in enumerate(self.ids[: self.size].tolist())}
        self.weighting.note(range(self.size), rescored=True)


class FixedPool(LevelPool):
    """Levels that are all known up front. Only those scored at least once are replayable."""

    saved = ("scored",)

    def __init__(self, level_ids: np.ndarray, weighting: Weighting) -> None:
        super().__init__(len(level_ids), weighting)
        self.replace_all(level_ids, np.zeros(self.capacity))
        self.scored = np.zeros(self.capacity, bool)

    @property
    def replayable(self) -> np.ndarray:
        return np.flatnonzero(self.scored)

    @property
    def staleness(self) -> np.ndarray:
        return super().staleness[self.scored]

    def rescore(self, slot: int, score: float) -> None:
        self.scored[slot] = True
        super().rescore(slot, score)
