"""The learnability curriculum: each episode's level is picked by its chance to teach.

The weight p(1-p) is that of Rutherford et al. (2024). Here p comes from the training episodes
themselves, so no step is spent on scoring alone.
"""

from uedlab.curricula.arena import STUDENT, Arena, Cycle, Method
from uedlab.curricula.learnable import LearnabilitySampler
from uedlab.curricula.samplers import Prefetch, Sampler


class Learnability(Method):
    saved = ("sampler",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        sampler = LearnabilitySampler(arena.maker, arena.rng("learnability"))
        self.sampler = Prefetch(sampler, arena.num_lanes)

    def cycle(self) -> Cycle:
        generated = self.arena.maker.generated
        rollout = self.play(self.student, self.sampler)
        self.sampler.observe(rollout.episodes)
        self.student.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.maker.generated - generated)

    def samplers(self) -> dict[str, Sampler]:
        return {STUDENT: self.sampler}
