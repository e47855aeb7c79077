"""The tables under `Curriculum`: ids in slots, and what is known of the levels that they name."""

import heapq
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from uedlab.util.state import Stateful

# Where an episode's level came from.
FRESH, EDITED, REPLAYED = ORIGINS = range(3)
# The rows of `Ledger.totals`.
EPISODES, SUCCESSES, OFFERS, ADMISSIONS = range(4)
_RECENT_RETURNS = 10
_COLUMNS = ("ids", "scores", "priorities", "drawn_at")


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


# Given a full pool and a newcomer's score: the slot that the newcomer takes, or None.
Admission = Callable[["LevelPool", float], int | None]


def over_lowest(pool: "LevelPool", score: float) -> int:
    """Always admit, in place of the lowest priority."""
    return int(pool.priorities.argmin())


def if_above_lowest(pool: "LevelPool", score: float) -> int | None:
    """Admit in place of the lowest priority, if the score is at least that."""
    slot = over_lowest(pool, score)
    return slot if score >= pool.priorities.item(slot) else None


def if_above_oldest_lowest(pool: "LevelPool", score: float) -> int | None:
    """As `if_above_lowest`, but a tie evicts the lowest id, so that equal scores take turns."""
    priority, _, slot = pool.oldest_lowest()
    return slot if score >= priority else None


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

    Attributes:
        ids: (capacity,) the id in each slot, of which the first `len(pool)` are filled.
        scores: (capacity,) each slot's score.
        draws: How many draws there have been.
    """

    saved: ClassVar[tuple[str, ...]] = ("size", "draws")

    def __init__(self, capacity: int, weighting: Weighting) -> None:
        self.capacity, self.weighting = capacity, weighting
        self.size = self.draws = 0
        self.ids, self.drawn_at = np.zeros((2, capacity), np.int64)
        self.scores, self.priorities = np.zeros((2, capacity))
        self._slot_of: dict[int | None, int] = {}
        # Of priority, id and slot, once `oldest_lowest` is asked. Outdated entries stay in it.
        self._heap: list[tuple[float, int, int]] = []

    def __len__(self) -> int:
        return self.size

    @property
    def staleness(self) -> np.ndarray:
        """Of each filled slot."""
        return self.draws - self.drawn_at[: self.size]

    @property
    def fill(self) -> float:
        """The share of slots that are filled."""
        return self.size / self.capacity

    def find(self, level_id: int | None) -> int | None:
        """The slot that holds this id, or None."""
        return self._slot_of.get(level_id)

    def distribution(self) -> np.ndarray:
        """The probability with which each filled slot would be drawn next."""
        return self.weighting.distribution(self) if self.size else np.empty(0)

    def oldest_lowest(self) -> tuple[float, int, int]:
        """The priority, id and slot of the lowest priority, and among equals of the lowest id."""
        heap = self._heap
        if not heap:
            columns = self.priorities[: self.size].tolist(), self.ids[: self.size].tolist()
            heap += sorted(zip(*columns, range(self.size), strict=True))
        while True:
            priority, level_id, slot = heap[0]
            if self._slot_of.get(level_id) == slot and self.priorities.item(slot) == priority:
                return heap[0]
            heapq.heappop(heap)

    def mark_drawn(self, slots: Sequence[int]) -> None:
        """Count a draw of each of these slots, in order."""
        for slot in slots:
            self.draws += 1
            self.drawn_at[slot] = self.draws
        self.weighting.note(slots, rescored=False)

    def put(self, slot: int, level_id: int, score: float, staleness: int = 0) -> None:
        """Give a level the first free slot, or a filled one."""
        if slot < self.size:
            del self._slot_of[self.ids.item(slot)]
        else:
            self.size += 1
        self._slot_of[level_id] = slot
        self.ids[slot], self.drawn_at[slot] = level_id, self.draws - staleness
        self.rescore(slot, score)

    def clear(self) -> None:
        """Empty every slot."""
        self.size, self._slot_of, self._heap = 0, {}, []

    def rescore(self, slot: int, score: float) -> None:
        """Set a slot's score, which ends any bonus that it had."""
        self.scores[slot] = self.priorities[slot] = score
        self.weighting.note((slot,), True)
        if len(self._heap) > 4 * self.capacity:
            self._heap = []
        elif self._heap:
            heapq.heappush(self._heap, (score, self.ids.item(slot), slot))

    def rescore_all(self, scores: np.ndarray) -> None:
        """Set the scores of all filled slots."""
        self.scores[: self.size] = self.priorities[: self.size] = scores
        self._heap = []
        self.weighting.note(range(self.size), rescored=True)

    def score_of(self, level_id: int | None) -> float | None:
        """A level's score without its bonus, or None if the pool does not hold it."""
        slot = self._slot_of.get(level_id)
        return None if slot is None else self.scores.item(slot)

    def add_bonus(self, level_ids: Iterable[int], bonus: float) -> None:
        """Add to these levels' priorities until each is next scored. Absent ids are skipped."""
        slots = [slot for slot in map(self.find, level_ids) if slot is not None]
        self.priorities[slots] += bonus
        self._heap = []
        self.weighting.note(slots, rescored=True)

    def state_dict(self) -> dict[str, Any]:
        columns = {name: getattr(self, name)[: self.size].copy() for name in _COLUMNS}
        return super().state_dict() | columns

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in _COLUMNS:
            getattr(self, name)[:] = 0
            getattr(self, name)[: self.size] = state[name][: self.size]
        self._slot_of = {one: slot for slot, one in enumerate(self.ids[: self.size].tolist())}
        self._heap = []
        self.weighting.note(range(self.size), rescored=True)


