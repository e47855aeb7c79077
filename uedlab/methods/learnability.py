"""The learnability curriculum: each episode's level is picked by its chance to teach.

The weight p(1-p) is that of Rutherford et al. (2024). Here p comes from the training episodes
themselves, so no step is spent on scoring alone.
"""

from uedlab.methods.arena import STUDENT, Arena
from uedlab.methods.base import Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.sampling.learnable import LearnabilitySampler
from uedlab.sampling.samplers import Prefetch, Sampler
from uedlab.sampling.settings import LearnabilitySettings


class Learnability(Method):
    saved = ("sampler",)
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        settings = arena.section(LearnabilitySettings)
        if arena.domain.dense_rewards:  # a positive return then does not mean success
            arena.domain.require("solved", "--method learnability")
        if settings.learnability_child_prob > 0:
            arena.domain.require("mutate", "--learnability_child_prob above 0")
        sampler = LearnabilitySampler(arena.maker, arena.rng("learnability"), settings)
        self.sampler = Prefetch(sampler, arena.num_lanes)

    def cycle(self) -> Cycle:
        generated = self.arena.maker.generated
        rollout = self.play(self.student, self.sampler)
        self.sampler.observe(rollout.episodes)
        self.student.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.maker.generated - generated)

    def samplers(self) -> dict[str, Sampler]:
        return {STUDENT: self.sampler}


register_method(
    "learnability",
    Learnability,
    "replays and edits levels that are solved only sometimes",
    settings=[LearnabilitySettings],
    can_carry=True,
    can_split=True,
    defaults={"num_edits": 3},
    unused=["make_design_env", "score"],
)
