"""Prioritised level replay as a sampler: episodes in, levels out."""

from collections.abc import Sequence

import numpy as np

from uedlab.algos.episodes import Episode
from uedlab.arguments import RolloutSettings
from uedlab.curricula.buffer import FixedBuffer, LevelBuffer
from uedlab.curricula.samplers import Sampler, buffer_stats
from uedlab.curricula.scores import Evidence, scores
from uedlab.curricula.settings import UNSCORED, ReplaySettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels


class ReplaySampler(Sampler):
    """`sample` replays stored levels. New ones get in by `propose`, then `observe`.

    With `fixed_levels` it is the original PLR over that set, and `sample` also picks among
    the levels not played yet.
    """

    saved = ("buffer", "rng")

    def __init__(
        self, domain: Domain, rng: np.random.Generator, fixed_levels: Levels | None = None
    ) -> None:
        self.domain, self.rng = domain, rng
        self.settings = settings = domain.settings.of(ReplaySettings)
        self._scores_cut_off = not domain.settings.of(RolloutSettings).handle_timelimits
        strategy = settings.level_replay_strategy
        self._score = None if strategy in UNSCORED else scores[strategy]
        if settings.reject_unsolvable_seeds:
            domain.require("solvable", "--reject_unsolvable_seeds")
        if fixed_levels is None:
            self.buffer = LevelBuffer(settings, domain.key)
        else:
            self.buffer = FixedBuffer(
                fixed_levels[self._wanted(fixed_levels)], settings, domain.key
            )

    def should_replay(self) -> bool:
        return self.rng.random() < self.buffer.replay_probability()

    def sample(self, count: int) -> Levels:
        slots = [self.buffer.draw(self.rng) for _ in range(count)]
        return self.domain.reload(self.buffer.store.levels[slots], self.rng)

    def for_rollout(self, lanes: int) -> "ReplaySampler | Levels":
        """What to play: a draw for each episode, or one for each lane."""
        return self if self.settings.level_replay_redraw else self.sample(lanes)

    def propose(self, levels: Levels, parents: Levels | None = None) -> None:
        wanted = self._wanted(levels)
        self.buffer.propose(levels[wanted], None if parents is None else parents[wanted])

    def observe(self, episodes: Sequence[Episode]) -> None:
        if self._score is None:
            return
        for episode in episodes:
            history = self.buffer.history(episode.level)
            if history is None or not (episode.finished or self._scores_cut_off):
                continue
            if (trace := episode.trace) is None:
                raise ValueError("level scores need each episode's `trace`")
            history.record(float(trace.rewards.sum()), self.buffer.draws + self.buffer.proposals)
            steps = np.asarray(
                self._score(Evidence(episode, trace, history, self.domain.dense_rewards))
            )
            self.buffer.score(episode.level, float(steps.mean()), float(steps.max()))

    def depth(self, level: np.ndarray) -> int:
        """How many generations of edits lie behind a level."""
        history = self.buffer.history(level)
        return len(history.ancestors) if history else 0

    def stats(self) -> dict[str, float | None]:
        buffer, slots = self.buffer, self.buffer.replayable
        depths = np.array([len(buffer.histories[slot].ancestors) for slot in slots])
        chances = buffer.distribution() if len(slots) else np.empty(0)
        levels = buffer.store.levels[slots]
        return buffer_stats(self.domain, levels, chances, buffer.scores[slots], depths)

    def _wanted(self, levels: Levels) -> np.ndarray:
        if self.settings.reject_unsolvable_seeds:
            return self.domain.solvable(levels)
        return np.ones(len(levels), bool)
