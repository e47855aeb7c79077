"""Domain randomisation: every episode is on a fresh random level."""

from uedlab.curricula.arena import Arena, Cycle, Method
from uedlab.curricula.samplers import Prefetch


class DomainRandomization(Method):
    saved = ("fresh",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.fresh = Prefetch(arena.maker, arena.num_lanes)

    def cycle(self) -> Cycle:
        opening_draws = 0 if self.arena.player.under_way else self.arena.num_lanes
        rollout = self.play(self.student, self.fresh)
        self.student.learn(rollout)
        return Cycle(rollout, new_levels=opening_draws + int(rollout.endings.finished.sum()))
