"""Online PLR and ACCEL: every step trains, and the episode that a level got is its score.

These are our own variants. The papers' algorithms are `plr`, `robust_plr` and `accel`.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from uedlab.config.sections import Settings, setting
from uedlab.methods.arena import STUDENT, Arena
from uedlab.methods.base import Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.sampling.online import OnlineSampler
from uedlab.sampling.samplers import Prefetch, Sampler
from uedlab.sampling.settings import MutationSettings, OnlineSettings
from uedlab.util.errors import UserError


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
        if (replays := settings["level_replay_prob"]) + self.online_child_prob > 1 + 1e-9:
            raise UserError(
                f"--level_replay_prob {replays} and --online_child_prob {self.online_child_prob} "
                "add up to more than 1."
            )
        if self.online_child_prob:
            super().check(settings)


class OnlinePLR(Method):
    """The method `online_plr`: each episode is on a replayed level or a fresh one.

    Attributes:
        replay: The `OnlineSampler`.
        levels: Hands its levels to the episodes, from blocks that it draws ahead.
    """

    saved: ClassVar[tuple[str, ...]] = ("levels",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        settings = arena.section(OnlineSettings)
        self.replay = OnlineSampler(arena.maker, arena.rng("replay"), settings, *self._editing())
        self.levels = Prefetch(self.replay, arena.num_lanes)

    def cycle(self) -> Cycle:
        """One rollout, which both scores its levels and trains the student."""
        generated = self.arena.maker.generated
        rollout = self.play(self.student, self.levels)
        self.replay.observe(rollout.episodes)
        self.replay.forget_proposals(but=[*self.arena.collector.levels_in_play, *self.levels.queue])
        self.student.learn(rollout)
        return Cycle(rollout, new_levels=self.arena.maker.generated - generated)

    def samplers(self) -> dict[str, Sampler]:
        return {STUDENT: self.replay}

    def _editing(self) -> tuple[float, int]:
        """The share of children, and the edits that each gets."""
        return 0.0, 0


class OnlineACCEL(OnlinePLR):
    """The method `online_accel`: some episodes are on children of stored levels."""

    def _editing(self) -> tuple[float, int]:
        settings = self.arena.section(OnlineAccelSettings)
        return settings.online_child_prob, settings.num_edits


_ONLINE = {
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
    base_values={**_ONLINE, "level_replay_prob": 0.5},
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
    base_values={**_ONLINE, "level_replay_prob": 0.4, "num_edits": 10},
    unused=["make_design_env"],
)
