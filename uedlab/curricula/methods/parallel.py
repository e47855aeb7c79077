"""Parallel PLR and ACCEL (Jiang et al., 2023): fresh, replayed and edited levels in one rollout."""

from collections.abc import Mapping

import numpy as np

from uedlab.algos.episodes import on_first_copies
from uedlab.algos.rollout import Rollout
from uedlab.curricula.arena import STUDENT, Arena, Cycle, Method
from uedlab.curricula.buffer import ParallelBuffer
from uedlab.curricula.replay import ReplaySampler
from uedlab.curricula.samplers import Sampler
from uedlab.curricula.settings import MutationSettings
from uedlab.envs.vector import Levels


class ParallelPLR(Method):
    saved = ("replay",)
    # A rollout has this many groups of `--num_processes` lanes: fresh, replayed, and any children.
    groups = 2

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        arena.widen(self.groups)
        self.replay = ReplaySampler(arena.domain, arena.rng("replay"), buffer_class=ParallelBuffer)

    def cycle(self) -> Cycle:
        lanes, buffer = self.arena.num_lanes, self.replay.buffer
        if not buffer.is_warm:
            buffer.draws += lanes
            fresh = self.arena.maker.sample(self.groups * lanes)
            return Cycle(self.play_and_score(fresh, [None] * len(fresh)), new_levels=len(fresh))

        fresh, replayed = self.arena.maker.sample(lanes), self.replay.sample(lanes)
        children = self.children(replayed)
        parents = [*[None] * (2 * lanes), *replayed[: len(children)]]
        rollout = self.play_and_score(np.concatenate([fresh, replayed, children]), parents)
        self.student.learn(trained := rollout.lanes(lanes, 2 * lanes))
        return Cycle(trained, replayed=True, new_levels=lanes)

    def children(self, parents: Levels) -> Levels:
        return parents[:0]

    def play_and_score(self, levels: Levels, parents: list[np.ndarray | None]) -> Rollout:
        self.replay.propose(levels, parents)
        rollout = self.play(self.student, levels)
        by_level = on_first_copies(rollout.episodes, self.arena.domain.key)
        self.replay.observe([episode for episodes in by_level for episode in episodes])
        return rollout

    def samplers(self) -> Mapping[str, Sampler]:
        return {STUDENT: self.replay}


class ParallelACCEL(ParallelPLR):
    groups = 3

    def children(self, parents: Levels) -> Levels:
        return self.arena.maker.mutate(parents, self.arena.settings.of(MutationSettings).num_edits)
