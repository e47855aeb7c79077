"""Domain randomisation: every episode is on a fresh random level."""

from typing import ClassVar

from uedlab.methods.base import Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Prefetch


class DomainRandomization(Method):
    """The method `dr`. Subclass it to add an auxiliary loss to plain training."""

    saved: ClassVar[tuple[str, ...]] = ("fresh",)
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.fresh = Prefetch(arena.maker, arena.num_lanes)

    def cycle(self) -> Cycle:
        """One rollout on fresh levels, and one update."""
        # Each lane draws a level to begin with, unless it carries one on, and one at each ending.
        opening_draws = 0 if self.arena.collector.under_way else self.arena.num_lanes
        rollout = self.play(self.student, self.fresh)
        self.student.learn(rollout)
        return Cycle(rollout, new_levels=opening_draws + int(rollout.endings.finished.sum()))


register_method(
    "dr",
    DomainRandomization,
    "a fresh random level for every episode",
    can_carry=True,
    can_split=True,
    unused=["mutate", "reload", "make_design_env", "score"],
)
