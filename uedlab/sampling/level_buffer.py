"""Buffers whose ids name levels, which a ledger keeps."""

import copy
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from uedlab.sampling.buffer import Buffer, Rules
from uedlab.sampling.ledger import FRESH, OFFERS, History, Ledger
from uedlab.sampling.outcomes import Outcomes
from uedlab.util.errors import UserError

# From a count to that many fresh levels, and from parents to one child of each.
Make = Callable[[int], Any]
Edit = Callable[[list[Any]], Any]


class LevelBuffer(Buffer):
    """A new level gets an id and waits as a candidate. Its first feedback may earn it a slot.

    Args:
        capacity: How many levels it holds.
        rng: The source of all draws.
        rules: Its settings.
        ledger: An empty ledger, which only this buffer will change.
        make: Gives `sample` its fresh levels. Without it, new levels come by `propose` alone.
        edit: Gives `sample` its children.
        outcomes: The record that turns outcomes into scores, if not the default one.
    """

    saved: ClassVar[tuple[str, ...]] = ("ledger",)

    def __init__(
        self,
        capacity: int,
        rng: np.random.Generator,
        rules: Rules,
        ledger: Ledger,
        make: Make | None = None,
        edit: Edit | None = None,
        outcomes: Outcomes | None = None,
    ) -> None:
        super().__init__(capacity, rng, rules, outcomes)
        self.ledger = ledger
        self._make = make
        self._edit = edit

    def sample(self, count: int, replace: bool = True) -> np.ndarray:
        ids = super().sample(count, replace)
        self.ledger.expire(spare=count)
        return ids

    def replay(self, count: int, replace: bool = True) -> np.ndarray:
        ids = super().replay(count, replace)
        self.ledger.has_replayed |= len(ids) > 0
        return ids

    def levels(self, ids: ArrayLike) -> list[Any]:
        """A copy of the level behind each of (n,) ids."""
        histories = {level_id: self.ledger.get(level_id) for level_id in np.ravel(ids).tolist()}
        if not all(histories.values()):
            histories |= {history.id: history for history in self.ledger.departed}
        levels = []
        for level_id in np.ravel(ids).tolist():
            history = histories[level_id]
            if history is None:
                raise UserError(f"level {level_id} has left the buffer, and is no longer kept.")
            levels.append(copy.deepcopy(history.level))
        return levels

    @property
    def established(self) -> Container[int]:
        """The ids that are no newcomers: those that are stored."""
        return self.ledger.stored

    def propose(self, levels: Sequence[Any], parents: Sequence[History | None] = ()) -> np.ndarray:
        """Make levels from elsewhere candidates.

        Args:
            levels: n levels, which it keeps as they are.
            parents: For each, the history of the level that it was edited from, or None.

        Returns:
            (n,) int64 ids. A level that it knows already keeps its id.
        """
        ids = self._name(levels, parents)
        self.ledger.expire(spare=len(levels))
        return ids

    def reject(self, level_id: int) -> None:
        """Turn a candidate away, whatever its score would be."""
        self.ledger.turn_away(level_id)

    def forget(self, level_ids: Iterable[int]) -> None:
        """Drop any of these that are candidates. They do not count as turned away."""
        self.ledger.drop(level_ids)

    def choose_parents(self, levels: Iterable[Any]) -> None:
        """From now on, edit children from these levels, and not from replays."""
        # A level that it does not know stands in its children's ancestry as the id 0.
        self.ledger.parents = [
            self.ledger.look_up(level) or History(0, [], level) for level in levels
        ]

    def start_cycle(self, cycle: int) -> None:
        """Levels that enter from now on are logged as entering at this cycle."""
        self.ledger.now = cycle

    def count_episodes(
        self, histories: Sequence[History | None], finished: np.ndarray, outcomes: np.ndarray
    ) -> None:
        """Count n episodes for the logs.

        Args:
            histories: That of each episode's level, or None if it is no longer known.
            finished: (n,) whether each came to its end.
            outcomes: (n,) 1 for a success, 0 for a failure and NaN for no verdict.
        """
        ledger = self.ledger
        ledger.has_success_test |= not np.isnan(outcomes).all()
        rows = zip(histories, finished.tolist(), (outcomes == 1).tolist(), strict=True)
        for history, has_ended, won in rows:
            if history and has_ended:
                ledger.count(history, won)

    def _new_ids(self, count: int, children: int, taken: np.ndarray | None) -> np.ndarray:
        return np.concatenate([self._children(children), self._fresh(count - children)])

    def _children(self, count: int) -> np.ndarray:
        if not count:
            return np.empty(0, np.int64)
        assert self._edit
        chosen = self.ledger.parents
        if chosen:
            parents = [chosen[index] for index in self.rng.integers(len(chosen), size=count)]
        else:
            parents = [self.ledger.stored[level_id] for level_id in self.replay(count).tolist()]
        return self._name(self._edit([parent.level for parent in parents]), parents)

    def _fresh(self, count: int) -> np.ndarray:
        if not count:
            return np.empty(0, np.int64)
        if self._make is None:
            raise UserError("this buffer makes no levels. Use its `replay` and `propose`.")
        return self._name(self._make(count))

    def _name(self, levels: Sequence[Any], parents: Sequence[History | None] = ()) -> np.ndarray:
        """Enter levels in the ledger, and return their ids."""
        ledger = self.ledger
        ids = []
        for level, parent in zip(levels, parents or [None] * len(levels), strict=True):
            history = ledger.propose(level, parent)
            history.proposed_at = ledger.proposals
            if self.rules.proposals_age and history.id in ledger.stored:
                self.mark_drawn([self._slot_of[history.id]])  # it is about to be played
            ids.append(history.id)
        return np.array(ids, np.int64)

    def _offer(self, level_id: int, score: float) -> int | None:
        candidate = self.ledger.candidates.get(level_id)
        if candidate is None:  # it left while it was being played
            return None
        slot = self._slot_for(score)
        if slot is None:
            self.ledger.turn_away(level_id)
            return None
        evicted = self.ids.item(slot) if slot < self.size else None
        self.ledger.admit(level_id, evicted)
        staleness = max(self._age_of(candidate), 0) if self.rules.proposals_age else 0
        self.put(slot, level_id, score, staleness)
        return slot

    def _age_of(self, candidate: History) -> int:
        return self.ledger.proposals - candidate.proposed_at


