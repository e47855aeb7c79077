"""Prioritised level replay, and Robust PLR, which learns from replay only (Jiang et al., 2021)."""

from uedlab.algos.rollout import Rollout
from uedlab.arguments import MethodSwitches
from uedlab.curricula.arena import STUDENT, Arena, Cycle, Method
from uedlab.curricula.replay import ReplaySampler
from uedlab.curricula.samplers import Sampler
from uedlab.curricula.settings import ReplaySettings
from uedlab.envs.vector import Levels


class PLR(Method):
    saved = ("replay",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.robust = arena.settings.of(MethodSwitches).no_exploratory_grad_updates
        self.settings = arena.settings.of(ReplaySettings)
        fixed_levels = None
        if not self.settings.train_full_distribution:
            fixed_levels = arena.maker.sample(self.settings.level_replay_seed_buffer_size)
        self.replay = ReplaySampler(arena.domain, arena.rng("replay"), fixed_levels)

    def cycle(self) -> Cycle:
        # A fixed set decides between replay and an unplayed level at each draw.
        if not self.settings.train_full_distribution or self.replay.should_replay():
            rollout = self.play(self.student, self.replay.for_rollout(self.arena.num_lanes))
            self.replay.observe(rollout.episodes)
            self.student.learn(rollout)
            return Cycle(rollout, replayed=self.settings.train_full_distribution)

        rollout = self.try_out(self.arena.maker.sample(self.arena.num_lanes))
        if not self.robust:
            self.student.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.num_lanes)

    def try_out(self, levels: Levels, parents: Levels | None = None) -> Rollout:
        """Play new levels, one per lane, and let the buffer keep those that score well."""
        self.replay.propose(levels, parents)
        rollout = self.play(self.student, levels)
        self.replay.observe(rollout.episodes)
        return rollout

    def samplers(self) -> dict[str, Sampler]:
        return {STUDENT: self.replay}
