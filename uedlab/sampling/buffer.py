"""The replay buffer: each draw is a stored id or a new one, and feedback decides which ids stay.

Every replay method has one, and so has `Curriculum`. It trusts its arguments. Subclasses say where
new ids come from: `level_buffer.py` for levels, and `id_buffers.py` for tasks and reset seeds.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from uedlab.sampling.outcomes import Outcomes
from uedlab.sampling.slots import Admission, LevelPool, Weighting, over_lowest
from uedlab.sampling.weighting import Proportional
from uedlab.util.errors import UserError

# Rounds of redrawing duplicates, after which a pass over the whole buffer is the quicker way.
_REDRAWS = 8


@dataclass
class Rules:
    """The settings in which the replay methods differ.

    Attributes:
        weighting: How stored levels are drawn.
        admission: Which level a newcomer replaces once the buffer is full.
        replay_prob: The share of replays.
        child_prob: The share of children, which are edits of stored levels.
        least_fill: Below this fill, all levels are fresh.
        ramp: The share of replays is at most the buffer's size over this.
        alpha: The weight of a level's newest score.
        proposals_age: Whether proposing a level makes the others staler, as in dcd.
    """

    weighting: Weighting = field(default_factory=Proportional)
    admission: Admission = over_lowest
    replay_prob: float = 0.0
    child_prob: float = 0.0
    least_fill: float = 0.0
    ramp: int = 1
    alpha: float = 1.0
    proposals_age: bool = False


class Buffer(LevelPool, ABC):
    """Draws ids, and keeps those whose feedback says that they are worth replaying.

    Args:
        capacity: How many ids it holds.
        rng: The source of all draws.
        rules: Its settings. A method may change the shares between draws.
        outcomes: The record that turns outcomes into scores, if not the default one.

    Attributes:
        first_seed: New ids count up from this.
        new_draws: How many draws were not replays.
        episodes: How many values `update` has taken.
        feedback: The kind that `update` has taken: "outcomes", "scores" or None.
    """

    saved: ClassVar[tuple[str, ...]] = (
        *("rng", "outcomes", "feedback"),
        *("first_seed", "new_draws", "episodes"),
    )

    def __init__(
        self,
        capacity: int,
        rng: np.random.Generator,
        rules: Rules,
        outcomes: Outcomes | None = None,
    ) -> None:
        super().__init__(capacity, rules.weighting)
        self.rng = rng
        self.rules = rules
        self.outcomes = outcomes or Outcomes(capacity)
        self.first_seed = 1
        self.new_draws = 0
        self.episodes = 0
        self.feedback: str | None = None

    @property
    def is_warm(self) -> bool:
        """Whether it is full enough to replay."""
        return self.size > 0 and self.fill >= self.rules.least_fill

    def replay_probability(self) -> float:
        """The chance that the next id is a stored one."""
        if not self.is_warm:
            return 0.0
        return min(self.rules.replay_prob, self.size / self.rules.ramp)

    def sample(self, count: int, replace: bool = True) -> np.ndarray:
        """Draw replays, children and fresh ids in their shares.

        Args:
            count: How many.
            replace: False gives distinct ids.

        Returns:
            (count,) int64 ids.
        """
        replays, children = self._split(count)
        if not replace:
            replays = self._distinct_replays(replays, count)
        replayed = self.replay(replays, replace)
        new = self._new_ids(count - replays, children, None if replace else replayed)
        self.new_draws += len(new)
        return self._ordered(np.concatenate([replayed, new]))

    def replay(self, count: int, replace: bool = True) -> np.ndarray:
        """Draw (count,) stored ids, which are distinct unless `replace`."""
        if not count:
            return np.empty(0, np.int64)
        if self.size < (1 if replace else count):
            raise UserError(f"there is too little to replay yet: the buffer holds {self.size}.")
        if replace:
            return self.ids[self.weighting.draw(self, count, self.rng)]
        return self.ids[self._distinct_slots(count)]

    def take_score(self, level_id: int, score: float) -> None:
        """Move a stored level's score towards this one, or offer a newcomer a slot."""
        slot = self._slot_of.get(level_id)
        if slot is None:
            self._offer(level_id, score)
        else:
            alpha = self.rules.alpha
            self.rescore(slot, (1 - alpha) * self.scores.item(slot) + alpha * score)

    def take_outcome(self, level_id: int, mean: float, variance: float = 0, size: int = 1) -> None:
        """Score a level by how its outcomes vary, given one more, or a group of `size`."""
        slot = self._slot_of.get(level_id)
        if slot is None:
            slot = self._offer(level_id, 0.0)
            if slot is None:
                return
            self.outcomes.clear(slot)
        self.rescore(slot, self.outcomes.add(slot, mean, variance, size))

    def update(
        self, ids: ArrayLike, outcomes: ArrayLike | None = None, *, scores: ArrayLike | None = None
    ) -> None:
        """Take (n,) or (n, k) outcomes or scores for (n,) ids."""
        level_ids = np.ravel(ids).tolist()
        if not level_ids:
            return
        self.feedback = "outcomes" if scores is None else "scores"
        groups = np.asarray(outcomes if scores is None else scores, float)
        groups = groups.reshape(len(level_ids), -1)
        self.episodes += groups.size
        means = groups.mean(axis=1).tolist()
        if scores is not None:
            for level_id, mean in zip(level_ids, means, strict=True):
                self.take_score(level_id, mean)
            return
        variances = groups.var(axis=1).tolist()
        with self.outcomes.scaled_to(groups, self):
            for level_id, mean, variance in zip(level_ids, means, variances, strict=True):
                self.take_outcome(level_id, mean, variance, groups.shape[1])

    def rank_by(self, weighting: Weighting, admission: Admission) -> None:
        """Change how levels are drawn and replaced. Call it while empty, or just before loading."""
        self.weighting = weighting
        self.rules.weighting = weighting
        self.rules.admission = admission

    def probabilities(self) -> dict[int, float]:
        """For each stored id, the probability that the next replay is of it."""
        return dict(zip(self.ids[: self.size].tolist(), self.distribution().tolist(), strict=True))

    def stats(self) -> dict[str, float]:
        """The numbers that `Curriculum.stats` describes."""
        chances = self.distribution()
        scores = self.scores[: self.size] if self.size else np.zeros(1)
        return {
            "size": self.size,
            "episodes": self.episodes,
            "new_draws": self.new_draws,
            "replay_draws": self.draws,
            "effective_size": float(1 / (chances @ chances)) if self.size else 0.0,
            "mean_score": float(scores.mean()),
            "max_score": float(scores.max()),
        }

    @abstractmethod
    def _new_ids(self, count: int, children: int, taken: np.ndarray | None) -> np.ndarray:
        """(count,) ids that are no replays, the first `children` of them edits of stored levels.

        Unless `taken` is None, they must differ from each other and from those ids.
        """

    def _split(self, count: int) -> tuple[int, int]:
        """How many of `count` draws are replays, and how many children. Each decides by chance."""
        replay_prob = self.replay_probability()
        child_prob = self.rules.child_prob if self.is_warm else 0.0
        dice = self.rng.random(count)
        replays = np.count_nonzero(dice < replay_prob)
        children = np.count_nonzero(dice < replay_prob + child_prob) - replays
        return int(replays), int(children)

    def _ordered(self, ids: np.ndarray) -> np.ndarray:
        """Shuffled, so that any part of a draw has the same shares."""
        return self.rng.permutation(ids)

    def _slot_for(self, score: float) -> int | None:
        """The slot that a newcomer with this score may take."""
        return self.size if self.size < self.capacity else self.rules.admission(self, score)

    def _offer(self, level_id: int, score: float) -> int | None:
        """Store a newcomer if it may have a slot, and return that slot."""
        slot = self._slot_for(score)
        if slot is not None:
            self.put(slot, level_id, score)
        return slot

    def _distinct_replays(self, wanted: int, count: int) -> int:
        """How many of `count` distinct ids can be replays, as near to `wanted` as may be."""
        return min(wanted, self.size)

    def _distinct_slots(self, count: int) -> list[int]:
        """A draw without replacement."""
        slots: list[int] = []
        # Redrawing duplicates is quick for outcomes. Ranks put too much weight on a few ids for it.
        for _ in range(_REDRAWS if self.feedback == "outcomes" else 0):
            draws_at_start = self.draws - len(slots)
            drawn = self.weighting.draw(self, count - len(slots), self.rng)
            slots = list(dict.fromkeys(slots + drawn.tolist()))
            self.draws = draws_at_start  # duplicates do not count as draws
            self.mark_drawn(slots)
            if len(slots) == count:
                return slots
        # The first to arrive in a race of exponential clocks are a draw without replacement.
        arrivals = self.rng.exponential(size=self.size) / self.distribution().clip(min=1e-300)
        arrivals[slots] = np.inf
        missing = count - len(slots)
        rest = arrivals.argpartition(missing - 1)[:missing].tolist()
        self.mark_drawn(rest)
        return slots + rest
