"""ALP-GMM: each episode's level comes from a mixture fitted to learning progress."""

from uedlab.config.sections import Section, setting
from uedlab.methods.arena import Arena
from uedlab.methods.base import Cycle, Method
from uedlab.methods.registry import register_method


class ALPSettings(Section):
    """ALP-GMM"""

    alp_fit_interval: int = setting(250, "Episodes between fits of the mixture.", ge=2)
    alp_random_share: float = setting(0.2, "The share of uniform levels after a fit.", ge=0, le=1)


class ALPGMM(Method):
    saved = ("sampler",)
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        from uedlab.sampling.alp_gmm import ProgressSampler  # scikit-learn is slow to import

        super().__init__(arena)
        asked, rng = arena.section(ALPSettings), arena.rng("alp_gmm")
        self.sampler = ProgressSampler(
            arena.domain, rng, asked.alp_fit_interval, asked.alp_random_share
        )

    def cycle(self) -> Cycle:
        rollout = self.play(self.student, self.sampler)
        self.sampler.observe(rollout.episodes)
        self.student.learn(rollout)
        stats: dict[str, float | None] = {"alp_components": len(self.sampler.means)}
        return Cycle(rollout, new_levels=len(rollout.episodes), stats=stats)


register_method(
    "alp_gmm",
    ALPGMM,
    "draws levels from where returns are changing most",
    settings=[ALPSettings],
    needs=["from_unit"],
    can_carry=True,
    can_split=True,
    unused=["generate", "mutate", "reload", "make_design_env", "score"],
)
