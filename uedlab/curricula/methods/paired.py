"""PAIRED, flexible PAIRED and minimax (Dennis et al., 2020), with cloning (Mediratta et al., 2023).

A teacher builds the levels. It is paid by how much better an antagonist does on them than the
student, or under minimax by how badly the student does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uedlab.algos.agent import Agent
from uedlab.algos.rollout import Endings, Rollout
from uedlab.arguments import MethodSwitches
from uedlab.curricula.arena import ANTAGONIST, Arena, Cycle, Method
from uedlab.curricula.settings import CloningSettings
from uedlab.curricula.teacher import Teacher


class LaneReturns(NamedTuple):
    """Over each lane's finished episodes; 0 where there is none."""

    mean: np.ndarray
    best: np.ndarray

    @classmethod
    def of(cls, endings: Endings, num_lanes: int) -> "LaneReturns":
        lanes, returns = endings.lanes[endings.finished], endings.returns[endings.finished]
        counts, best = np.bincount(lanes, minlength=num_lanes), np.full(num_lanes, -np.inf)
        np.maximum.at(best, lanes, returns)
        mean = np.bincount(lanes, returns, num_lanes) / counts.clip(min=1)
        return cls(mean, np.where(counts > 0, best, 0))


def teacher_rewards(ued_algo: str, students: Sequence[LaneReturns]) -> np.ndarray:
    if ued_algo == "minimax":
        return -students[0].best
    protagonist, antagonist = students
    regret = antagonist.best - protagonist.mean
    if ued_algo == "flexible_paired":
        swapped = protagonist.best - antagonist.mean
        regret = np.where(antagonist.best > protagonist.best, regret, swapped)
    return regret.clip(min=0)


class PAIRED(Method):
    saved = ("teacher",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.ued_algo = arena.settings.of(MethodSwitches).ued_algo
        self.cloning = arena.settings.of(CloningSettings)
        if self.ued_algo != "minimax":
            arena.add_student(ANTAGONIST)
        self.teacher = Teacher(arena)

    def cycle(self) -> Cycle:
        levels, rollouts = self.teacher.design(), []
        for student in self.arena.students:
            rollouts.append(self.play(student, levels))
            self.train(student, rollouts[-1])
        return self.pay_teacher(rollouts)

    def pay_teacher(self, rollouts: Sequence[Rollout]) -> Cycle:
        returns = [LaneReturns.of(rollout.endings, self.arena.num_lanes) for rollout in rollouts]
        self.teacher.learn(teacher_rewards(self.ued_algo, returns))
        return Cycle.of(rollouts, new_levels=self.arena.num_lanes)

    def train(self, student: Agent, rollout: Rollout) -> None:
        """On every k-th update, a student is also pulled towards the other's policy."""
        cloning, others = self.cloning, [a for a in self.arena.students if a is not student]
        due = cloning.cloning_coef > 0 and (student.updates + 1) % cloning.cloning_interval == 0
        if due and others and (student is self.student or cloning.cloning_two_way):
            student.learn(rollout, imitate=(others[0].network, cloning.cloning_coef))
        else:
            student.learn(rollout)
