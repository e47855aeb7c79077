"""Sampling for learnability (Rutherford et al., 2024).

Now and then it plays many fresh levels without learning, and keeps those it solves only sometimes.
"""

from collections.abc import Mapping

import numpy as np

from uedlab.algos.attempts import attempt_levels
from uedlab.curricula.arena import STUDENT, Arena, Cycle, Method
from uedlab.curricula.learnable import learnability, require_success_test
from uedlab.curricula.samplers import LevelMaker, Prefetch, Sampler, StoredLevel, buffer_stats
from uedlab.curricula.settings import SFLSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.util.errors import warn


class SFL(Method):
    saved = ("shortlist", "for_episodes", "scoring_steps")

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        require_success_test(arena.domain, "--method sfl")
        self.settings = settings = arena.settings.of(SFLSettings)
        self.shortlist = Shortlist(arena.maker, settings, arena.rng("sfl"))
        self.for_episodes = Prefetch(self.shortlist, arena.num_lanes)
        lanes = min(settings.sfl_num_lanes, settings.sfl_num_candidates)
        self.scoring_env = arena.closing(arena.domain.make_env(lanes))
        self.scoring_steps = 0

    def cycle(self) -> Cycle:
        arena, generated = self.arena, self.arena.maker.generated
        if self.student.updates % self.settings.sfl_interval == 0:
            self.search()
        if arena.player.settings.carry_episodes:
            rollout = self.play(self.student, self.for_episodes)
        else:
            rollout = self.play(self.student, self.shortlist.sample(arena.num_lanes))
        self.student.learn(rollout)
        new_levels = arena.maker.generated - generated
        return Cycle(rollout, new_levels=new_levels, stats={"scoring_steps": self.scoring_steps})

    def search(self) -> None:
        student, settings, ranks = self.student, self.settings, self.arena.ranks
        levels = self.arena.maker.sample(settings.sfl_num_candidates)
        limits = settings.sfl_num_episodes, settings.sfl_num_steps
        # Each rank plays a share, and must leave the student's stream as the others do.
        rng = (
            student.rng
            if ranks.size == 1
            else self.arena.rng(f"sfl {student.updates} {ranks.rank}")
        )
        share = levels[ranks.own(len(levels))]
        played = ranks.each(attempt_levels(student.network, self.scoring_env, share, rng, *limits))
        returns, steps = (
            np.vstack([one.returns for one in played]),
            sum(one.steps for one in played),
        )
        self.shortlist.choose(levels, success_rates(self.arena.domain, returns))
        self.scoring_steps += steps
        student.played_steps += steps
        student.episodes += int(np.isfinite(returns).sum())

    def samplers(self) -> Mapping[str, Sampler]:
        return {STUDENT: self.shortlist}


def success_rates(domain: Domain, returns: np.ndarray) -> np.ndarray:
    """Over each level's finished episodes; 0 where there is none."""
    finished = np.isfinite(returns)
    solved = np.zeros_like(finished)
    solved[finished] = domain.solved(returns[finished])
    return solved.sum(axis=1) / finished.sum(axis=1).clip(min=1)


class Shortlist(Sampler):
    """The best levels of the last search, drawn uniformly and mixed with fresh ones."""

    saved = ("rng", "levels", "scores")

    def __init__(self, maker: LevelMaker, settings: SFLSettings, rng: np.random.Generator) -> None:
        self.maker, self.settings, self.rng = maker, settings, rng
        self.levels: Levels = np.empty(0)
        self.scores = np.empty(0)

    def choose(self, levels: Levels, rates: np.ndarray) -> None:
        if not rates.any():
            warn("no candidate level was solved, so SFL trains on a random choice of them.")
        shuffled, scores = self.rng.permutation(len(levels)), learnability(rates)
        best = shuffled[np.argsort(-scores[shuffled], kind="stable")][: self.settings.sfl_keep]
        self.levels, self.scores = levels[best], scores[best]

    def sample(self, count: int) -> Levels:
        kept = round(count * self.settings.sfl_buffer_share)
        drawn = self.levels[self.rng.integers(len(self.levels), size=kept)]
        parts = [self.maker.domain.reload(drawn, self.rng)]
        if kept < count:
            parts.append(self.maker.sample(count - kept))
        return np.concatenate(parts)[self.rng.permutation(count)]

    def stored(self) -> list[StoredLevel]:
        return [*map(StoredLevel, self.levels, self.scores.tolist())]

    def stats(self) -> dict[str, float | None]:
        chances, depths = np.ones(len(self.levels)) / len(self.levels), np.zeros(len(self.levels))
        return buffer_stats(self.maker.domain, self.levels, chances, self.scores, depths)
