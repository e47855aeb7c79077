"""The base of every method that replays levels by their scores."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from uedlab.methods.base import STUDENT, Arena, Method
from uedlab.samplers.base import Sampler
from uedlab.samplers.buffer_sampler import BufferSampler
from uedlab.samplers.episodes import Evidence
from uedlab.samplers.scores import LevelScore
from uedlab.samplers.settings import ReplaySettings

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
