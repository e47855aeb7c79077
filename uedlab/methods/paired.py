"""PAIRED, flexible PAIRED and minimax (Dennis et al., 2020), with cloning (Mediratta et al., 2023).

A teacher builds the levels. It is paid by how much better an antagonist does on them than the
student, or under minimax by how badly the student does.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from uedlab.config.sections import Section, Settings, setting
from uedlab.methods.arena import ANTAGONIST, Arena
from uedlab.methods.base import Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.methods.teacher import Teacher, TeacherSettings

if TYPE_CHECKING:
    from uedlab.algos.agent import Agent
    from uedlab.algos.rollout import Endings, Rollout
    from uedlab.models.network import Network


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
        lanes, returns = endings.lanes[endings.finished], endings.returns[endings.finished]
        counts, best = np.bincount(lanes, minlength=num_lanes), np.full(num_lanes, -np.inf)
        np.maximum.at(best, lanes, returns)
        mean = np.bincount(lanes, returns, num_lanes) / counts.clip(min=1)
        return cls(mean, np.where(counts > 0, best, 0))


def teacher_rewards(kind: str, students: Sequence[LaneReturns]) -> np.ndarray:
    if kind == "minimax":
        return -students[0].best
    protagonist, antagonist = students
    regret = antagonist.best - protagonist.mean
    if kind == "flexible_paired":
        swapped = protagonist.best - antagonist.mean
        regret = np.where(antagonist.best > protagonist.best, regret, swapped)
    return regret.clip(min=0)


class PAIRED(Method):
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
        levels, rollouts = self.teacher.design(), []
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
    reward = "flexible_paired"


class Minimax(PAIRED):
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
