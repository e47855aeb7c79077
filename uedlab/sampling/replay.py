"""Prioritised level replay (Jiang et al., 2021) as a sampler: episodes in, levels out."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import astuple, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.arguments import RolloutSettings
from uedlab.compat import states
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.sampling.episodes import Episode, on_first_copies
from uedlab.sampling.evidence import Evidence, History
from uedlab.sampling.level_scores import LevelScore
from uedlab.sampling.pool import FixedPool, LevelPool
from uedlab.sampling.samplers import NO_ID, Draw
from uedlab.sampling.scores import OF_DISCRETE_POLICIES, Score
from uedlab.sampling.settings import ReplaySettings
from uedlab.sampling.store import Advice, PoolSampler
from uedlab.sampling.tally import EDITED, FRESH, REPLAYED, SUCCESSES, Tally
from uedlab.util.errors import Diverged, UserError, warn

# One per level: the level that it was edited from, or None.
Parents = Levels | Sequence[np.ndarray | None]
# Beyond this many proposals that await a score, the oldest are forgotten.
_MOST_CANDIDATES = 100_000


class ReplaySampler(PoolSampler):
    """`sample` replays stored levels. New ones get in by `propose`, then `observe`.

    Args:
        domain: The levels' domain. Its settings give the `--level_replay_*` flags.
        rng: The source of all draws.
        fixed_levels: With these it is the original PLR over that set, and `sample` also picks
            among the levels not played yet.
        buffer_class: The kind of pool.
        settings: Replay settings in place of the domain's.
        score: A score in place of the one that the settings name.

    Attributes:
        buffer: The pool, which has the levels' ids, scores and staleness.
    """

    saved = ("proposals", "has_success_test")
    saved_optionally = ("has_success_test", "tally")
    _upgraded = staticmethod(states.replay_sampler)

    def __init__(
        self,
        domain: Domain,
        rng: np.random.Generator,
        fixed_levels: Levels | None = None,
        buffer_class: type[LevelPool] = LevelPool,
        *,
        settings: ReplaySettings | None = None,
        score: Score | LevelScore | None = None,
    ) -> None:
        self.domain = domain
        self.settings = settings = settings or domain.settings.of(ReplaySettings)
        _require_parts(domain, settings)
        self._score, self.redraws = score or settings.score, settings.redraws
        self._scores_cut_off = not domain.settings.of(RolloutSettings).handle_timelimits
        # By slot, and by content for the levels that await a first score. Ids number proposals.
        self.histories: list[History] = []
        self._candidates: dict[bytes, History] = {}
        self.proposals, self.has_success_test, self._warned = 0, False, False
        self._dtype: Any = None
        if fixed_levels is None:
            capacity, admission = settings.level_replay_seed_buffer_size, settings.admission()
            super().__init__(domain, rng, buffer_class(capacity, settings.weighting(), admission))
            return
        wanted = fixed_levels[self._wanted(fixed_levels)]
        levels = np.array([*{domain.key(level): level for level in wanted}.values()])
        super().__init__(domain, rng, FixedPool(np.arange(len(levels)) + 1, settings.weighting()))
        self.store.replace_all(levels)
        self.histories, self._dtype = [*map(History, self.buffer.ids.tolist())], levels.dtype
        self.tally.entered = [0] * len(levels)

    @property
    def is_warm(self) -> bool:
        """Whether the buffer is full enough to replay."""
        return self.buffer.fill > 0 and self.buffer.fill >= self.settings.level_replay_rho

    def replay_probability(self) -> float:
        """Say how likely a replay is, by the schedule and the buffer's fill.

        Returns:
            The chance that `should_replay` is true.
        """
        fill, chance = self.buffer.fill, self.settings.level_replay_prob
        is_fixed = self.settings.level_replay_schedule == "fixed"
        if not self.is_warm:
            return 0.0
        if isinstance(self.buffer, FixedPool):
            return chance if is_fixed and fill < 1 else fill
        return chance if is_fixed else min(fill, chance)

    def should_replay(self) -> bool:
        """Decide at random between stored levels and new ones.

        Returns:
            True to replay.
        """
        return self.rng.random() < self.replay_probability()

    def for_rollout(self, lanes: int) -> "ReplaySampler | Levels":
        """Choose what a replay rollout plays, by `--level_replay_redraw`.

        Args:
            lanes: The rollout's lanes.

        Returns:
            Itself, for a draw at each episode, or else (lanes, ...) levels.
        """
        return self if self.redraws else self.sample(lanes)

    def propose(self, levels: Levels, parents: Parents | None = None) -> np.ndarray:
        """Announce new levels. Each stays a candidate until an episode on it is scored.

        Args:
            levels: (n, ...) levels.
            parents: For each, the stored level that it was edited from, or None.

        Returns:
            (n,) ids for the episodes' `level_id`, and 0 for a level refused as unsolvable.
        """
        self._dtype = self._dtype or levels.dtype
        levels, ids = self._conformed(levels), np.full(len(levels), NO_ID)
        for index in np.flatnonzero(self._wanted(levels)).tolist():
            self.proposals += 1
            if (slot := self.store.find(levels[index])) is not None:
                ids[index] = self.buffer.ids[slot]
                if self.settings.proposals_age_levels:
                    self.buffer.mark_drawn((slot,))
                continue
            edited_from = None if parents is None else parents[index]
            parent = None if edited_from is None else self.history(edited_from)
            ancestors = [*parent.ancestors, parent.id] if parent else []
            self._candidates[self.domain.key(levels[index])] = History(self.proposals, ancestors)
            ids[index] = self.proposals
        while len(self._candidates) > max(_MOST_CANDIDATES, len(levels)):
            del self._candidates[next(iter(self._candidates))]
        return ids

    def forget_proposals(self, but: Iterable[np.ndarray] = ()) -> None:
        """Drop the proposed levels that got no score.

        Args:
            but: Levels to keep as candidates, because they are still in play.
        """
        kept = set(map(self.domain.key, but))
        self._candidates = {key: one for key, one in self._candidates.items() if key in kept}

    def observe(self, episodes: Sequence[Episode]) -> dict[int, float | None]:  # type: ignore[override]
        """Score the episodes' levels, and admit the candidates that score well enough.

        Args:
            episodes: Episodes on proposed or stored levels, each with its `trace`.

        Returns:
            By the id of each level that was scored in the buffer, its score before this call, or
            None if it has only now entered.
        """
        before: dict[int, float | None] = {}
        episodes = [
            one
            if one.level.dtype is self._dtype
            else replace(one, level=self._conformed(one.level))
            for one in episodes
        ]
        self.has_success_test = self.has_success_test or any(one.judged for one in episodes)
        waits = self._waits_for_success(episodes)
        origins = [*map(self._origin, episodes)]
        if isinstance(self._score, LevelScore):
            for group in on_first_copies(episodes, self.domain.key):
                seen = [self._evidence(episode, episode.finished) for episode in group]
                if known := [evidence for evidence in seen if evidence]:
                    is_zero = waits and not known[0].history.solved
                    self._take(known[0], 0.0 if is_zero else self._score.function(known), before)
        elif self._score is not None:
            for episode in episodes:
                counts = episode.finished or self._scores_cut_off
                if counts and (evidence := self._evidence(episode, True)):
                    is_zero = waits and not evidence.history.solved
                    self._take(evidence, 0.0 if is_zero else self._score(evidence), before)
        for episode, (origin, level_id) in zip(episodes, origins, strict=True):
            self.tally.played(episode, origin, self.buffer.find(level_id))
        return before

    def history(self, level: np.ndarray) -> History | None:
        """Look a level up.

        Args:
            level: One level.

        Returns:
            What is known of it, or None if it is neither stored nor a candidate.
        """
        if (slot := self.store.find(level)) is None:
            return self._candidates.get(self.domain.key(level))
        return self.histories[slot]

    def depth(self, level: np.ndarray) -> int:
        """Count a level's ancestors.

        Args:
            level: One level.

        Returns:
            How many generations of edits lie behind it; 0 for an unknown level.
        """
        return len(history.ancestors) if (history := self.history(level)) else 0

    @property
    def advice(self) -> Advice:
        waits = self._waits_for_success()
        return Advice(
            "Raise --level_replay_temperature, --staleness_coef or "
            "--level_replay_seed_buffer_size, or lower --level_replay_prob.",
            "Start from easier levels, or lower --num_edits."
            if waits or self.settings.level_replay_strategy == "mna"
            else "--zero_until_solved true gives such levels the score 0.",
            "Raise --level_replay_prob."
            if self.is_warm
            else "Lower --level_replay_rho or --level_replay_seed_buffer_size.",
        )

    def _waits_for_success(self, episodes: Sequence[Episode] = ()) -> bool:
        has_succeeded = any(self.tally.totals[SUCCESSES]) or any(one.solved for one in episodes)
        return self.settings.waits_for_success(self.domain, self.has_success_test, has_succeeded)

    def _lineage(self, slot: int) -> Sequence[int]:
        return [*self.histories[slot].ancestors, self.histories[slot].id]

    def _origin(self, episode: Episode) -> tuple[int | None, int | None]:
        """Its level's origin and id. Both are unknown if it was evicted while it was played."""
        if (slot := self._slot_of(episode)) is not None:
            is_new = isinstance(self.buffer, FixedPool) and not self.buffer.scored[slot]
            return FRESH if is_new else REPLAYED, self.histories[slot].id
        if history := self._candidates.get(self.domain.key(episode.level)):
            return EDITED if history.ancestors else FRESH, history.id
        return None, None

    def state_dict(self) -> dict[str, Any]:
        candidates = {key.hex(): astuple(one) for key, one in self._candidates.items()}
        histories = [*map(astuple, self.histories)]
        own = {"histories": histories, "candidates": candidates}
        return {**super().state_dict(), **own, "dtype": getattr(self._dtype, "str", None)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.tally = Tally(self.buffer.capacity)  # an earlier release's state has none
        super().load_state_dict(state := self._upgraded(state))
        self.histories = [History(*fields) for fields in state["histories"]]
        candidates = state["candidates"].items()
        self._candidates = {bytes.fromhex(key): History(*fields) for key, fields in candidates}
        dtype = self.store.levels.dtype if len(self.store) else state.get("dtype")
        self._dtype = self._dtype if dtype is None else np.dtype(dtype)

    def _pick(self, count: int) -> Draw:
        if isinstance(self.buffer, FixedPool):
            return self._loaded(np.array([self._from_fixed_set(self.buffer) for _ in range(count)]))
        if not len(self.buffer):
            raise UserError("there is nothing to replay yet: ask `should_replay` before `sample`.")
        return super()._pick(count)

    def _from_fixed_set(self, pool: FixedPool) -> int:
        if (strategy := self.settings.level_replay_strategy) == "sequential":
            slot = pool.draws % len(pool)
        elif strategy == "random":
            slot = int(self.rng.integers(len(pool)))
        elif self.should_replay():
            return pool.draw(1, self.rng).item()
        else:
            slot = int(self.rng.choice(np.flatnonzero(~pool.scored)))
        pool.mark_drawn((slot,))
        return slot

    def _evidence(self, episode: Episode, record: bool) -> Evidence | None:
        slot = self.buffer.find(episode.level_id)
        history = self.history(episode.level) if slot is None else self.histories[slot]
        if history is None:
            self._warn_if_never_proposed()
            return None
        if (trace := episode.trace) is None:
            raise ValueError("level scores need each episode's `trace`")
        if record:
            samples = self.buffer.draws + self.proposals
            history.record(float(trace.rewards.sum()), episode.solved, samples)
        return Evidence(episode, trace, history, self.domain)

    def _take(self, seen: Evidence, per_step: Any, before: dict[int, float | None]) -> None:
        """Take one score: update a stored level, or decide on a candidate."""
        if per_step is None:
            return
        settings, history = self.settings, seen.history
        is_number = isinstance(per_step, float)  # for which NumPy's reductions are slow
        if not math.isfinite(mean := per_step if is_number else float(np.mean(per_step))):
            raise Diverged(f"the score {settings.level_replay_strategy} gave {mean}")
        if (slot := self.buffer.find(history.id)) is not None:
            before.setdefault(history.id, old := self.buffer.scores.item(slot))
            alpha, coef = settings.level_replay_alpha, settings.level_replay_max_score_coef
            newest = coef * (mean if is_number else float(np.max(per_step))) + (1 - coef) * mean
            return self.buffer.rescore(slot, (1 - alpha) * old + alpha * newest)
        self._candidates.pop(self.domain.key(seen.episode.level), None)
        age = self.proposals - history.id if settings.proposals_age_levels else 0
        slot = self.buffer.offer(history.id, mean, age)
        self.tally.offered(EDITED if history.ancestors else FRESH, slot)
        if slot is not None:
            self.store.put(slot, seen.episode.level)
            self.histories[slot : slot + 1], before[history.id] = [history], None

    def _warn_if_never_proposed(self) -> None:
        """Until the buffer is full, no level is evicted or turned away for its score."""
        may_be_refused = self.settings.reject_unsolvable_seeds
        if not (self._warned or may_be_refused or len(self.buffer) == self.buffer.capacity):
            self._warned = True
            warn("an episode's level was never given to `propose`, so it cannot enter the buffer.")

    def _conformed(self, levels: np.ndarray) -> np.ndarray:
        """In the dtype of the first proposal: a seed often comes back as an integer."""
        if not np.array_equal(cast := levels.astype(self._dtype or levels.dtype), levels, True):
            raise UserError(f"a {levels.dtype} level does not fit the buffer's {self._dtype} ones.")
        return cast

    def _depths(self) -> np.ndarray:
        return np.array([len(history.ancestors) for history in self.histories], np.int64)

    def _wanted(self, levels: Levels) -> np.ndarray:
        if self.settings.reject_unsolvable_seeds:
            return self.domain.solvable(levels)
        return np.ones(len(levels), bool)


def _require_parts(domain: Domain, settings: ReplaySettings) -> None:
    user = f"--level_replay_strategy {settings.level_replay_strategy}"
    for part in getattr(settings.score, "needs", ()):
        domain.require(part, user)
    if settings.level_replay_strategy in OF_DISCRETE_POLICIES:
        with closing(domain.make_env(1)) as env:
            if not isinstance(env.action_space, spaces.Discrete):
                raise UserError(f"{user} needs Discrete actions.")
    if settings.reject_unsolvable_seeds:
        domain.require("solvable", "--reject_unsolvable_seeds")
