"""What a buffer knows of its levels: the level behind each id, its history, and counts for logs."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from uedlab.util.state import Stateful

# Where an episode's level came from.
FRESH, EDITED, REPLAYED = ORIGINS = range(3)
# The rows of `Ledger.totals`.
EPISODES, SUCCESSES, OFFERS, ADMISSIONS = _COUNTS = range(4)
# The lists of histories in a ledger's state.
_GROUPS = ("stored", "candidates", "parents")
_RECENT_RETURNS = 10


@dataclass(slots=True)
class History:
    """What is known of a level. A score sees it with the current episode included.

    Attributes:
        id: The level's id.
        ancestors: The ids of the levels that it was edited from, oldest first; 0 for one unknown.
        level: The level itself.
        proposed_at: When it was last proposed, which decides how stale it enters the buffer.
        best_return: The best undiscounted sum of the rewards that the learner saw.
        recent: The latest such sums, each after the number of levels sampled by then.
        solved: Whether any scored episode was a success.
        entered: The cycle at which it entered the buffer. With None, the counts may lack some.
        plays: Its finished episodes.
        wins: The successes among them.
    """

    id: int
    ancestors: list[int] = field(default_factory=list)
    level: Any = None
    proposed_at: int = 0
    best_return: float = -np.inf
    recent: list[tuple[int, float]] = field(default_factory=list)
    solved: bool = False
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
    """The histories of a buffer's levels, by id. Only its buffer adds and removes them.

    A new level is a candidate until its first feedback. It is then stored or turned away.

    Args:
        key: Levels with equal keys share an id. With None, every new level gets its own.
        most_candidates: Beyond this many, the oldest are forgotten.

    Attributes:
        stored: The levels in the buffer's slots.
        candidates: The levels that await their first feedback, oldest first.
        parents: If there are any, children are edited from these and not from drawn levels.
        departed: Without a `key`, the levels that left lately. Another trainer may have been given
            their ids, and not yet have asked for the levels.
        repeats: By id, how often the generator has made a known level again, less the episodes on
            it that have been counted as fresh. A task with few levels soon has no others.
        proposals: How many levels were proposed. Ids count them from 1.
        now: The current cycle.
        totals: `EPISODES`, `SUCCESSES`, `OFFERS` and `ADMISSIONS` so far, each by origin.
        has_success_test: Whether any episode was judged.
        has_replayed: Whether any stored level has been handed out.
    """

    saved = ("proposals", "totals", "has_success_test", "has_replayed")

    def __init__(self, key: Callable[[Any], bytes] | None, most_candidates: int) -> None:
        self._key = key
        self._most_candidates = most_candidates
        self._by_key: dict[bytes | None, History] = {}
        self._key_of: dict[int, bytes] = {}
        self.stored: dict[int, History] = {}
        self.candidates: dict[int, History] = {}
        self.parents: list[History] = []
        self.departed: deque[History] = deque(maxlen=most_candidates)
        self.repeats: Counter[int] = Counter()
        self.proposals = 0
        self.now = 0
        self.totals = [[0 for _ in ORIGINS] for _ in _COUNTS]
        self.has_success_test = False
        self.has_replayed = False

    def get(self, level_id: int) -> History | None:
        """The history of a stored level or a candidate."""
        return self.stored.get(level_id) or self.candidates.get(level_id)

    def look_up(self, level: Any) -> History | None:
        """Likewise, by the level's content."""
        return self._by_key.get(self._key(level)) if self._key else None

    def origin(self, level_id: int) -> int:
        """Where a level in play came from. One that has left the buffer was a replay."""
        candidate = self.candidates.get(level_id)
        if candidate is None:
            return REPLAYED
        return EDITED if candidate.ancestors else FRESH

    def origins(self, level_ids: Iterable[int], have_ended: bool = False) -> np.ndarray:
        """(n,) the origins of n episodes. Those that `have_ended` use up their levels' repeats."""
        repeats = self.repeats if have_ended else self.repeats.copy()
        origins = []
        for level_id in level_ids:
            if level_id in repeats:
                origins.append(FRESH)
                repeats[level_id] -= 1
                if not repeats[level_id]:
                    del repeats[level_id]
            else:
                origins.append(self.origin(level_id))
        return np.array(origins, int)

    def propose(self, level: Any, parent: History | None = None) -> History:
        """Make a level a candidate, unless it is known already."""
        self.proposals += 1
        key = self._key(level) if self._key else None
        if key in self._by_key:
            known = self._by_key[key]
            if parent is None:
                self.repeats[known.id] += 1
            return known
        ancestors = [*parent.ancestors, parent.id] if parent else []
        history = History(self.proposals, ancestors, level)
        self.candidates[history.id] = history
        if key is not None:
            self._by_key[key] = history
            self._key_of[history.id] = key
        return history

    def admit(self, level_id: int, evicted: int | None) -> None:
        """Store a candidate, in place of any evicted level."""
        if evicted is not None:
            self._forget(self.stored.pop(evicted))
        origin = self.origin(level_id)
        self.totals[OFFERS][origin] += 1
        self.totals[ADMISSIONS][origin] += 1
        history = self.candidates.pop(level_id)
        history.entered = self.now
        if isinstance(history.level, np.ndarray):
            history.level = history.level.copy()  # a row would keep its whole batch alive
        self.stored[level_id] = history

    def turn_away(self, level_id: int) -> None:
        """Count a candidate as offered, and forget it."""
        self.totals[OFFERS][self.origin(level_id)] += 1
        self._forget(self.candidates.pop(level_id))

    def drop(self, level_ids: Iterable[int]) -> None:
        """Forget any of these that are candidates."""
        for level_id in level_ids:
            if level_id in self.candidates:
                self._forget(self.candidates.pop(level_id))

    def expire(self, spare: int) -> None:
        """Forget the oldest candidates that are too many, but never the latest `spare`."""
        excess = len(self.candidates) - max(self._most_candidates, spare)
        if excess > 0:
            self.drop(list(islice(self.candidates, excess)))

    def clear(self) -> None:
        """Forget the stored levels."""
        for history in self.stored.values():
            self._forget(history)
        self.stored.clear()

    def count(self, history: History, won: bool) -> None:
        """Count a finished episode for its level, and for that level's origin."""
        origin = REPLAYED if history.id in self.stored else EDITED if history.ancestors else FRESH
        self.totals[EPISODES][origin] += 1
        history.plays += 1
        if won:
            self.totals[SUCCESSES][origin] += 1
            history.wins += 1

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {
            "stored": _as_columns(list(self.stored.values())),
            "candidates": _as_columns(list(self.candidates.values())),
            "parents": _as_columns(self.parents),
        }
        if self.repeats:  # most tasks have none
            state["repeats"] = [[level_id, count] for level_id, count in self.repeats.items()]
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stored = _from_columns(state["stored"])
        candidates = _from_columns(state["candidates"])
        parents = _from_columns(state["parents"])
        super().load_state_dict(state)
        self.stored = {history.id: history for history in stored}
        self.candidates = {history.id: history for history in candidates}
        self.parents = parents
        self.repeats = Counter(dict(state.get("repeats", [])))
        self.departed.clear()
        if self._key:
            histories = candidates + stored
            self._key_of = {history.id: self._key(history.level) for history in histories}
            self._by_key = {self._key_of[history.id]: history for history in histories}

    def _forget(self, history: History) -> None:
        self.repeats.pop(history.id, None)
        if self._key:
            self._by_key.pop(self._key_of.pop(history.id), None)
        else:
            self.departed.append(history)


def with_levels(state: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    """A ledger's state, with each of its lists of levels converted."""
    groups = {name: state[name] | {"level": convert(state[name]["level"])} for name in _GROUPS}
    return state | groups


def _as_columns(histories: list[History]) -> dict[str, Any]:
    """A list for each field."""
    columns = {name: [getattr(row, name) for row in histories] for name in History.__slots__}
    columns["ancestors"] = [list(ancestors) for ancestors in columns["ancestors"]]
    columns["recent"] = [list(recent) for recent in columns["recent"]]
    # JSON has no infinity.
    columns["best_return"] = [None if best == -np.inf else best for best in columns["best_return"]]
    return columns


def _from_columns(columns: dict[str, Any]) -> list[History]:
    rows = zip(*(columns[name] for name in History.__slots__), strict=True)
    histories = [History(*row) for row in rows]
    for history in histories:
        history.ancestors = list(history.ancestors)
        history.recent = list(history.recent)
        if history.best_return is None:
            history.best_return = -np.inf
    return histories
