"""A buffer as a `Sampler`: a domain's levels go out with their ids, and episodes come back."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from uedlab.arguments import RolloutSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.samplers.base import Draw, Prefetch, Sampler, StoredLevel
from uedlab.samplers.episodes import Endings, Episode, Episodes
from uedlab.sampling.ledger import History, Ledger, with_levels
from uedlab.sampling.level_buffer import LevelBuffer
from uedlab.util.errors import UserError

_FEWEST_CANDIDATES = 4096
# For each episode, the history of its level, or None if the buffer no longer knows that.
Histories = list[History | None]


class Advice(NamedTuple):
    """The flags to change, as a sentence for each of the ways in which replay goes wrong."""

    collapsed: str
    unsolved: str
    idle: str


def ledger_for(domain: Domain, fewest_candidates: int = _FEWEST_CANDIDATES) -> Ledger:
    """An empty ledger that stores a domain's level once, and has room for all that are in play."""
    # No method has more new levels than this in play, in three groups of lanes.
    in_play = 3 * domain.settings.of(RolloutSettings).steps_per_rollout
    return Ledger(domain.key, max(in_play, fewest_candidates))


class BufferSampler(Sampler):
    """Hands out a buffer's levels. All feedback returns through `observe`, by id.

    A subclass writes `_give_feedback`, which says what an episode tells the buffer of its level.

    Args:
        domain: The levels' domain.
        buffer: An empty buffer.
    """

    saved: ClassVar[tuple[str, ...]] = ("buffer",)

    def __init__(self, domain: Domain, buffer: LevelBuffer) -> None:
        self.domain = domain
        self.buffer = buffer
        self.rng = buffer.rng

    @property
    @abstractmethod
    def advice(self) -> Advice:
        """What the warnings about this sampler suggest."""

    def sample(self, count: int) -> Levels:
        return self._draw(count).levels

    def sample_with_ids(self, count: int) -> Draw:
        return self._draw(count)

    def observe(self, episodes: Sequence[Episode]) -> Any:
        """Find each episode's level, count it for the logs, and give the buffer its feedback."""
        episodes = Episodes.of(episodes)
        endings = episodes.endings()
        histories = self._histories_of(endings)
        self.buffer.count_episodes(histories, endings.finished, endings.outcomes)
        return self._give_feedback(episodes, endings, histories)

    @property
    def histories(self) -> list[History]:
        """Those of the stored levels, by slot."""
        ids = self.buffer.ids[: len(self.buffer)].tolist()
        return [self.buffer.ledger.stored[level_id] for level_id in ids]

    def stats(self) -> dict[str, float | None]:
        histories = self.histories
        chances = self.buffer.distribution()
        scores = self.buffer.scores[: len(histories)]
        depths = np.array([len(history.ancestors) for history in histories])
        passable = None
        if histories and self.domain.has("solvable"):
            levels = np.array([history.level for history in histories])
            passable = float(chances @ self.domain.solvable(levels))
        return {
            "plr_passable_mass": passable,
            "plr_max_score": float(scores.max()) if histories else None,
            "plr_weighted_num_edits": float(chances @ depths) if histories else None,
            "plr_mean_score": float(scores.mean()) if histories else None,
            "plr_size": len(histories),
        }

    def stored(self) -> list[StoredLevel]:
        return [self._stored_in(slot) for slot in range(len(self.buffer))]

    def top(self, count: int) -> list[StoredLevel]:
        """The `count` levels with the highest scores, the highest first."""
        slots = np.argsort(-self.buffer.scores[: len(self.buffer)], kind="stable")[:count]
        return [self._stored_in(slot) for slot in slots.tolist()]

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        # One array is far quicker to save than a list of them.
        state["buffer"]["ledger"] = with_levels(state["buffer"]["ledger"], np.array)
        return state

    @abstractmethod
    def _give_feedback(self, episodes: Episodes, endings: Endings, histories: Histories) -> Any:
        """Tell the buffer what the episodes say of their levels. All three are in one order."""

    def _draw(self, count: int) -> Draw:
        return self._with_levels(self.buffer.sample(count))

    def _with_levels(self, ids: np.ndarray) -> Draw:
        """The levels behind ids that were just drawn."""
        stored = self.buffer.ledger.stored
        candidates = self.buffer.ledger.candidates
        level_ids = ids.tolist()
        histories = [stored.get(level_id) or candidates[level_id] for level_id in level_ids]
        levels = np.array([history.level for history in histories])
        established = self.buffer.established
        again = [level_id in established for level_id in level_ids]
        if any(again):  # a domain may vary a level that it has seen, as with a new reset seed
            levels[again] = self.domain.reload(levels[again], self.rng)
        return Draw(levels, ids)

    def _histories_of(self, endings: Endings) -> Histories:
        ledger = self.buffer.ledger
        histories = list(map(ledger.get, endings.ids.tolist()))
        # Another trainer may give no ids. And a level may leave, and be generated again, while an
        # episode is being played under its old id. Only these are looked up by their content.
        unknown = [row for row, history in enumerate(histories) if history is None]
        for row, level in zip(unknown, self._conformed(endings.levels[unknown]), strict=True):
            histories[row] = ledger.look_up(level)
        return histories

    def _conformed(self, levels: np.ndarray) -> np.ndarray:
        """In the dtype of the known levels: a seed often comes back as an integer."""
        ledger = self.buffer.ledger
        known = next(iter((ledger.stored or ledger.candidates).values()), None)
        if known is None or known.level.dtype == levels.dtype:
            return levels
        cast = levels.astype(known.level.dtype)
        if not np.array_equal(cast, levels, equal_nan=True):
            raise UserError(f"a {levels.dtype} level does not fit the buffer's {cast.dtype} ones.")
        return cast

    def _stored_in(self, slot: int) -> StoredLevel:
        ledger = self.buffer.ledger
        history = ledger.stored[self.buffer.ids.item(slot)]
        plays = None if history.entered is None else history.plays
        known_ancestors = [level_id for level_id in history.ancestors if level_id]
        return StoredLevel(
            level=history.level.copy(),
            score=self.buffer.scores.item(slot),
            depth=len(history.ancestors),
            lineage=[*known_ancestors, history.id],
            plays=plays,
            success_rate=history.wins / plays if plays and ledger.has_success_test else None,
        )


def buffer_of(sampler: Sampler) -> BufferSampler | None:
    """The sampler itself or the one that it draws ahead from, if that has a buffer."""
    inner = sampler.sampler if isinstance(sampler, Prefetch) else sampler
    return inner if isinstance(inner, BufferSampler) else None