class Shortlist(LevelBuffer):
    """SFL's buffer. A search fills it all at once, and each draw has its exact share of replays."""

    def refill(
        self, levels: Sequence[Any] | np.ndarray, scores: np.ndarray, record: np.ndarray
    ) -> None:
        """Store as many levels as fit in place of all that it holds, and turn the rest away.

        Args:
            levels: n levels, the best first.
            scores: (n,) their scores.
            record: (n, 2) how many episodes each has finished, and how many it won.
        """
        self.clear()
        self.ledger.clear()
        kept = min(len(levels), self.capacity)
        self.ledger.totals[OFFERS][FRESH] += len(levels) - kept
        for index in range(kept):
            history = self.ledger.propose(levels[index])
            history.plays, history.wins = record[index].tolist()
            self.take_score(history.id, scores.item(index))

    def _split(self, count: int) -> tuple[int, int]:
        return round(count * self.replay_probability()), 0


class FixedLevelBuffer(LevelBuffer):
    """The original PLR's buffer, which has room for all levels of a fixed set.

    Its fresh levels are those with no score yet. They stay candidates until they get one.

    Args:
        levels: The set. Levels with equal keys count once.
        capacity: How many distinct levels that is.
        rng: The source of all draws.
        rules: Its settings. With a `ramp` above 1, the share of replays is the buffer's fill.
        ledger: An empty ledger, with room for the whole set as candidates.
        in_order: Whether fresh levels are taken in turn, and not at random.
    """

    def __init__(
        self,
        levels: Sequence[Any],
        capacity: int,
        rng: np.random.Generator,
        rules: Rules,
        ledger: Ledger,
        in_order: bool,
    ) -> None:
        super().__init__(capacity, rng, rules, ledger)
        self._in_order = in_order
        self._name(levels)

    def replay_probability(self) -> float:
        if self.is_warm and (self.rules.ramp > 1 or self.fill == 1):
            return self.fill
        return super().replay_probability()

    @property
    def established(self) -> Container[int]:
        """No level of the set is a newcomer."""
        return range(self.ledger.proposals + 1)

    def forget(self, level_ids: Iterable[int]) -> None:
        """The levels of the set are never forgotten."""

    def take_score(self, level_id: int, score: float) -> None:
        is_first = self.find(level_id) is None
        # Every level of the set starts from a score of 0.
        super().take_score(level_id, self.rules.alpha * score if is_first else score)

    def _fresh(self, count: int) -> np.ndarray:
        if not count:
            return np.empty(0, np.int64)
        unscored = list(self.ledger.candidates.values())
        if self._in_order:
            places = (self.draws + np.arange(count)) % len(unscored)
        else:
            places = self.rng.integers(len(unscored), size=count)
        for place in places:  # here a fresh level counts as a draw, and makes the others staler
            self.draws += 1
            unscored[place].proposed_at = self.draws
        self.ledger.has_replayed = True
        return np.array([unscored[place].id for place in places], np.int64)

    def _ordered(self, ids: np.ndarray) -> np.ndarray:
        return ids if self._in_order else super()._ordered(ids)

    def _age_of(self, candidate: History) -> int:
        return self.draws - candidate.proposed_at
