"""The table under every buffer: ids in slots, their scores, and who gives way to a newcomer."""

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from uedlab.util.state import Stateful

_COLUMNS = ("ids", "scores", "priorities", "drawn_at")
# The heap is built anew once it has this many entries for each slot.
_MOST_HEAP_ENTRIES = 4


class Weighting(ABC):
    """How a pool turns priorities and staleness into draws. Each pool has its own."""

    @abstractmethod
    def distribution(self, pool: "LevelPool") -> np.ndarray:
        """The probability of each filled slot."""

    @abstractmethod
    def draw(self, pool: "LevelPool", count: int, rng: np.random.Generator) -> np.ndarray:
        """`count` slots, each of which it marks as drawn."""

    def note(self, slots: Iterable[int], rescored: bool) -> None:  # noqa: B027
        """Hear that these slots were drawn or rescored, for the sake of anything cached."""


class LevelPool(Stateful):
    """Level ids with their scores. It knows nothing of episodes, or of what a level is.

    Slots fill from 0 upwards. A level's priority is its score plus any bonus, and its staleness
    is the number of draws since it was last drawn.

    Args:
        capacity: The number of slots.
        weighting: How levels are drawn.

    Attributes:
        size: How many slots are filled.
        draws: How many draws there have been.
        ids: (capacity,) the id in each slot.
        scores: (capacity,) each slot's score.
        priorities: (capacity,) each slot's priority.
        drawn_at: (capacity,) what `draws` was when each slot was last drawn.
    """

    saved: ClassVar[tuple[str, ...]] = ("size", "draws")

    def __init__(self, capacity: int, weighting: Weighting) -> None:
        self.capacity = capacity
        self.weighting = weighting
        self.size = 0
        self.draws = 0
        self.ids = np.zeros(capacity, np.int64)
        self.scores = np.zeros(capacity)
        self.priorities = np.zeros(capacity)
        self.drawn_at = np.zeros(capacity, np.int64)
        self._slot_of: dict[int | None, int] = {}
        # Entries of priority, id and slot, for `oldest_lowest`. It is empty until that needs it.
        self._heap: list[tuple[float, int, int]] = []

    def __len__(self) -> int:
        return self.size

    @property
    def fill(self) -> float:
        """The share of slots that are filled."""
        return self.size / self.capacity

    @property
    def staleness(self) -> np.ndarray:
        """(size,) that of each filled slot."""
        return self.draws - self.drawn_at[: self.size]

    def find(self, level_id: int | None) -> int | None:
        """The slot that holds this id, or None."""
        return self._slot_of.get(level_id)

    def score_of(self, level_id: int | None) -> float | None:
        """A level's score without its bonus, or None if the pool does not hold it."""
        slot = self._slot_of.get(level_id)
        return None if slot is None else self.scores.item(slot)

    def distribution(self) -> np.ndarray:
        """(size,) the probability with which each filled slot would be drawn next."""
        return self.weighting.distribution(self) if self.size else np.empty(0)

    def oldest_lowest(self) -> int:
        """The slot of the lowest priority, and among equals of the lowest id."""
        if not self._heap:
            priorities = self.priorities[: self.size].tolist()
            ids = self.ids[: self.size].tolist()
            self._heap = sorted(zip(priorities, ids, range(self.size), strict=True))
        # A new score only adds an entry. The old one stays until it comes to the top.
        while True:
            priority, level_id, slot = self._heap[0]
            if self._slot_of.get(level_id) == slot and self.priorities.item(slot) == priority:
                return slot
            heapq.heappop(self._heap)

    def mark_drawn(self, slots: Sequence[int]) -> None:
        """Count a draw of each of these slots, in order."""
        for slot in slots:
            self.draws += 1
            self.drawn_at[slot] = self.draws
        self.weighting.note(slots, rescored=False)

    def grow_staler(self, draws: int) -> None:
        """Count draws that were of no slot."""
        self.draws += draws

    def put(self, slot: int, level_id: int, score: float, staleness: int = 0) -> None:
        """Give a level the first free slot, or a filled one."""
        if slot < self.size:
            del self._slot_of[self.ids.item(slot)]
        else:
            self.size += 1
        self._slot_of[level_id] = slot
        self.ids[slot] = level_id
        self.drawn_at[slot] = self.draws - staleness
        self.rescore(slot, score)

    def clear(self) -> None:
        """Empty every slot."""
        self.size = 0
        self._slot_of = {}
        self._heap = []

    def rescore(self, slot: int, score: float) -> None:
        """Set a slot's score, which ends any bonus that it had."""
        self.scores[slot] = score
        self.priorities[slot] = score
        self.weighting.note((slot,), rescored=True)
        if len(self._heap) > _MOST_HEAP_ENTRIES * self.capacity:
            self._heap = []
        elif self._heap:
            heapq.heappush(self._heap, (score, self.ids.item(slot), slot))

    def rescore_all(self, scores: np.ndarray) -> None:
        """Set the (size,) scores of all filled slots."""
        self.scores[: self.size] = scores
        self.priorities[: self.size] = scores
        self._priorities_changed(range(self.size))

    def add_bonus(self, level_ids: Iterable[int], bonus: float) -> None:
        """Add to these levels' priorities until each is next scored. Absent ids are skipped."""
        slots = [slot for slot in map(self.find, level_ids) if slot is not None]
        self.priorities[slots] += bonus
        self._priorities_changed(slots)

    def state_dict(self) -> dict[str, Any]:
        columns = {name: getattr(self, name)[: self.size].copy() for name in _COLUMNS}
        return super().state_dict() | columns

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in _COLUMNS:
            column = np.zeros(self.capacity, getattr(self, name).dtype)
            column[: self.size] = state[name][: self.size]
            setattr(self, name, column)
        ids = self.ids[: self.size].tolist()
        self._slot_of = {level_id: slot for slot, level_id in enumerate(ids)}
        self._priorities_changed(range(self.size))

    def _priorities_changed(self, slots: Iterable[int]) -> None:
        self._heap = []
        self.weighting.note(slots, rescored=True)


# Given a full pool and a newcomer's score: the slot that the newcomer takes, or None.
Admission = Callable[[LevelPool, float], int | None]


def over_lowest(pool: LevelPool, score: float) -> int:
    """Always admit, in place of the lowest priority."""
    return int(pool.priorities.argmin())


def if_above_lowest(pool: LevelPool, score: float) -> int | None:
    """Admit in place of the lowest priority, if the score is at least that."""
    slot = over_lowest(pool, score)
    return slot if score >= pool.priorities.item(slot) else None


def if_above_oldest_lowest(pool: LevelPool, score: float) -> int | None:
    """As `if_above_lowest`, but a tie evicts the lowest id, so that equal scores take turns."""
    slot = pool.oldest_lowest()
    return slot if score >= pool.priorities.item(slot) else None


def if_above_least_likely(pool: LevelPool, score: float) -> int | None:
    """Admit in place of the level least likely to be drawn, if the score is at least its own."""
    if score < pool.priorities.min():  # spares working out the distribution
        return None
    slot = int(pool.distribution().argmin())
    return slot if score >= pool.priorities.item(slot) else None
