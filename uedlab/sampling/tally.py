"""What has happened to a pool's levels, for the logs. It never affects a draw."""

from typing import Any

import numpy as np

from uedlab.sampling.episodes import Episode
from uedlab.util.state import Stateful

# Where an episode's level came from.
FRESH, EDITED, REPLAYED = ORIGINS = range(3)
# The rows of `Tally.totals`.
EPISODES, SUCCESSES, OFFERS, ADMISSIONS = range(4)
_UNKNOWN = -1


class Tally(Stateful):
    """Counts by slot and by origin.

    Args:
        capacity: The pool's number of slots.

    Attributes:
        now: The current cycle. The trainer keeps it.
        entered: By slot, the cycle at which its level entered; -1 if it came with a checkpoint
            that had no tally.
        plays: By slot, its level's finished episodes.
        wins: By slot, how many of those were successes.
        totals: `EPISODES`, `SUCCESSES`, `OFFERS` and `ADMISSIONS` so far, each by origin.
        has_success_test: Whether any episode was judged.
        has_replayed: Whether any stored level has been handed out.
    """

    saved = ("has_success_test", "has_replayed")
    _COUNTS = ("entered", "plays", "wins", "totals")

    def __init__(self, capacity: int) -> None:
        # Lists, since they change an item at a time.
        self.entered, self.plays, self.wins = [_UNKNOWN] * capacity, [0] * capacity, [0] * capacity
        self.totals = [[0] * len(ORIGINS) for _ in range(4)]
        self.now, self.has_success_test, self.has_replayed = 0, False, False

    def played(self, episode: Episode, origin: int | None, slot: int | None) -> None:
        """Count an episode, if it finished, for its origin and its slot where those are known."""
        if not episode.finished:
            return
        self.has_success_test |= episode.judged
        won = int(episode.solved and episode.judged)
        if origin is not None:
            self.totals[EPISODES][origin] += 1
            self.totals[SUCCESSES][origin] += won
        if slot is not None:
            self.plays[slot] += 1
            self.wins[slot] += won

    def offered(self, origin: int, slot: int | None) -> None:
        """Count a new level that entered this slot, or with None was turned away."""
        self.totals[OFFERS][origin] += 1
        if slot is not None:
            self.totals[ADMISSIONS][origin] += 1
            self.entered[slot], self.plays[slot], self.wins[slot] = self.now, 0, 0

    def record_of(self, slot: int) -> tuple[int | None, float | None]:
        """A slot's plays and success rate, each None if it is not known."""
        if self.entered[slot] == _UNKNOWN:
            return None, None
        plays = self.plays[slot]
        return plays, self.wins[slot] / plays if plays and self.has_success_test else None

    def mean_age(self, slots: np.ndarray, chances: np.ndarray) -> float | None:
        """In cycles, of a level drawn from these slots with these chances."""
        entered = np.array(self.entered)[slots]
        weights = chances * (entered != _UNKNOWN)
        return float(np.average(self.now - entered, weights=weights)) if weights.any() else None

    def never_solved(self, slots: np.ndarray) -> float | None:
        """The share of these slots' levels with no success yet."""
        known = slots[np.array(self.entered)[slots] != _UNKNOWN]
        if not (self.has_success_test and len(known)):
            return None
        return float(np.mean(np.array(self.wins)[known] == 0))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {name: np.array(getattr(self, name)) for name in self._COUNTS}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name in self._COUNTS:
            setattr(self, name, state[name].tolist())
