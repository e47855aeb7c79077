"""A sampler that favours levels which the student solves only some of the time."""

import zlib
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from uedlab.algos.episodes import Episode
from uedlab.curricula.samplers import LevelMaker, Sampler, StoredLevel, buffer_stats
from uedlab.curricula.settings import LearnabilitySettings
from uedlab.curricula.store import LevelStore
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.util.errors import warn

Rate = TypeVar("Rate", float, np.ndarray)
_EASIER_WINS_TIES = 1e-3
_ENOUGH_FAILURES_TO_WARN = 2000


def learnability(success_rate: Rate) -> Rate:
    """p(1-p), plus a little p so that of two equally learnable levels the easier ranks higher."""
    return success_rate * (1 - success_rate + _EASIER_WINS_TIES)


def require_success_test(domain: Domain, user: str) -> None:
    """With dense rewards, a positive return does not mean success."""
    if domain.dense_rewards:
        domain.require("solved", user)


class LearnabilitySampler(Sampler):
    """Each level is a stored one, an edited stored one, or fresh.

    A stored level's p is its decayed share of successes, counting half a success in one
    imagined episode, so that a level failed once can still be drawn.
    """

    saved = (
        *("maker", "rng", "store", "successes", "attempts", "weights", "depths", "child_depths"),
        "failures_before_any_success",
    )

    def __init__(self, maker: LevelMaker, rng: np.random.Generator) -> None:
        self.maker, self.domain, self.rng = maker, maker.domain, rng
        self.settings = self.domain.settings.of(LearnabilitySettings)
        require_success_test(self.domain, "--method learnability")
        if self.settings.learnability_child_prob > 0:
            self.domain.require("mutate", "--learnability_child_prob above 0")
        capacity = self.settings.level_replay_seed_buffer_size
        self.store = LevelStore(capacity, self.domain.key)
        self.successes, self.attempts, self.weights = np.zeros((3, capacity))
        self.depths = np.zeros(capacity, np.int64)
        # The depth of each child that is being played, by a hash of it.
        self.child_depths: dict[int, int] = {}
        self.failures_before_any_success: int | None = 0

    def sample(self, count: int) -> Levels:
        if not len(self.store):
            return self.maker.sample(count)
        slots = self.rng.choice(len(self.store), count, p=self._chances())
        levels = self.domain.reload(self.store.levels[slots], self.rng)
        kind = self.rng.random(count) - self.settings.learnability_replay_prob
        fresh = kind >= self.settings.learnability_child_prob
        edited = (kind >= 0) & ~fresh
        if edited.any():
            levels[edited] = children = self.maker.mutate(levels[edited], self.settings.num_edits)
            depths = (self.depths[slots[edited]] + 1).tolist()
            self.child_depths.update(zip(map(self._hash, children), depths, strict=True))
        if fresh.any():
            levels[fresh] = self.maker.sample(int(fresh.sum()))
        return levels

    def observe(self, episodes: Sequence[Episode]) -> None:
        settings = self.settings
        for episode in episodes:
            depth = self.child_depths.pop(self._hash(episode.level), 0)
            if not episode.finished:
                continue
            slot = self.store.find(episode.level)
            if slot is None:
                if episode.solved and episode.length <= settings.learnability_hard_steps:
                    continue
                slot = self._admit(episode.level, depth)
            successes = settings.learnability_decay * self.successes.item(slot) + episode.solved
            attempts = settings.learnability_decay * self.attempts.item(slot) + 1
            self.successes[slot], self.attempts[slot] = successes, attempts
            rate = (successes + 0.5) / (attempts + 1)
            self.weights[slot] = learnability(rate) ** settings.learnability_power
        self._warn_if_hopeless(episodes)

    def stats(self) -> dict[str, float | None]:
        held = slice(len(self.store))
        levels, chances = self.store.levels, self._chances()
        return buffer_stats(self.domain, levels, chances, self.weights[held], self.depths[held])

    def stored(self) -> list[StoredLevel]:
        return [*map(StoredLevel, self.store.levels, self.weights.tolist(), self.depths.tolist())]

    def _chances(self) -> np.ndarray:
        weights = self.weights[: len(self.store)]
        return weights / weights.sum()

    def _admit(self, level: np.ndarray, depth: int) -> int:
        """Into a free slot, else over the lowest weight; the first such slot on ties."""
        full = len(self.store) == self.store.capacity
        slot = int(self.weights.argmin()) if full else len(self.store)
        self.store.put(slot, level)
        self.successes[slot], self.attempts[slot], self.depths[slot] = 0, 0, depth
        return slot

    def _hash(self, level: np.ndarray) -> int:
        return zlib.crc32(self.domain.key(level))

    def _warn_if_hopeless(self, episodes: Sequence[Episode]) -> None:
        if self.failures_before_any_success is None:
            return
        self.failures_before_any_success += sum(episode.finished for episode in episodes)
        if any(episode.solved for episode in episodes):
            self.failures_before_any_success = None
        elif self.failures_before_any_success >= min(self.store.capacity, _ENOUGH_FAILURES_TO_WARN):
            warn("no level has been solved yet, so learnability cannot tell levels apart.")
            self.failures_before_any_success = None
