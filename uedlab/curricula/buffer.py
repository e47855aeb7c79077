"""The replay buffer of PLR (Jiang et al., 2021): scores, staleness, admission and lineage."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any, ClassVar

import numpy as np

from uedlab.curricula.scores import History
from uedlab.curricula.settings import ReplaySettings
from uedlab.curricula.store import LevelKey, LevelStore
from uedlab.curricula.transforms import probabilities
from uedlab.envs.vector import Levels
from uedlab.util.state import Stateful

# One per level: the level that it was edited from, or None.
Parents = Levels | Sequence[np.ndarray | None]


class LevelBuffer(Stateful):
    """Knows nothing of episodes: it is told scores, and gives slots to replay."""

    saved: ClassVar[tuple[str, ...]] = ("store", "scores", "drawn_at", "draws", "proposals")

    def __init__(self, settings: ReplaySettings, key: LevelKey = np.ndarray.tobytes) -> None:
        self.settings = settings
        self.store = LevelStore(settings.level_replay_seed_buffer_size, key)
        self.scores = np.zeros(self.store.capacity)
        # Staleness is the number of draws since `drawn_at`.
        self.drawn_at = np.zeros(self.store.capacity, np.int64)
        self.histories: list[History] = []
        self.draws = self.proposals = 0
        # The latest batch's levels that await a first score. A history's id numbers its proposal.
        self._candidates: dict[bytes, History] = {}
        # Worked out from the scores, and kept until one changes.
        self._by_score: np.ndarray | None = None
        self._score_sums: np.ndarray | None = None
        self._slots = np.arange(self.store.capacity)

    @property
    def replayable(self) -> np.ndarray:
        """The slots that can be drawn."""
        return self._slots[: len(self.store)]

    @property
    def staleness(self) -> np.ndarray:
        return self.draws - self.drawn_at[: len(self.store)]

    @property
    def fill(self) -> float:
        return len(self.store) / self.store.capacity

    @property
    def is_warm(self) -> bool:
        """Whether it is full enough to replay."""
        return self.fill > 0 and self.fill >= self.settings.level_replay_rho

    def replay_probability(self) -> float:
        settings = self.settings
        if not self.is_warm:
            return 0.0
        if settings.level_replay_schedule == "fixed":
            return settings.level_replay_prob
        return min(self.fill, settings.level_replay_prob)

    def distribution(self) -> np.ndarray:
        """The probability of each replayable slot."""
        share = self.settings.staleness_coef
        return (1 - share) * self._score_term() + share * self._staleness_term()

    def draw(self, rng: np.random.Generator) -> int:
        """One slot. Every draw changes staleness, so a batch is drawn one by one."""
        by_staleness = rng.random() < self.settings.staleness_coef
        if self._score_sums is None and not by_staleness:
            self._score_sums = self._score_term().cumsum()
        cumulative: Any = self._staleness_sums() if by_staleness else self._score_sums
        point = cumulative.dtype.type(rng.random() * cumulative[-1])
        slot = int(self.replayable[cumulative.searchsorted(point, "right")])
        self.mark_drawn(slot)
        return slot

    def mark_drawn(self, slot: int) -> None:
        self.draws += 1
        self.drawn_at[slot] = self.draws

    def propose(self, levels: Levels, parents: Parents | None = None) -> None:
        """Announce a batch of new levels. Those of the last batch that got no score are dropped."""
        self._candidates = {}
        for index, level in enumerate(levels):
            self.proposals += 1
            if (slot := self.store.find(level)) is not None:
                self._proposed_again(slot)
                continue
            edited_from = None if parents is None else parents[index]
            parent = None if edited_from is None else self.history(edited_from)
            ancestors = [*parent.ancestors, parent.id] if parent else []
            self._candidates[self.store.key(level)] = History(self.proposals, ancestors)

    def history(self, level: np.ndarray) -> History | None:
        """None for a level that is neither held nor a candidate."""
        slot = self.store.find(level)
        return self._candidates.get(self.store.key(level)) if slot is None else self.histories[slot]

    def score(self, level: np.ndarray, mean: float, highest: float) -> None:
        """Take one episode's score: update a held level, or decide on a candidate."""
        if (slot := self.store.find(level)) is not None:
            alpha, coef = (
                self.settings.level_replay_alpha,
                self.settings.level_replay_max_score_coef,
            )
            newest = coef * highest + (1 - coef) * mean
            self._set_score(slot, (1 - alpha) * self.scores[slot] + alpha * newest)
        elif (history := self._candidates.pop(self.store.key(level), None)) is not None:
            self._admit(level, mean, history)

    def _admit(self, level: np.ndarray, score: float, history: History) -> None:
        slot = len(self.store)
        if slot == self.store.capacity:
            if score < self.scores.min():
                return
            by_score = self.settings.level_replay_seed_buffer_priority == "score"
            slot = int((self.scores if by_score else self.distribution()).argmin())
            if score < self.scores[slot]:
                return
        self.store.put(slot, level)
        self.histories[slot : slot + 1] = [history]
        self.drawn_at[slot] = self.draws - self._age_on_entry(history)
        self._set_score(slot, score)

    def _proposed_again(self, slot: int) -> None:
        self.mark_drawn(slot)

    def _age_on_entry(self, history: History) -> int:
        return self.proposals - history.id

    def _set_score(self, slot: int, score: float) -> None:
        self.scores[slot], self._by_score, self._score_sums = score, None, None

    def _score_term(self) -> np.ndarray:
        if self._by_score is None:
            transform = self.settings.level_replay_score_transform
            temperature = self.settings.level_replay_temperature
            self._by_score = self._weigh(self.scores[self.replayable], transform, temperature)
        return self._by_score

    def _staleness_term(self) -> np.ndarray:
        transform = self.settings.staleness_transform
        return self._weigh(self.staleness, transform, self.settings.staleness_temperature)

    def _staleness_sums(self) -> np.ndarray:
        """The usual staleness weights are the ages themselves, and need no normalising."""
        is_linear = (self.settings.staleness_transform, self.settings.staleness_temperature) == (
            "power",
            1,
        )
        if is_linear and (sums := self.staleness.cumsum())[-1]:
            return sums
        return self._staleness_term().cumsum()

    def _weigh(self, values: np.ndarray, transform: str, temperature: float) -> np.ndarray:
        # Without staleness, a level scored 0 would otherwise never be drawn again.
        floor = 0.0 if self.settings.staleness_coef > 0 else 1e-3
        return probabilities(values, transform, temperature, self.settings.level_replay_eps, floor)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "histories": [astuple(one) for one in self.histories]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.histories = [History(*fields) for fields in state["histories"]]
        self._candidates, self._by_score, self._score_sums = {}, None, None


