"""Parallel PLR and ACCEL (Jiang et al., 2023): fresh, replayed and edited levels in one rollout."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from uedlab.envs.vector import Levels
from uedlab.methods.base import STUDENT, Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Draw, Sampler
from uedlab.samplers.episodes import first_copies
from uedlab.samplers.replay import ReplaySampler
from uedlab.samplers.settings import REPLAYING, MutationSettings, ReplaySettings
from uedlab.util.sections import Settings

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


class ParallelSettings(ReplaySettings):
    """Parallel PLR and ACCEL"""

    proposals_age_levels = takes_fixed_set = False

    def idle(self, settings: Settings) -> Mapping[str, str]:
        names = ("level_replay_prob", "level_replay_schedule", "level_replay_redraw")
        return {**super().idle(settings), **dict.fromkeys(names, "with a parallel method")}


class ParallelPLR(Method):
    """The method `parallel_plr`. All groups of lanes are scored, and only the replays train."""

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
            self.replay.buffer.grow_staler(lanes)  # as the replays of any later cycle would
            fresh = self.arena.maker.sample(self.lane_groups * lanes)
            return Cycle(self.play_and_score(fresh, [None] * len(fresh)), new_levels=len(fresh))

        if not self.student.updates:  # the warm-up's episodes must not be carried into an update
            self.arena.collector.under_way = False
        fresh = self.arena.maker.sample(lanes)
        replayed = self.replay.sample(lanes)
        children = self.children(replayed)
        parents = [*[None] * (2 * lanes), *replayed[: len(children)]]
        rollout = self.play_and_score(np.concatenate([fresh, replayed, children]), parents)
        trained = rollout.lanes(lanes, 2 * lanes)
        self.student.learn(trained)
        return Cycle(trained, replayed=True, new_levels=lanes)

    def children(self, parents: Levels) -> Levels:
        return parents[:0]

    def play_and_score(self, levels: Levels, parents: list[np.ndarray | None]) -> "Rollout":
        self.replay.forget_proposals(but=self.arena.collector.levels_in_play)
        rollout = self.play(self.student, Draw(levels, self.replay.propose(levels, parents)))
        # A level that several lanes played is scored by the first of them alone.
        episodes = rollout.episodes
        endings = episodes.endings()
        by_level = first_copies(endings.ids.tolist(), endings.lanes)
        self.replay.observe([episodes[row] for rows in by_level for row in rows])
        return rollout

    def samplers(self) -> Mapping[str, Sampler]:
        return {STUDENT: self.replay}


class ParallelACCEL(ParallelPLR):
    """The method `parallel_accel`. A third group of lanes plays the replays' children."""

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
