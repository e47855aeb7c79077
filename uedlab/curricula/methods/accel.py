"""ACCEL: Robust PLR that also edits the levels it replays (Parker-Holder et al., 2022)."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from uedlab.algos.episodes import Episode
from uedlab.algos.rollout import Rollout
from uedlab.curricula.arena import Arena, Cycle
from uedlab.curricula.methods.plr import PLR
from uedlab.curricula.settings import AccelSettings, TeacherSettings
from uedlab.curricula.store import LevelKey
from uedlab.envs.vector import Levels

_NUM_PARENTS = 4


class ACCEL(PLR):
    saved = ("rng",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.editing = arena.settings.of(AccelSettings)
        self.rng = arena.rng("editor")
        # dcd drops the cap when either of these is set, although ACCEL has no teacher.
        teacher = arena.settings.of(TeacherSettings)
        self.error_cap = np.inf if teacher.adv_normalize_returns or teacher.adv_use_popart else 1.0

    def cycle(self) -> Cycle:
        cycle = super().cycle()
        depth = self.replay.depth(cycle.rollout.first_levels[0])
        cycle.label = f"-replay{cycle.replayed}-n_edits{depth}"
        if cycle.replayed and self.rng.random() < self.editing.level_editor_prob:
            parents = self.parents(cycle.rollout)
            self.try_out(self.arena.maker.mutate(parents, self.editing.num_edits), parents)
        return cycle

    def parents(self, rollout: Rollout) -> Levels:
        """One parent per lane, from the levels that the lanes began on."""
        levels = rollout.first_levels
        if self.editing.base_levels == "batch":
            return levels
        if self.editing.base_levels == "single":
            chosen = np.array([0])
        else:
            chosen = lowest(ease(levels, rollout.episodes, self.arena.domain.key, self.error_cap))
        return self.arena.domain.reload(levels[np.resize(chosen, len(levels))], self.rng)


def lowest(criterion: np.ndarray) -> np.ndarray:
    """The lanes of the four lowest values; of fewer than four lanes, the lowest one."""
    count = _NUM_PARENTS if len(criterion) >= _NUM_PARENTS else 1
    return np.argsort(criterion, kind="stable")[:count]


def ease(
    levels: Levels, episodes: Sequence[Episode], key: LevelKey, error_cap: float = 1.0
) -> np.ndarray:
    """Each level's mean return (0 if no episode finished) less its mean value error."""
    returns, errors = defaultdict(list), defaultdict(list)
    for episode in episodes:
        assert episode.trace is not None
        errors[key(episode.level)].append(np.abs(episode.trace.targets - episode.trace.values))
        if episode.finished:
            returns[key(episode.level)].append(episode.total_reward)
    return np.array(
        [
            np.mean(returns[name] or 0.0) - min(error_cap, np.concatenate(errors[name]).mean())
            for name in map(key, levels)
        ]
    )
