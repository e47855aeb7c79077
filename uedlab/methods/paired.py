"""PAIRED, flexible PAIRED and minimax (Dennis et al., 2020), with cloning (Mediratta et al., 2023).

A teacher builds the levels. It is paid by how much better an antagonist does on them than the
student, or under minimax by how badly the student does.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uedlab.arguments import LearnerSettings, RolloutSettings
from uedlab.envs.registry import teacher_network_class
from uedlab.envs.vector import Levels
from uedlab.methods.base import ANTAGONIST, TEACHER, Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.util.errors import UserError
from uedlab.util.sections import Section, Settings, setting
from uedlab.util.state import Stateful
from uedlab.util.summaries import RunningMoments

if TYPE_CHECKING:
    from uedlab.algos.agent import Agent
    from uedlab.algos.rollout import Endings, Rollout
    from uedlab.models.network import Network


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
        own |= {"normalize_returns": False, "clip_reward": None, "normalize_observations": False}
        return Settings({**settings, **own, "coded_observations": None})

    def check(self, settings: Settings) -> None:
        lanes = settings.of(RolloutSettings).num_processes
        parts = self.adv_num_mini_batch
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
        steps = self._env.num_steps * arena.num_lanes
        if steps < 2:
            raise UserError(f"the teacher's rollout has {steps} step; raise --num_envs.")
        own = self.settings.as_agent(arena.settings, self._env.num_steps)
        network = teacher_network_class(arena.domain.env_id, self.settings.teacher_network)
        self.agent = arena.agents[TEACHER] = arena.build.agent(TEACHER, network, self._env, own)
        self._collector = arena.build.collector_in(self._env, own.of(RolloutSettings))
        self.rng = arena.rng("designs")
        self.moments = RunningMoments()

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
    """The teacher's (lanes,) rewards, normalised and clipped as its flags say."""
    if settings.adv_normalize_returns:
        moments.update(rewards)
        rewards = rewards / moments.scale
    bound = settings.adv_clip_reward
    return rewards if bound is None else rewards.clip(-bound, bound)


class CloningSettings(Section):
    """Cloning between PAIRED's students"""

    cloning_coef: float = setting(0.0, "Weight of KL(the other's policy || one's own).", ge=0)
    cloning_interval: int = setting(1, "It applies to every this-many-th update.", ge=1)
    cloning_two_way: bool = setting(True, "False applies it to the protagonist only.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        names = () if self.cloning_coef else ("cloning_interval", "cloning_two_way")
        return dict.fromkeys(names, "with --cloning_coef 0")


class LaneReturns(NamedTuple):
    """Over each lane's finished episodes; 0 where there is none."""

    mean: np.ndarray
    best: np.ndarray

    @classmethod
    def of(cls, endings: "Endings", num_lanes: int) -> "LaneReturns":
        lanes = endings.lanes[endings.finished]
        returns = endings.returns[endings.finished]
        counts = np.bincount(lanes, minlength=num_lanes)
        best = np.full(num_lanes, -np.inf)
        np.maximum.at(best, lanes, returns)
        mean = np.bincount(lanes, returns, num_lanes) / counts.clip(min=1)
        return cls(mean, np.where(counts > 0, best, 0))


def teacher_rewards(kind: str, students: Sequence[LaneReturns]) -> np.ndarray:
    """(lanes,) each design's reward: the students' regret, or under minimax their failure."""
    if kind == "minimax":
        return -students[0].best
    protagonist, antagonist = students
    regret = antagonist.best - protagonist.mean
    if kind == "flexible_paired":
        swapped = protagonist.best - antagonist.mean
        regret = np.where(antagonist.best > protagonist.best, regret, swapped)
    return regret.clip(min=0)


class PAIRED(Method):
    """A teacher designs levels on which the antagonist does better than the student."""

    saved = ("teacher",)
    reward = "paired"

    def __init__(self, arena: Arena) -> None:
        from uedlab.algos.auxiliary import Cloning  # it imports torch

        super().__init__(arena)
        self.cloning = cloning = arena.section(CloningSettings)
        if self.reward != "minimax":
            arena.agents[ANTAGONIST] = antagonist = arena.build.student(ANTAGONIST)
            pairs = [(self.student, antagonist), (antagonist, self.student)]
            for own, other in pairs[: 1 + cloning.cloning_two_way] if cloning.cloning_coef else ():
                own.add_loss(Cloning(partial(self._model_for, own, other), cloning.cloning_coef))
        self.teacher = Teacher(arena)

    def cycle(self) -> Cycle:
        levels = self.teacher.design()
        rollouts = []
        for student in self.arena.students:
            rollouts.append(self.play(student, levels))
            student.learn(rollouts[-1])
        return self.pay_teacher(rollouts)

    def pay_teacher(self, rollouts: Sequence["Rollout"]) -> Cycle:
        returns = [LaneReturns.of(rollout.endings, self.arena.num_lanes) for rollout in rollouts]
        self.teacher.learn(teacher_rewards(self.reward, returns))
        return Cycle.of(rollouts, new_levels=self.arena.num_lanes)

    def _model_for(self, student: "Agent", other: "Agent") -> "Network | None":
        """On every k-th update, a student is pulled towards the other's policy."""
        return None if (student.updates + 1) % self.cloning.cloning_interval else other.network


class FlexiblePAIRED(PAIRED):
    """On each level, the better student counts as the antagonist."""

    reward = "flexible_paired"


class Minimax(PAIRED):
    """The teacher is rewarded for the student's failure, and there is no antagonist."""

    reward = "minimax"


for _method, _summary in (
    (PAIRED, "a teacher seeks levels that only an antagonist solves"),
    (FlexiblePAIRED, "the better student is the antagonist"),
    (Minimax, "a teacher seeks levels that the student fails"),
):
    register_method(
        _method.reward,
        _method,
        _summary,
        settings=[TeacherSettings] if _method is Minimax else [TeacherSettings, CloningSettings],
        needs=["make_design_env"],
        can_split=True,
        unused=["generate", "mutate", "reload", "score"],
    )
