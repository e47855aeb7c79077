"""ACCEL: Robust PLR that also edits the levels it replays (Parker-Holder et al., 2022)."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from uedlab.compat.switches import value_error_cap
from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle
from uedlab.methods.plr import PLR
from uedlab.methods.registry import register_method
from uedlab.samplers.episodes import Episode, trace_of
from uedlab.samplers.settings import BY_CHANCE, ExploringSettings, MutationSettings
from uedlab.util.errors import warn
from uedlab.util.sections import Settings, setting

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout

_NUM_PARENTS = 4


class AccelSettings(MutationSettings):
    """ACCEL"""

    level_editor_prob: float = setting(0.0, "The chance to edit after a replay.", ge=0, le=1)
    base_levels: Literal["batch", "easy", "single"] = setting(
        "batch", "Parents: each lane's level, the four lowest by dcd's criterion, or one drawn."
    )

    def idle(self, settings: Settings) -> Mapping[str, str]:
        names = () if self.level_editor_prob else ("num_edits", "base_levels")
        return dict.fromkeys(names, "with --level_editor_prob 0")

    def unused_parts(self) -> Sequence[str]:
        return () if self.level_editor_prob else ("mutate",)

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.level_editor_prob == 0:
            warn("--level_editor_prob is 0, so ACCEL will make no new level by editing.")


class ACCEL(PLR):
    """The method `accel`. A variant overrides `parents` or `children`, or a hook of `PLR`.

    Attributes:
        editing: The flags `--num_edits`, `--level_editor_prob` and `--base_levels`.
    """

    saved: ClassVar[tuple[str, ...]] = ("rng",)
    hooks = (*PLR.hooks, "parents", "children")

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.editing = arena.section(AccelSettings)
        self.rng = arena.rng("editor")

    def cycle(self) -> Cycle:
        """A cycle of Robust PLR. After a replay, it may also try out the levels' children."""
        cycle = super().cycle()
        depth = self.replay.depth(cycle.rollout.first_levels[0])
        cycle.label = f"-replay{cycle.replayed}-n_edits{depth}"
        if cycle.replayed and self.rng.random() < self.editing.level_editor_prob:
            parents = self.parents(cycle.rollout)
            self.try_out(self.children(parents), parents)
        return cycle

    def parents(self, rollout: "Rollout") -> Levels:
        """Choose the levels to edit, by `--base_levels`.

        Args:
            rollout: The replay that has just been learned from.

        Returns:
            (lanes, ...) parents, from the levels on which its lanes began.
        """
        levels = rollout.first_levels
        domain = self.arena.domain
        if self.editing.base_levels == "batch":
            return levels
        if self.editing.base_levels == "single":
            chosen = np.array([0])
        else:
            cap = value_error_cap(self.arena.settings)
            chosen = lowest(ease(levels, rollout.episodes, domain.key, cap))
        return domain.reload(levels[np.resize(chosen, len(levels))], self.rng)

    def children(self, parents: Levels) -> Levels:
        """Edit levels.

        Args:
            parents: (lanes, ...) stored levels.

        Returns:
            (lanes, ...) one child of each.
        """
        return self.arena.maker.mutate(parents, self.editing.num_edits)


def lowest(criterion: np.ndarray) -> np.ndarray:
    """The lanes of the four lowest values; of fewer than four lanes, the lowest one."""
    count = _NUM_PARENTS if len(criterion) >= _NUM_PARENTS else 1
    return np.argsort(criterion, kind="stable")[:count]


def ease(
    levels: Levels,
    episodes: Sequence[Episode],
    key: Callable[[np.ndarray], bytes],
    error_cap: float = 1.0,
) -> np.ndarray:
    """Each level's mean return (0 if no episode finished) less its mean value error.

    A level whose only episode is still being carried counts as the easiest.
    """
    returns = defaultdict(list)
    errors = defaultdict(list)
    for episode in episodes:
        trace = trace_of(episode)
        errors[key(episode.level)].append(np.abs(trace.targets - trace.values))
        if episode.finished:
            returns[key(episode.level)].append(episode.total_reward)

    eases = np.full(len(levels), np.inf)
    for lane, name in enumerate(map(key, levels)):
        if name in errors:
            error = min(error_cap, np.concatenate(errors[name]).mean())
            eases[lane] = np.mean(returns[name] or 0.0) - error
    return eases


register_method(
    "accel",
    ACCEL,
    "Robust PLR that edits replayed levels",
    settings=[ExploringSettings, AccelSettings],
    needs=["mutate"],
    can_carry=True,
    can_split=True,
    defaults={**BY_CHANCE, "level_replay_prob": 0.8, "level_editor_prob": 1, "num_edits": 3},
    unused=["make_design_env"],
)
