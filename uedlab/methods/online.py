"""Online PLR and ACCEL: every step trains, and the episode that a level got is its score.

These are our own variants. The papers' algorithms are `plr`, `robust_plr` and `accel`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle
from uedlab.methods.plr import Replaying
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Prefetch
from uedlab.samplers.settings import MutationSettings, OnlineSettings
from uedlab.sampling.buffer import Rules
from uedlab.sampling.level_buffer import Edit
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings, setting

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


class OnlineAccelSettings(MutationSettings):
    """Online ACCEL"""

    online_child_prob: float = setting(
        0.25, "The share of episodes on an edited stored level.", ge=0, le=1
    )

    def idle(self, settings: Settings) -> Mapping[str, str]:
        return {} if self.online_child_prob else {"num_edits": "with --online_child_prob 0"}

    def unused_parts(self) -> Sequence[str]:
        return () if self.online_child_prob else ("mutate",)

    def check(self, settings: Settings) -> None:
        replays = settings["level_replay_prob"]
        if replays + self.online_child_prob > 1 + 1e-9:
            raise UserError(
                f"--level_replay_prob {replays} and --online_child_prob {self.online_child_prob} "
                "add up to more than 1."
            )
        if self.online_child_prob:
            super().check(settings)


class OnlinePLR(Replaying):
    """The method `online_plr`: each episode is on a replayed level or a fresh one.

    A variant overrides `score`, `observe` or `learn`, as with `PLR`.

    Args:
        arena: The run's parts.
        edit: For a subclass with a share of children: from parents to one child of each.

    Attributes:
        settings: The `--level_replay_*` flags.
        replay: The `ReplaySampler`.
        levels: Hands its levels to the episodes, from blocks that it draws ahead.
    """

    saved: ClassVar[tuple[str, ...]] = ("levels",)

    def __init__(self, arena: Arena, edit: Edit | None = None) -> None:
        super().__init__(arena, rules=self._rules(arena), make=arena.maker.sample, edit=edit)
        self.levels = Prefetch(self.replay, arena.num_lanes)

    def cycle(self) -> Cycle:
        """One rollout, which both scores its levels and trains the student."""
        generated = self.arena.maker.generated
        rollout = self.play(self.student, self.levels)
        self.observe(rollout)
        self.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.maker.generated - generated)

    def _rules(self, arena: Arena) -> Rules:
        return arena.section(OnlineSettings).rules()


class OnlineACCEL(OnlinePLR):
    """The method `online_accel`: some episodes are on children of stored levels.

    A variant overrides `parents` or `children`, or a hook of `OnlinePLR`.

    Attributes:
        editing: The flags `--num_edits` and `--online_child_prob`.
        rng: A random stream that is saved.
    """

    hooks = (*OnlinePLR.hooks, "parents", "children")

    def __init__(self, arena: Arena) -> None:
        self.editing = arena.section(OnlineAccelSettings)
        super().__init__(arena, edit=self._edit)
        self.rng = self.replay.rng

    def cycle(self) -> Cycle:
        """A cycle of `OnlinePLR`. An override of `parents` then chooses the next cycle's."""
        cycle = super().cycle()
        overrides_parents = type(self).parents is not OnlineACCEL.parents
        if overrides_parents and self.replay.is_warm:
            self.replay.buffer.choose_parents(self.parents(cycle.rollout))
        return cycle

    def parents(self, rollout: "Rollout") -> Levels:
        """Choose the levels from which the next rollout's children are edited.

        Args:
            rollout: The rollout that has just been learned from.

        Returns:
            (n, ...) levels, of which each child takes one at random. As it stands they are drawn
            from the buffer as replays are, one for each lane.
        """
        buffer = self.replay.buffer
        return np.array(buffer.levels(buffer.replay(self.arena.num_lanes)))

    def children(self, parents: Levels) -> Levels:
        """Edit levels.

        Args:
            parents: (n, ...) stored levels.

        Returns:
            (n, ...) one child of each.
        """
        return self.arena.maker.mutate(parents, self.editing.num_edits)

    def _rules(self, arena: Arena) -> Rules:
        return replace(super()._rules(arena), child_prob=self.editing.online_child_prob)

    def _edit(self, parents: list[np.ndarray]) -> Levels:
        return self.children(self.arena.domain.reload(np.array(parents), self.rng))


ONLINE = {
    "carry_episodes": True,
    "level_replay_strategy": "shortfall",
    "level_replay_temperature": 2,
    "level_replay_alpha": 0.5,
    "level_replay_seed_buffer_priority": "score",
    "level_replay_rho": 0.02,
    "level_replay_schedule": "fixed",
}
register_method(
    "online_plr",
    OnlinePLR,
    "each episode is a replay or a fresh level, and every step trains",
    settings=[OnlineSettings],
    can_carry=True,
    can_split=True,
    starts_from="dr",
    base_values={**ONLINE, "level_replay_prob": 0.5},
    unused=["mutate", "make_design_env"],
)
register_method(
    "online_accel",
    OnlineACCEL,
    "the same, with edited levels too",
    settings=[OnlineSettings, OnlineAccelSettings],
    needs=["mutate"],
    can_carry=True,
    can_split=True,
    starts_from="dr",
    base_values={**ONLINE, "level_replay_prob": 0.4, "num_edits": 10},
    unused=["make_design_env"],
)
