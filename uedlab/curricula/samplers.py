"""The sampler contract, and samplers that need no feedback."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from uedlab.algos.episodes import Episode
from uedlab.arguments import LevelSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.util.errors import UserError
from uedlab.util.state import Stateful

_SOLVABLE_ATTEMPTS = 200


class StoredLevel(NamedTuple):
    level: np.ndarray
    score: float
    # How many generations of edits lie behind it.
    depth: int = 0
    # If the sampler keeps them: its ancestors' ids, oldest first, then its own.
    lineage: Sequence[int] = ()


class Sampler(Stateful, ABC):
    """Picks levels and hears how they went. It works in any training loop."""

    @abstractmethod
    def sample(self, count: int) -> Levels: ...

    def observe(self, episodes: Sequence[Episode]) -> None:
        """Learn from episodes on sampled levels."""

    def stats(self) -> dict[str, float | None]:
        """Log columns."""
        return {}

    def stored(self) -> list[StoredLevel]:
        """The levels that it holds for replay."""
        return []


class LevelMaker(Sampler):
    """Fresh levels from a domain's generator, and children from its mutator."""

    saved = ("rng", "generated")

    def __init__(self, domain: Domain, rng: np.random.Generator) -> None:
        self.domain, self.rng = domain, rng
        self.generated = 0
        settings = domain.settings.of(LevelSettings)
        self._solvable_only = settings.solvable_only
        if self._solvable_only:
            domain.require("solvable", "--solvable_only")
        self._singleton = self._generate(1) if settings.singleton_env else None

    def sample(self, count: int) -> Levels:
        self.generated += count
        return (
            self._generate(count) if self._singleton is None else self._singleton.repeat(count, 0)
        )

    def mutate(self, parents: Levels, num_edits: int) -> Levels:
        """One child each. A parent stands in for its child if none turns out solvable."""
        children, failed = self._until_solvable(
            lambda rows: self.domain.mutate(parents[rows], num_edits, self.rng), len(parents)
        )
        children[failed] = parents[failed]
        return children

    def _generate(self, count: int) -> Levels:
        levels, failed = self._until_solvable(
            lambda rows: self.domain.generate(len(rows), self.rng), count
        )
        if len(failed):
            raise UserError(
                f"--solvable_only: {self.domain.env_id} gave no solvable level in "
                f"{_SOLVABLE_ATTEMPTS} tries."
            )
        return levels

    def _until_solvable(
        self, make: Callable[[np.ndarray], Levels], count: int
    ) -> tuple[Levels, np.ndarray]:
        """Levels made for rows 0 to count-1, and the rows that are still unsolvable."""
        rows = np.arange(count)
        levels = make(rows)
        if not self._solvable_only:
            return levels, rows[:0]
        for _ in range(_SOLVABLE_ATTEMPTS):
            if not len(rows := rows[~self.domain.solvable(levels[rows])]):
                break
            levels[rows] = make(rows)
        return levels, rows


class Prefetch(Sampler):
    """Asks `sampler` for a block of levels at a time: a few per step would cost more."""

    saved = ("sampler", "queue")

    def __init__(self, sampler: Sampler, block: int) -> None:
        self.sampler, self.block = sampler, block
        self.queue: Levels = np.empty(0)

    def sample(self, count: int) -> Levels:
        if len(self.queue) < count:
            more = self.sampler.sample(max(self.block, count))
            self.queue = np.concatenate([self.queue, more]) if len(self.queue) else more
        levels, self.queue = self.queue[:count], self.queue[count:]
        return levels

    def observe(self, episodes: Sequence[Episode]) -> None:
        self.sampler.observe(episodes)

    def stats(self) -> dict[str, float | None]:
        return self.sampler.stats()

    def stored(self) -> list[StoredLevel]:
        return self.sampler.stored()


def buffer_stats(
    domain: Domain, levels: Levels, chances: np.ndarray, scores: np.ndarray, depths: np.ndarray
) -> dict[str, float | None]:
    """Log columns for stored levels that are replayed with the given chances."""
    held, known = len(levels) > 0, len(levels) > 0 and domain.has("solvable")
    return {
        "plr_passable_mass": float(chances @ domain.solvable(levels)) if known else None,
        "plr_max_score": float(scores.max()) if held else None,
        "plr_weighted_num_edits": float(chances @ depths) if held else None,
        "plr_mean_score": float(scores.mean()) if held else None,
        "plr_size": len(levels),
    }
