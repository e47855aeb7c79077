"""Prioritised level replay, and Robust PLR, which learns from replay only (Jiang et al., 2021)."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from uedlab.envs.vector import Levels
from uedlab.methods.base import STUDENT, Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Draw, Sampler
from uedlab.samplers.buffer_sampler import BufferSampler
from uedlab.samplers.episodes import Evidence
from uedlab.samplers.replay import ReplaySampler
from uedlab.samplers.scores import LevelScore
from uedlab.samplers.settings import BY_CHANCE, ReplaySettings, RobustSettings

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


class Replaying(Method):
    """What PLR, ACCEL and their online forms share: the hooks `score`, `observe` and `learn`.

    A subclass makes `replay`.

    Attributes:
        settings: The `--level_replay_*` flags.
        replay: The `ReplaySampler`.
    """

    hooks: ClassVar[tuple[str, ...]] = ("score", "observe", "learn")
    replay: BufferSampler

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.settings = arena.section(ReplaySettings)
        self._named_score = self.settings.score
        # Only an override is handed to the sampler, which scores quicker by the flags' own score.
        overrides_score = type(self).score is not Replaying.score
        self._own_score = self.score if overrides_score else None
        arena.collector.keeps_observations |= overrides_score

    def score(self, seen: Evidence) -> np.ndarray | float | None:
        """An episode's score. An override takes the place of `--level_replay_strategy`.

        Args:
            seen: The episode, its trace with observations and actions, and its level's history.

        Returns:
            One number, (T,) numbers whose mean counts, or None to leave the level unscored. As it
            stands it is the score that the flag names, so an override can build on that.
        """
        score = self._named_score
        if isinstance(score, LevelScore):
            return score.function([seen])
        return None if score is None else score(seen)

    def observe(self, rollout: "Rollout") -> dict[int, float | None]:
        """Score the levels of a rollout, whether they were replayed or new.

        Args:
            rollout: The rollout.

        Returns:
            By the id of each level that was scored in the buffer, its earlier score, or None if it
            has only now entered.
        """
        return self.replay.observe(rollout.episodes)

    def learn(self, rollout: "Rollout") -> None:
        """Update the student once.

        Args:
            rollout: A rollout that has been scored.
        """
        self.student.learn(rollout)

    def samplers(self) -> dict[str, Sampler]:
        return {STUDENT: self.replay}


class PLR(Replaying):
    """The methods `plr` and `robust_plr`. A variant overrides `score`, `observe` or `learn`.

    Attributes:
        settings: The `--level_replay_*` flags.
        replay: The `ReplaySampler`.
    """

    saved: ClassVar[tuple[str, ...]] = ("replay",)
    replay: ReplaySampler

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        fixed_set = None
        if not self.settings.train_full_distribution:
            fixed_set = arena.maker.sample(self.settings.level_replay_seed_buffer_size)
        rng = arena.rng("replay")
        self.replay = ReplaySampler(
            arena.domain, rng, fixed_set, settings=self.settings, score=self._own_score
        )
        # A carried episode on a new level must not run on into a replay, so it has its own lanes.
        self._trials = arena.collector
        if arena.collector.settings.carry_episodes and fixed_set is None:
            self._trials = arena.build.collector(arena.num_lanes, self.student, arena.collector)
            arena.collectors["trials"] = self._trials

    def cycle(self) -> Cycle:
        """Replay stored levels and learn from them, or else try out fresh ones."""
        # A fixed set decides between replay and an unplayed level at each draw.
        if not self.settings.train_full_distribution or self.replay.should_replay():
            rollout = self.play(self.student, self.replay.for_rollout(self.arena.num_lanes))
            self.observe(rollout)
            self.learn(rollout)
            return Cycle(rollout, replayed=self.settings.train_full_distribution)

        rollout = self.try_out(self.arena.maker.sample(self.arena.num_lanes))
        if self.settings.learns_from_new_levels:
            self.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.num_lanes)

    def try_out(self, levels: Levels, parents: Levels | None = None) -> "Rollout":
        """Play new levels, and let the buffer keep those that score well.

        Args:
            levels: (lanes, ...) one level for each lane.
            parents: (lanes, ...) the stored levels that they were edited from.

        Returns:
            The rollout, which nothing has learned from.
        """
        # A lane that carried an episode through the last rollout never took its new level.
        self.replay.forget_proposals(but=self._trials.levels_in_play)
        ids = self.replay.propose(levels, parents)
        rollout = self._trials.collect(self.student, Draw(levels, ids))
        self.observe(rollout)
        return rollout


for _name, _section, _summary in (
    ("plr", ReplaySettings, "replays high-scoring levels"),
    ("robust_plr", RobustSettings, "PLR that learns from replay only"),
):
    register_method(
        _name,
        PLR,
        _summary,
        settings=[_section],
        can_carry=True,
        can_split=True,
        defaults=BY_CHANCE,
        unused=["mutate", "make_design_env"],
    )
