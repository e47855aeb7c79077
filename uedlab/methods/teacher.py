"""A trained teacher: it builds levels in the domain's design env and is paid for the result."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from uedlab.arguments import LearnerSettings, RolloutSettings
from uedlab.config.sections import Section, Settings, setting
from uedlab.envs.registry import teacher_network_class
from uedlab.envs.vector import Levels
from uedlab.methods.arena import TEACHER, Arena
from uedlab.util.errors import UserError
from uedlab.util.moments import RunningMoments
from uedlab.util.state import Stateful

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


class TeacherSettings(Section):
    """The teacher. It shares the students' other learning settings"""

    teacher_network: str | None = setting(None, "Its network; by default the domain's first.")
    recurrent_adversary_env: bool = setting(False, "Give it a recurrent core.")
    adv_entropy_coef: float = setting(0.0, "Its entropy bonus.", ge=0)
    adv_max_grad_norm: float = setting(0.5, "Its gradient norm clip; 0 or less is off.")
    adv_ppo_epoch: int = setting(5, "Its passes over each rollout.", ge=1)
    adv_num_mini_batch: int = setting(1, "Its minibatches per pass.", ge=1)
    adv_normalize_returns: bool = setting(False, "Divide its rewards by their running deviation.")
    adv_clip_reward: float | None = setting(None, "Then clip them to plus or minus this.", gt=0)
    adv_use_popart: bool = setting(False, "Its critic predicts targets in standard units.")

    def as_agent(self, settings: Settings, num_steps: int) -> Settings:
        """The run's settings as the teacher's own network, rollouts and learner read them."""
        twins = ("entropy_coef", "max_grad_norm", "ppo_epoch", "num_mini_batch", "use_popart")
        own = {name: getattr(self, f"adv_{name}") for name in twins}
        own |= {"recurrent_agent": self.recurrent_adversary_env, "num_steps": num_steps}
        return Settings({**settings, **own, "normalize_returns": False, "clip_reward": None})

    def check(self, settings: Settings) -> None:
        lanes, parts = settings.of(RolloutSettings).num_processes, self.adv_num_mini_batch
        uses_minibatches = settings.of(LearnerSettings).algo != "a2c"
        if uses_minibatches and self.recurrent_adversary_env and lanes % parts:
            raise UserError(
                f"--adv_num_mini_batch {parts} must divide --num_envs {lanes}: "
                "a recurrent network trains on whole lanes."
            )


class Teacher(Stateful):
    """Call `design`, have students play the levels, then `learn` from a reward for each."""

    saved = ("rng", "moments")
    _rollout: "Rollout"

    def __init__(self, arena: Arena) -> None:
        self.settings = arena.section(TeacherSettings)
        self._env = arena.domain.make_design_env(arena.num_lanes // arena.ranks.size)
        self._ranks = arena.ranks
        if (steps := self._env.num_steps * arena.num_lanes) < 2:
            raise UserError(f"the teacher's rollout has {steps} step; raise --num_envs.")
        own = self.settings.as_agent(arena.settings, self._env.num_steps)
        network = teacher_network_class(arena.domain.env_id, self.settings.teacher_network)
        self.agent = arena.agents[TEACHER] = arena.build.agent(TEACHER, network, self._env, own)
        self._collector = arena.build.collector_in(self._env, own.of(RolloutSettings))
        self.rng, self.moments = arena.rng("designs"), RunningMoments()

    def design(self) -> Levels:
        """One level per lane."""
        blanks = self._env.blank(self._collector.env.num_lanes, self.rng)
        self._rollout = self._collector.collect(self.agent, blanks)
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
