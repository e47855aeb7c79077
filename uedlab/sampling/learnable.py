"""Samplers that favour levels which the student solves only some of the time."""

import zlib
from collections.abc import Sequence

import numpy as np

from uedlab.compat import states
from uedlab.envs.vector import Levels
from uedlab.sampling.episodes import Episode
from uedlab.sampling.outcomes import Outcomes
from uedlab.sampling.pool import LevelPool
from uedlab.sampling.samplers import NO_ID, Draw, LevelMaker
from uedlab.sampling.settings import LearnabilitySettings
from uedlab.sampling.store import Advice, PoolSampler
from uedlab.sampling.tally import EDITED, FRESH, OFFERS, REPLAYED
from uedlab.sampling.weighting import Proportional, Uniform
from uedlab.util.errors import warn

_ENOUGH_FAILURES_TO_WARN = 2000


class LearnabilitySampler(PoolSampler):
    """Each level is a stored one, an edited stored one, or fresh."""

    saved = ("maker", "outcomes", "admitted", "depths", "child_depths", "early_failures")
    _upgraded = staticmethod(states.learnability_sampler)

    def __init__(
        self, maker: LevelMaker, rng: np.random.Generator, settings: LearnabilitySettings
    ) -> None:
        capacity = settings.level_replay_seed_buffer_size
        super().__init__(maker.domain, rng, LevelPool(capacity, Proportional()))
        self.maker, self.settings = maker, settings
        decay, power = settings.learnability_decay, settings.learnability_power
        self.outcomes = Outcomes(capacity, decay, power, prior=0.5)
        self.admitted, self.depths = 0, np.zeros(capacity, np.int64)
        # The depth of each child that is being played, by a hash of it.
        self.child_depths: dict[int, int] = {}
        # The episodes before the first success; None after it, or after the warning.
        self.early_failures: int | None = 0

    def observe(self, episodes: Sequence[Episode]) -> None:
        # Few levels may ever pass a bar on dense rewards, so there the returns are the outcomes.
        by_return = self.domain.success_is_a_high_score
        if by_return and (returns := [one.total_reward for one in episodes if one.finished]):
            self.outcomes.cover(np.array(returns))
        for episode in episodes:
            depth = self.child_depths.pop(self._hash(episode.level), 0)
            if not episode.finished:
                continue
            origin = REPLAYED if episode.level_id else EDITED if depth else FRESH
            if (slot := self._slot_of(episode)) is None:
                is_easy = episode.solved and episode.length <= self.settings.learnability_hard_steps
                slot = None if is_easy else self._admit(episode.level, depth)
                self.tally.offered(origin, slot)
            self.tally.played(episode, origin, slot)
            if slot is not None:
                outcome = episode.total_reward if by_return else float(episode.solved)
                self.buffer.rescore(slot, self.outcomes.add(slot, outcome))
        if by_return:
            self.outcomes.rescale(self.buffer)
        else:
            self._warn_if_hopeless(episodes)

    @property
    def advice(self) -> Advice:
        return Advice(
            "Lower --learnability_replay_prob or --learnability_power, or raise "
            "--level_replay_seed_buffer_size.",
            "Lower --num_edits or --learnability_hard_steps.",
            "Lower --learnability_hard_steps.",
        )

    def _pick(self, count: int) -> Draw:
        if not len(self.buffer):
            return self.maker.sample_with_ids(count)
        levels, ids = self._loaded(slots := self.buffer.draw(count, self.rng))
        kind = self.rng.random(count) - self.settings.learnability_replay_prob
        fresh = kind >= self.settings.learnability_child_prob
        edited = (kind >= 0) & ~fresh
        if edited.any():
            levels[edited] = children = self.maker.mutate(levels[edited], self.settings.num_edits)
            depths = (self.depths[slots[edited]] + 1).tolist()
            self.child_depths.update(zip(map(self._hash, children), depths, strict=True))
        if fresh.any():
            levels[fresh] = self.maker.sample(int(fresh.sum()))
        return Draw(levels, np.where(kind < 0, ids, NO_ID))

    def _admit(self, level: np.ndarray, depth: int) -> int:
        self.admitted += 1
        slot = self.buffer.offer(self.admitted, 0.0)
        assert slot is not None
        self.store.put(slot, level)
        self.outcomes.clear(slot)
        self.depths[slot] = depth
        return slot

    def _depths(self) -> np.ndarray:
        return self.depths

    def _hash(self, level: np.ndarray) -> int:
        return zlib.crc32(self.domain.key(level))

    def _warn_if_hopeless(self, episodes: Sequence[Episode]) -> None:
        if self.early_failures is None:
            return
        self.early_failures += sum(episode.finished for episode in episodes)
        if any(episode.solved for episode in episodes):
            self.early_failures = None
        elif self.early_failures >= min(self.buffer.capacity, _ENOUGH_FAILURES_TO_WARN):
            warn("no level has been solved yet, so learnability cannot tell levels apart.")
            self.early_failures = None


class Shortlist(PoolSampler):
    """The best levels of SFL's last search, drawn uniformly and mixed with fresh ones."""

    saved = ("admitted",)
    _upgraded = staticmethod(states.shortlist)

    def __init__(
        self, maker: LevelMaker, rng: np.random.Generator, size: int, share: float
    ) -> None:
        super().__init__(maker.domain, rng, LevelPool(size, Uniform()))
        self.maker, self.share, self.admitted = maker, share, 0

    @property
    def advice(self) -> Advice:
        return Advice(
            "Raise --sfl_keep, or lower --sfl_interval or --sfl_buffer_share.",
            "Raise --sfl_num_candidates, or lower --sfl_keep.",
            "Raise --sfl_buffer_share.",
        )

    def observe(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            origin = REPLAYED if episode.level_id else FRESH
            self.tally.played(episode, origin, self.buffer.find(episode.level_id))

    def choose(
        self,
        levels: Levels,
        scores: np.ndarray,
        record: np.ndarray | None = None,
        ease: np.ndarray | None = None,
    ) -> None:
        """Keep the highest scores.

        Args:
            levels: (n, ...) candidates.
            scores: (n,) their scores.
            record: (n, 2) how many episodes each has finished, and how many it won.
            ease: (n,) among equal scores, the lowest of these wins. Chance breaks other ties.
        """
        shuffled, size = self.rng.permutation(len(levels)), self.buffer.capacity
        keys = [-scores] if ease is None else [ease, -scores]
        best = shuffled[np.lexsort([key[shuffled] for key in keys])][:size]
        self.buffer.replace_all(self.admitted + 1 + np.arange(size), scores[best])
        self.store.replace_all(levels[best])
        self.admitted += size
        self.tally.totals[OFFERS][FRESH] += len(levels) - size
        for slot, index in enumerate(best):
            self.tally.offered(FRESH, slot)
            if record is not None:
                self.tally.plays[slot], self.tally.wins[slot] = record[index].tolist()

    def _pick(self, count: int) -> Draw:
        drawn = super()._pick(kept := round(count * self.share))
        if kept < count:
            drawn = Draw.joined(drawn, self.maker.sample_with_ids(count - kept))
        return drawn.at(self.rng.permutation(count))