@dataclass(slots=True)
class History:
    """What is known of a level. A score sees it with the current episode included."""

    id: int
    # The ids of its parent, its parent's parent and so on, oldest first; 0 where one is unknown.
    ancestors: list[int] = field(default_factory=list)
    level: Any = None
    proposed_at: int = 0
    # The best undiscounted sum of the rewards that the learner saw.
    best_return: float = -np.inf
    # The latest such sums, each with the number of levels sampled by then.
    recent: list[tuple[int, float]] = field(default_factory=list)
    solved: bool = False
    # The cycle at which it entered the buffer. With None, `plays` and `wins` may lack some.
    entered: int | None = None
    plays: int = 0
    wins: int = 0

    def record(self, total: float, solved: bool, samples: int) -> None:
        """Note an episode's sum of rewards, and whether it was a success."""
        if solved:
            self.solved = True
        if total > self.best_return:
            self.best_return = total
        self.recent.append((samples, total))
        del self.recent[:-_RECENT_RETURNS]


class Ledger(Stateful):
    """The histories of a curriculum's levels, by id, and counts for the logs.

    A new level is a candidate until its first feedback. It is then stored or turned away.

    Args:
        key: Levels with equal keys share an id. With None, every new level gets its own.
        most_candidates: Beyond this many, the oldest are forgotten.

    Attributes:
        proposals: How many levels were proposed. Ids count them from 1.
        parents: If there are any, children are edited from these and not from drawn levels.
        now: The current cycle. The trainer keeps it.
        totals: `EPISODES`, `SUCCESSES`, `OFFERS` and `ADMISSIONS` so far, each by origin.
        has_success_test: Whether any episode was judged.
        has_replayed: Whether any stored level has been handed out.
    """

    saved = ("proposals", "totals", "has_success_test", "has_replayed")

    def __init__(self, key: Callable[[Any], bytes] | None, most_candidates: int) -> None:
        self._key, self._most_candidates = key, most_candidates
        self.stored: dict[int, History] = {}
        self.candidates: dict[int, History] = {}
        self.parents: list[History] = []
        # Those that left lately. Someone may have been given their ids and not yet their levels.
        self.departed: deque[History] = deque(maxlen=0 if key else most_candidates)
        self._by_key: dict[bytes, History] = {}
        self.proposals = self.now = 0
        self.totals = [[0] * len(ORIGINS) for _ in range(4)]
        self.has_success_test = self.has_replayed = False

    def get(self, level_id: int) -> History | None:
        """The history of a stored level or a candidate."""
        return self.stored.get(level_id) or self.candidates.get(level_id)

    def look_up(self, level: Any) -> History | None:
        """Likewise, by the level's key."""
        return self._by_key.get(self._key(level)) if self._key else None

    def propose(self, level: Any, parent: History | None = None) -> History:
        """Make a level a candidate, unless it is known already."""
        self.proposals += 1
        history = History(self.proposals, [*parent.ancestors, parent.id] if parent else [], level)
        if self._key:
            known = self._by_key.setdefault(self._key(level), history)
            if known is not history:
                return known
        self.candidates[history.id] = history
        return history

    def expire(self, spare: int) -> None:
        """Forget the oldest candidates that are too many, but never the latest `spare`."""
        excess = len(self.candidates) - max(self._most_candidates, spare)
        if excess > 0:
            self.drop([*self.candidates][:excess])

    def drop(self, level_ids: Iterable[int]) -> None:
        """Forget any of these that are candidates."""
        for level_id in level_ids:
            if level_id in self.candidates:
                self._forget(self.candidates.pop(level_id))

    def turn_away(self, level_id: int) -> None:
        """Count a candidate as offered, and forget it."""
        history = self.candidates.pop(level_id)
        self.totals[OFFERS][EDITED if history.ancestors else FRESH] += 1
        self._forget(history)

    def admit(self, level_id: int, evicted: int | None) -> None:
        """Store a candidate, in place of any evicted level."""
        if evicted is not None:
            self._forget(self.stored.pop(evicted))
        history = self.stored[level_id] = self.candidates.pop(level_id)
        history.entered, origin = self.now, EDITED if history.ancestors else FRESH
        if isinstance(history.level, np.ndarray):
            history.level = history.level.copy()  # a row would keep its whole batch alive
        self.totals[OFFERS][origin] += 1
        self.totals[ADMISSIONS][origin] += 1

    def clear(self) -> None:
        """Forget the stored levels."""
        while self.stored:
            self._forget(self.stored.popitem()[1])

    def origins(self, level_ids: Iterable[int]) -> np.ndarray:
        """Where each level in play came from. One that has left the buffer was a replay."""
        found = map(self.candidates.get, level_ids)
        return np.array(
            [REPLAYED if not one else EDITED if one.ancestors else FRESH for one in found], int
        )

    def count(self, history: History, won: bool) -> None:
        """Count a finished episode for its level, and for that level's origin."""
        origin = REPLAYED if history.id in self.stored else EDITED if history.ancestors else FRESH
        self.totals[EPISODES][origin] += 1
        history.plays += 1
        if won:
            self.totals[SUCCESSES][origin] += 1
            history.wins += 1

    def state_dict(self) -> dict[str, Any]:
        groups = {
            "stored": _packed([*self.stored.values()]),
            "candidates": _packed([*self.candidates.values()]),
            "parents": _packed(self.parents),
        }
        return super().state_dict() | groups

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stored, candidates, parents = (
            _unpacked(state[group]) for group in ("stored", "candidates", "parents")
        )
        super().load_state_dict(state)
        self.stored = {one.id: one for one in stored}
        self.candidates, self.parents = {one.id: one for one in candidates}, parents
        self.departed.clear()
        if self._key:
            self._by_key = {self._key(one.level): one for one in candidates + stored}

    def _forget(self, history: History) -> None:
        self.departed.append(history)
        if self._key:
            self._by_key.pop(self._key(history.level), None)


def _packed(histories: list[History]) -> dict[str, Any]:
    """A column for each field. JSON has no infinity, so None stands for a missing best return."""
    columns = {name: [getattr(one, name) for one in histories] for name in History.__slots__}
    columns["best_return"] = [None if one == -np.inf else one for one in columns["best_return"]]
    return columns | {name: [*map(list, columns[name])] for name in ("ancestors", "recent")}


def _unpacked(columns: dict[str, Any]) -> list[History]:
    rows = zip(*(columns[name] for name in History.__slots__), strict=True)
    histories = [History(*row) for row in rows]
    for one in histories:
        one.ancestors, one.recent = list(one.ancestors), list(one.recent)
        one.best_return = -np.inf if one.best_return is None else one.best_return
    return histories