class ParallelBuffer(LevelBuffer):
    """The parallel methods' ages: only draws count, and a newcomer's age is 0."""

    def _proposed_again(self, slot: int) -> None:
        pass

    def _age_on_entry(self, history: History) -> int:
        return 0

    def _staleness_term(self) -> np.ndarray:
        return super()._staleness_term() if self.staleness.any() else self._score_term()


class FixedBuffer(LevelBuffer):
    """A set of levels known up front. Only those scored at least once are replayable."""

    saved = ("scored",)

    def __init__(
        self, levels: Levels, settings: ReplaySettings, key: LevelKey = np.ndarray.tobytes
    ) -> None:
        distinct = list({key(level): level for level in levels}.values())
        size = {"level_replay_seed_buffer_size": len(distinct)}
        super().__init__(settings.model_copy(update=size), key)
        for slot, level in enumerate(distinct):
            self.store.put(slot, level)
            self.histories.append(History(slot + 1))
        self.scored = np.zeros(len(distinct), bool)

    @property
    def replayable(self) -> np.ndarray:
        return np.flatnonzero(self.scored)

    @property
    def staleness(self) -> np.ndarray:
        return super().staleness[self.scored]

    @property
    def fill(self) -> float:
        return float(self.scored.mean())

    def replay_probability(self) -> float:
        if not self.is_warm:
            return 0.0
        fixed = self.settings.level_replay_schedule == "fixed" and self.fill < 1
        return self.settings.level_replay_prob if fixed else self.fill

    def draw(self, rng: np.random.Generator) -> int:
        strategy = self.settings.level_replay_strategy
        if strategy == "sequential":
            slot = self.draws % len(self.store)
        elif strategy == "random":
            slot = int(rng.integers(len(self.store)))
        elif rng.random() < self.replay_probability():
            return super().draw(rng)
        else:
            slot = int(rng.choice(np.flatnonzero(~self.scored)))
        self.mark_drawn(slot)
        return slot

    def _set_score(self, slot: int, score: float) -> None:
        self.scored[slot] = True
        super()._set_score(slot, score)
