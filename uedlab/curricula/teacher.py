"""A trained teacher: it builds levels in the domain's design env and is paid for the result."""

from dataclasses import replace

import numpy as np

from uedlab.algos.player import Player
from uedlab.algos.rollout import Rollout
from uedlab.arguments import RolloutSettings
from uedlab.curricula.arena import TEACHER, Arena
from uedlab.curricula.settings import TeacherSettings
from uedlab.envs.registry import teacher_network_class
from uedlab.envs.vector import Levels
from uedlab.util.errors import UserError
from uedlab.util.moments import RunningMoments
from uedlab.util.state import Stateful


class Teacher(Stateful):
    """Call `design`, have students play the levels, then `learn` from a reward for each."""

    saved = ("rng", "moments")
    _rollout: Rollout

    def __init__(self, arena: Arena) -> None:
        self.settings = arena.settings.of(TeacherSettings)
        self._env = arena.closing(arena.domain.make_design_env(arena.num_lanes // arena.ranks.size))
        self._ranks = arena.ranks
        if (steps := self._env.num_steps * arena.num_lanes) < 2:
            raise UserError(f"the teacher's rollout has {steps} step; raise --num_processes.")
        own = self.settings.as_agent(arena.settings, self._env.num_steps)
        network = teacher_network_class(arena.domain.env_id, self.settings.teacher_network)
        self.agent = arena.add_agent(TEACHER, network, self._env, own)
        self._player = Player(self._env, own.of(RolloutSettings), np.isfinite, arena.ranks)
        self.rng, self.moments = arena.rng("designs"), RunningMoments()

    def design(self) -> Levels:
        """One level per lane."""
        blanks = self._env.blank(self._player.env.num_lanes, self.rng)
        self._rollout = self._player.play(self.agent, blanks)
        return self._ranks.joined(self._env.designed())

    def learn(self, rewards: np.ndarray) -> None:
        """The rewards come at the last step of each design."""
        rewards = scaled_rewards(rewards, self.settings, self.moments)
        paid = self._rollout.rewards.copy()
        paid[-1] += rewards
        self.agent.learn(replace(self._rollout, rewards=paid))
        self.agent.recent = rewards.tolist()


def scaled_rewards(
    rewards: np.ndarray, settings: TeacherSettings, moments: RunningMoments
) -> np.ndarray:
    if settings.adv_normalize_returns:
        moments.update(rewards)
        rewards = rewards / moments.scale
    bound = settings.adv_clip_reward
    return rewards if bound is None else rewards.clip(-bound, bound)
