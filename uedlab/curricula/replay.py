"""Prioritised level replay as a sampler: episodes in, levels out."""

import math
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from gymnasium import spaces

from uedlab.algos.episodes import Episode, on_first_copies
from uedlab.arguments import RolloutSettings
from uedlab.curricula.buffer import FixedBuffer, LevelBuffer, Parents
from uedlab.curricula.level_scores import LevelScore
from uedlab.curricula.samplers import Sampler, StoredLevel, buffer_stats
from uedlab.curricula.scores import OF_DISCRETE_POLICIES, Evidence, scores
from uedlab.curricula.settings import UNSCORED, ReplaySettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.util.errors import Diverged, UserError


class ReplaySampler(Sampler):
    """`sample` replays stored levels. New ones get in by `propose`, then `observe`.

    With `fixed_levels` it is the original PLR over that set, and `sample` also picks among
    the levels not played yet.
    """

    saved = ("buffer", "rng")

    def __init__(
        self,
        domain: Domain,
        rng: np.random.Generator,
        fixed_levels: Levels | None = None,
        buffer_class: type[LevelBuffer] = LevelBuffer,
    ) -> None:
        self.domain, self.rng = domain, rng
        self.settings = settings = domain.settings.of(ReplaySettings)
        self._scores_cut_off = not domain.settings.of(RolloutSettings).handle_timelimits
        strategy = settings.level_replay_strategy
        self._score = None if strategy in UNSCORED else scores[strategy]
        for part in getattr(self._score, "needs", ()):
            domain.require(part, f"--level_replay_strategy {strategy}")
        if strategy in OF_DISCRETE_POLICIES:
            with closing(domain.make_env(1)) as env:
                if not isinstance(env.action_space, spaces.Discrete):
                    raise UserError(f"--level_replay_strategy {strategy} needs Discrete actions.")
        self.redraws = settings.redraws
        if settings.reject_unsolvable_seeds:
            domain.require("solvable", "--reject_unsolvable_seeds")
        if fixed_levels is None:
            self.buffer = buffer_class(settings, domain.key)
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
        return self if self.redraws else self.sample(lanes)

    def propose(self, levels: Levels, parents: Parents | None = None) -> None:
        """Announce new levels before `observe`. This forgets those announced but never scored."""
        wanted = np.flatnonzero(self._wanted(levels)).tolist()
        self.buffer.propose(
            levels[wanted], None if parents is None else [parents[i] for i in wanted]
        )

    def observe(self, episodes: Sequence[Episode]) -> None:
        if isinstance(self._score, LevelScore):
            for group in on_first_copies(episodes, self.domain.key):
                seen = [self._evidence(episode, episode.finished) for episode in group]
                known = [evidence for evidence in seen if evidence]
                if known and (score := self._score.function(known)) is not None:
                    self._take(group[0].level, score)
        elif self._score is not None:
            for episode in episodes:
                counts = episode.finished or self._scores_cut_off
                if counts and (evidence := self._evidence(episode, True)):
                    self._take(episode.level, self._score(evidence))

    def _evidence(self, episode: Episode, record: bool) -> Evidence | None:
        """None for a level that is neither held nor proposed."""
        if (history := self.buffer.history(episode.level)) is None:
            return None
        if (trace := episode.trace) is None:
            raise ValueError("level scores need each episode's `trace`")
        if record:
            samples = self.buffer.draws + self.buffer.proposals
            history.record(float(trace.rewards.sum()), episode.solved, samples)
        return Evidence(episode, trace, history, self.domain)

    def _take(self, level: np.ndarray, per_step: np.ndarray | float) -> None:
        steps = np.asarray(per_step)
        if not math.isfinite(mean := float(steps.mean())):
            raise Diverged(f"the score {self.settings.level_replay_strategy} gave {mean}")
        self.buffer.score(level, mean, float(steps.max()))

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

    def stored(self) -> list[StoredLevel]:
        buffer = self.buffer
        histories = ((slot, buffer.histories[slot]) for slot in buffer.replayable)
        return [
            StoredLevel(
                buffer.store.levels[slot],
                buffer.scores.item(slot),
                len(one.ancestors),
                [*one.ancestors, one.id],
            )
            for slot, one in histories
        ]

    def _wanted(self, levels: Levels) -> np.ndarray:
        if self.settings.reject_unsolvable_seeds:
            return self.domain.solvable(levels)
        return np.ones(len(levels), bool)
