"""ALP-GMM: each episode's level comes from a mixture fitted to learning progress."""

from uedlab.curricula.arena import Arena, Cycle, Method
from uedlab.curricula.progress import ProgressSampler


class ALPGMM(Method):
    saved = ("sampler",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.sampler = ProgressSampler(arena.domain, arena.rng("alp_gmm"))

    def cycle(self) -> Cycle:
        rollout = self.play(self.student, self.sampler)
        self.sampler.observe(rollout.episodes)
        self.student.learn(rollout)
        stats: dict[str, float | None] = {"alp_components": len(self.sampler.means)}
        return Cycle(rollout, new_levels=len(rollout.episodes), stats=stats)
