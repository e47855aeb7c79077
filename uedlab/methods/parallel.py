"""Parallel PLR and ACCEL (Jiang et al., 2023): fresh, replayed and edited levels in one rollout."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from uedlab.config.sections import Settings
from uedlab.envs.vector import Levels
from uedlab.methods.base import STUDENT, Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.sampling.episodes import on_first_copies
from uedlab.sampling.replay import ReplaySampler
from uedlab.sampling.samplers import Draw, Sampler
from uedlab.sampling.settings import REPLAYING, MutationSettings, ReplaySettings

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


class ParallelSettings(ReplaySettings):
    """Parallel PLR and ACCEL"""

    proposals_age_levels = takes_fixed_set = False

    def idle(self, settings: Settings) -> Mapping[str, str]:
        names = ("level_replay_prob", "level_replay_schedule", "level_replay_redraw")
        return {**super().idle(settings), **dict.fromkeys(names, "with a parallel method")}


class ParallelPLR(Method):
    saved = ("replay",)
    # Fresh levels, replayed ones, and for ACCEL their children.
    lane_groups = 2

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        settings = arena.section(ParallelSettings)
        self.replay = ReplaySampler(arena.domain, arena.rng("replay"), settings=settings)

    def cycle(self) -> Cycle:
        lanes = self.arena.num_lanes
        if not self.replay.is_warm:
            self.replay.buffer.draws += lanes
            fresh = self.arena.maker.sample(self.lane_groups * lanes)
            return Cycle(self.play_and_score(fresh, [None] * len(fresh)), new_levels=len(fresh))

        if not self.student.updates:  # the warm-up's episodes must not be carried into an update
            self.arena.collector.under_way = False
        fresh, replayed = self.arena.maker.sample(lanes), self.replay.sample(lanes)
        children = self.children(replayed)
        parents = [*[None] * (2 * lanes), *replayed[: len(children)]]
        rollout = self.play_and_score(np.concatenate([fresh, replayed, children]), parents)
        self.student.learn(trained := rollout.lanes(lanes, 2 * lanes))
        return Cycle(trained, replayed=True, new_levels=lanes)

    def children(self, parents: Levels) -> Levels:
        return parents[:0]

    def play_and_score(self, levels: Levels, parents: list[np.ndarray | None]) -> "Rollout":
        self.replay.forget_proposals(but=self.arena.collector.levels_in_play)
        rollout = self.play(self.student, Draw(levels, self.replay.propose(levels, parents)))
        by_level = on_first_copies(rollout.episodes, self.arena.domain.key)
        self.replay.observe([episode for episodes in by_level for episode in episodes])
        return rollout

    def samplers(self) -> Mapping[str, Sampler]:
        return {STUDENT: self.replay}


class ParallelACCEL(ParallelPLR):
    lane_groups = 3

    def children(self, parents: Levels) -> Levels:
        return self.arena.maker.mutate(parents, self.arena.section(MutationSettings).num_edits)


# They cannot be split over ranks: the lanes that they learn from would all lie on one.
register_method(
    "parallel_plr",
    ParallelPLR,
    "Robust PLR with fresh and replayed levels in one rollout",
    settings=[ParallelSettings],
    can_carry=True,
    defaults=REPLAYING,
    unused=["mutate", "make_design_env"],
)
register_method(
    "parallel_accel",
    ParallelACCEL,
    "the same, with edited levels too",
    settings=[ParallelSettings, MutationSettings],
    needs=["mutate"],
    can_carry=True,
    defaults={**REPLAYING, "num_edits": 3},
    unused=["make_design_env"],
)
