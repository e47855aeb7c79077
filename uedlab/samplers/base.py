"""The sampler contract, and samplers that need no feedback."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from uedlab.arguments import LevelSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.samplers.episodes import Episode
from uedlab.util.errors import UserError
from uedlab.util.state import Stateful

NO_ID = 0
_SOLVABLE_ATTEMPTS = 200


class StoredLevel(NamedTuple):
    """A level in a sampler's buffer, with what is known of it."""

    level: np.ndarray
    score: float
    # How many generations of edits lie behind it.
    depth: int = 0
    # If the sampler keeps them: its ancestors' ids, oldest first, then its own.
    lineage: Sequence[int] = ()
    # Its finished episodes, and the share of them that were successes, where those are known.
    plays: int | None = None
    success_rate: float | None = None


class Draw(NamedTuple):
    """Levels with their ids, which come back in each episode's `level_id`."""

    levels: Levels
    # (count,) of positive ids, and `NO_ID` for a level that has none.
    ids: np.ndarray

    @classmethod
    def of(cls, levels: "Draw | Levels") -> "Draw":
        """A draw as it is, or else these levels with no ids."""
        return levels if isinstance(levels, Draw) else cls(levels, np.full(len(levels), NO_ID))

    def at(self, rows: Any) -> "Draw":
        """The levels that an index or a mask picks."""
        return Draw(self.levels[rows], self.ids[rows])

    @classmethod
    def joined(cls, *parts: "Draw") -> "Draw":
        """One draw of them all. An empty one is left out, since it may have another shape."""
        filled = [part for part in parts if len(part.ids)]
        return cls(*map(np.concatenate, zip(*filled, strict=True)))


class Sampler(Stateful, ABC):
    """Picks levels and hears how they went. It works in any training loop.

    A subclass needs only `sample`, and names in `saved` the attributes that change.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "sample" in vars(cls) and "sample_with_ids" not in vars(cls):
            # An inherited one would bypass the new `sample`.
            cls.sample_with_ids = Sampler.sample_with_ids  # type: ignore[method-assign]

    @abstractmethod
    def sample(self, count: int) -> Levels:
        """Pick levels to play.

        Args:
            count: How many.

        Returns:
            (count, ...) levels.
        """

    def sample_with_ids(self, count: int) -> Draw:
        """Pick levels as `sample` does, and name them.

        Args:
            count: How many.

        Returns:
            The `levels`, and their `ids` (count,), which are 0 if the sampler gives none.
        """
        return Draw.of(self.sample(count))

    def observe(self, episodes: Sequence[Episode]) -> Any:
        """Learn from play.

        Args:
            episodes: Episodes on levels that it picked.

        Returns:
            Nothing, unless a subclass has something to tell its method.
        """

    def stats(self) -> dict[str, float | None]:
        """Describe its state, for the logs.

        Returns:
            A number or None for each column.
        """
        return {}

    def stored(self) -> list[StoredLevel]:
        """List the levels that it holds for replay.

        Returns:
            Each `level` with its `score`.
        """
        return []


# A sampler, which gives each episode its level, or else one level for each lane.
LevelSource = Sampler | Draw | Levels


def next_levels(source: LevelSource, lanes: np.ndarray) -> Draw:
    """The levels on which these lanes start their next episodes."""
    if isinstance(source, Sampler):
        return source.sample_with_ids(len(lanes))
    if isinstance(source, np.ndarray | Draw):
        return Draw.of(source).at(lanes)
    return Draw.of(source.sample(len(lanes)))  # anything with `sample` will do for a sampler


class LevelMaker(Sampler):
    """Fresh levels from a domain's generator, and children from its mutator."""

    saved = ("rng", "generated")

    def __init__(self, domain: Domain, rng: np.random.Generator, settings: LevelSettings) -> None:
        self.domain = domain
        self.rng = rng
        self.generated = 0
        self._solvable_only = settings.solvable_only
        if self._solvable_only:
            domain.require("solvable", "--solvable_only")
        self._singleton = self._generate(1) if settings.singleton_env else None

    def sample(self, count: int) -> Levels:
        self.generated += count
        if self._singleton is not None:
            return self._singleton.repeat(count, axis=0)
        return self._generate(count)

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
            rows = rows[~self.domain.solvable(levels[rows])]
            if not len(rows):
                break
            levels[rows] = make(rows)
        return levels, rows


class Prefetch(Sampler):
    """Asks `sampler` for a block of levels at a time: a few per step would cost more."""

    saved = ("sampler", "queue", "queued_ids")

    def __init__(self, sampler: Sampler, block: int) -> None:
        self.sampler = sampler
        self.block = block
        self.queue: Levels = np.empty(0)
        self.queued_ids = np.empty(0, np.int64)

    def sample(self, count: int) -> Levels:
        return self.sample_with_ids(count).levels

    def sample_with_ids(self, count: int) -> Draw:
        if len(self.queue) < count:
            block = self.sampler.sample_with_ids(max(self.block, count))
            self.queue, self.queued_ids = Draw.joined(Draw(self.queue, self.queued_ids), block)
        draw = Draw(self.queue[:count], self.queued_ids[:count])
        self.queue = self.queue[count:]
        self.queued_ids = self.queued_ids[count:]
        return draw

    def observe(self, episodes: Sequence[Episode]) -> Any:
        return self.sampler.observe(episodes)

    def stats(self) -> dict[str, float | None]:
        return self.sampler.stats()

    def stored(self) -> list[StoredLevel]:
        return self.sampler.stored()
