"""ALP-GMM: each episode's level comes from a mixture fitted to learning progress."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Sampler
from uedlab.samplers.episodes import Episode
from uedlab.util.sections import Section, setting

_BOX_SIDE = 2.0
_EPISODES_WITHOUT_PROGRESS = 6
_MAX_COMPONENTS = 20


class ProgressSampler(Sampler):
    """A task is a point of [0, 2]^d. Its absolute learning progress is how far its return lies
    from that of the nearest earlier task."""

    saved = ("rng", "tasks", "returns", "window", "means", "covariances", "playing")

    def __init__(
        self, domain: Domain, rng: np.random.Generator, fit_interval: int, random_share: float
    ) -> None:
        self.domain = domain
        self.rng = rng
        self.fit_interval = fit_interval
        self.random_share = random_share
        self._size = domain.unit_size()
        self.tasks = np.empty((0, self._size))
        self.returns = np.empty(0)
        # The progress of each task since the last fit.
        self.window: list[float] = []
        # The mixture over (task, progress).
        self.means = self.covariances = np.empty(0)
        # The tasks of the levels handed out, by a level's key in hex.
        self.playing: dict[str, np.ndarray] = {}
        self._tree: Any = None

    def sample(self, count: int) -> Levels:
        tasks = np.array([self._draw() for _ in range(count)])
        levels = self.domain.from_unit(tasks / _BOX_SIDE, self.rng)
        self.playing.update(
            zip((self.domain.key(level).hex() for level in levels), tasks, strict=True)
        )
        return levels

    def observe(self, episodes: Sequence[Episode]) -> None:
        for episode in sorted(episodes, key=lambda episode: episode.last_step):
            task = self.playing.pop(self.domain.key(episode.level).hex(), None)
            if task is not None and episode.finished:
                self.record(task, episode.total_reward)

    def record(self, task: np.ndarray, total: float) -> float:
        """Returns the task's progress."""
        bounds = self.domain.return_bounds
        if bounds:
            total = float(np.interp(total, bounds, (0, 1)))
        known = len(self.tasks) >= _EPISODES_WITHOUT_PROGRESS
        progress = abs(total - self.returns.item(self._nearest(task))) if known else 0.0
        self.tasks = np.vstack([self.tasks, task])
        self.returns = np.append(self.returns, total)
        self.window.append(progress)
        if len(self.window) == self.fit_interval:
            self._fit()
            self.window = []
            self._tree = None
        return progress

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._tree = None

    def _nearest(self, task: np.ndarray) -> int:
        """A tree holds the tasks up to the last fit; the few since are compared one by one."""
        from scipy.spatial import KDTree  # `import uedlab` registers this method, and must be quick

        settled = len(self.tasks) - len(self.window)
        candidates = list(range(settled, len(self.tasks)))
        if settled:
            self._tree = self._tree or KDTree(self.tasks[:settled])
            candidates.insert(0, int(self._tree.query(task)[1]))
        return candidates[np.linalg.norm(self.tasks[candidates] - task, axis=1).argmin()]

    def _fit(self) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        scale = 1.0 if self.domain.return_bounds else np.ptp(self.returns) or 1.0
        data = np.column_stack([self.tasks[-len(self.window) :], np.divide(self.window, scale)])
        fits = []
        with (
            threadpool_limits(1),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            for components in range(2, min(_MAX_COMPONENTS, len(data)) + 1):
                mixture = GaussianMixture(components, random_state=self.rng.integers(2**32))
                try:
                    fits.append(mixture.fit(data))
                except ValueError:  # a collapsed component; this size is tried again next time
                    continue
        if fits:
            best = min(fits, key=lambda mixture: mixture.aic(data))
            self.means = best.means_
            self.covariances = best.covariances_

    def _draw(self) -> np.ndarray:
        if not len(self.means) or self.rng.random() < self.random_share:
            return self.rng.uniform(0, _BOX_SIDE, self._size)
        progress = self.means[:, -1].clip(min=0)
        index = self.rng.choice(
            len(progress), p=progress / progress.sum() if progress.any() else None
        )
        drawn = self.rng.multivariate_normal(self.means[index], self.covariances[index])
        return drawn[:-1].clip(0, _BOX_SIDE)


class ALPSettings(Section):
    """ALP-GMM"""

    alp_fit_interval: int = setting(250, "Episodes between fits of the mixture.", ge=2)
    alp_random_share: float = setting(0.2, "The share of uniform levels after a fit.", ge=0, le=1)


class ALPGMM(Method):
    """Draws each episode's level from where returns are changing most."""

    saved = ("sampler",)
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        asked = arena.section(ALPSettings)
        rng = arena.rng("alp_gmm")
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
