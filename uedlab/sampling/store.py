"""A pool together with the levels in its slots."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.sampling.episodes import Episode
from uedlab.sampling.pool import LevelPool
from uedlab.sampling.samplers import Draw, Prefetch, Sampler, StoredLevel
from uedlab.sampling.tally import Tally

LevelKey = Callable[[np.ndarray], bytes]


class LevelStore:
    """The level in each slot of a pool. An index by content keeps a level from entering twice."""

    def __init__(self, capacity: int, key: LevelKey = np.ndarray.tobytes) -> None:
        self.capacity, self.key, self._size = capacity, key, 0
        self._levels = np.empty(0)
        self._slots: dict[bytes, int] = {}

    def __len__(self) -> int:
        return self._size

    @property
    def levels(self) -> Levels:
        return self._levels[: self._size]

    def find(self, level: np.ndarray) -> int | None:
        return self._slots.get(self.key(level))

    def put(self, slot: int, level: np.ndarray) -> None:
        """Store a level in a filled slot or the first free one."""
        if not self._size:
            self._levels = np.zeros((self.capacity, *level.shape), level.dtype)
        if slot < self._size:
            self._slots.pop(self.key(self._levels[slot]), None)
        self._levels[slot], self._size = level, max(self._size, slot + 1)
        self._slots[self.key(level)] = slot

    def replace_all(self, levels: Levels) -> None:
        self._slots, self._size = {}, 0
        for slot, level in enumerate(levels):
            self.put(slot, level)

    def state_dict(self) -> dict[str, Any]:
        return {"levels": self.levels.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.replace_all(state["levels"])


class Advice(NamedTuple):
    """The flags to change, as a sentence for each of the ways in which replay goes wrong."""

    collapsed: str
    unsolved: str
    idle: str


class PoolSampler(Sampler):
    """What the replay samplers share: a pool, `buffer`, its levels, `store`, and their `tally`."""

    saved: ClassVar[tuple[str, ...]] = ("rng", "buffer", "store", "tally")
    saved_optionally: ClassVar[tuple[str, ...]] = ("tally",)

    def __init__(self, domain: Domain, rng: np.random.Generator, buffer: LevelPool) -> None:
        self.domain, self.rng, self.buffer = domain, rng, buffer
        self.store, self.tally = LevelStore(buffer.capacity, domain.key), Tally(buffer.capacity)

    @property
    @abstractmethod
    def advice(self) -> Advice:
        """What the warnings about this sampler suggest."""

    def sample(self, count: int) -> Levels:
        return self._pick(count).levels

    def sample_with_ids(self, count: int) -> Draw:
        return self._pick(count)

    def stats(self) -> dict[str, float | None]:
        slots, chances = self.buffer.replayable, self.buffer.distribution()
        levels, scores, held = self.store.levels[slots], self.buffer.scores[slots], len(slots) > 0
        known = held and self.domain.has("solvable")
        return {
            "plr_passable_mass": float(chances @ self.domain.solvable(levels)) if known else None,
            "plr_max_score": float(scores.max()) if held else None,
            "plr_weighted_num_edits": float(chances @ self._depths()[slots]) if held else None,
            "plr_mean_score": float(scores.mean()) if held else None,
            "plr_size": len(slots),
        }

    def stored(self) -> list[StoredLevel]:
        return self._stored_in(self.buffer.replayable)

    def top(self, count: int) -> list[StoredLevel]:
        """The `count` levels with the highest scores, the highest first."""
        slots = self.buffer.replayable
        return self._stored_in(slots[np.argsort(-self.buffer.scores[slots], kind="stable")[:count]])

    def _stored_in(self, slots: np.ndarray) -> list[StoredLevel]:
        columns = self.buffer.scores[slots].tolist(), self._depths()[slots].tolist()
        return [
            StoredLevel(level, score, depth, self._lineage(slot), *self.tally.record_of(slot))
            for slot, level, score, depth in zip(
                slots.tolist(), self.store.levels[slots], *columns, strict=True
            )
        ]

    def _lineage(self, slot: int) -> Sequence[int]:
        return ()

    def _pick(self, count: int) -> Draw:
        return self._loaded(self.buffer.draw(count, self.rng))

    def _loaded(self, slots: np.ndarray) -> Draw:
        self.tally.has_replayed |= len(slots) > 0
        return Draw(self.domain.reload(self.store.levels[slots], self.rng), self.buffer.ids[slots])

    def _slot_of(self, episode: Episode) -> int | None:
        """By its id, or else by content: a new level may equal one that is held."""
        slot = self.buffer.find(episode.level_id)
        return self.store.find(episode.level) if slot is None else slot

    def _depths(self) -> np.ndarray:
        """How many generations of edits lie behind each slot's level."""
        return np.zeros(len(self.buffer), np.int64)


def pool_of(sampler: Sampler) -> PoolSampler | None:
    """The sampler itself or the one that it draws ahead from, if that has a pool."""
    inner = sampler.sampler if isinstance(sampler, Prefetch) else sampler
    return inner if isinstance(inner, PoolSampler) else None
