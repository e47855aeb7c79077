"""The online method: every step trains, and the episode that a level got is its score.

`auto`, `online_accel`, `online_plr` and `learnability` are this one class with different settings.
They are our own variants. The papers' algorithms are `plr`, `robust_plr` and `accel`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle
from uedlab.methods.registry import register_method
from uedlab.methods.replaying import Replaying
from uedlab.samplers.base import Prefetch
from uedlab.samplers.buffer_sampler import BufferSampler
from uedlab.samplers.replay import ReplaySampler
from uedlab.samplers.scores import Score
from uedlab.samplers.settings import MutationSettings, OnlineSettings
from uedlab.samplers.starts import BRIEF, RESTORED
from uedlab.sampling.default_rule import ALPHA, LEAST_FILL, TEMPERATURE, DefaultRule
from uedlab.sampling.ledger import EDITED, FRESH, REPLAYED
from uedlab.sampling.level_buffer import Edit
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings, setting

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout
    from uedlab.scouting.scout import Scout


class Variant(MutationSettings):
    """The settings in which the names of the online method differ. These are `online_plr`'s."""

    # Whether the shares follow `DefaultRule`. Otherwise they are fixed.
    has_default_rule: ClassVar[bool] = False
    # Whether scores read the steps of an episode, and not only how it ended.
    reads_traces: ClassVar[bool] = True

    def child_prob(self, arena: Arena) -> float:
        """The share of episodes on children."""
        return 0.0

    def make_sampler(self, arena: Arena, score: Score | None, edit: Edit) -> BufferSampler:
        """Its buffer, given any score in place of the flags' and the function that edits levels."""
        settings = arena.section(OnlineSettings)
        return ReplaySampler(
            arena.domain,
            arena.rng("replay"),
            settings=settings,
            score=score,
            rules=replace(settings.rules(), child_prob=self.child_prob(arena)),
            make=arena.maker.sample,
            edit=edit,
        )

    def make_scout(self, arena: Arena) -> "Scout | None":
        """Its scout, if it has one."""
        return None


class Online(Replaying):
    """The default method, `auto`. Each episode is on a fresh level, a replay or a child.

    A variant overrides `score`, `observe`, `learn`, `parents` or `children`.

    Args:
        arena: The run's parts.

    Attributes:
        settings: The `--level_replay_*` flags.
        editing: The flags `--num_edits` and `--online_child_prob`.
        replay: The `ReplaySampler`.
        levels: Hands its levels to the episodes, from blocks that it draws ahead.
        rule: The `DefaultRule`, or None if the shares are fixed.
        scout: The `Scout`, or None if there is none.
        rng: A random stream that is saved.
    """

    saved: ClassVar[tuple[str, ...]] = ("levels",)
    hooks = (*Replaying.hooks, "parents", "children")

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        # Each name of this method registers a subclass of `Variant`, such as `AutoSettings`. That
        # decides which buffer it has, and whether it has the default rule and a scout.
        variant = arena.section(Variant)
        self.editing = variant
        self.replay = variant.make_sampler(arena, self._own_score, self._edit)
        self.levels = Prefetch(self.replay, arena.num_lanes)
        self.rng = self.replay.rng
        self.rule = None
        if variant.has_default_rule:
            self.rule = DefaultRule(self.replay.buffer, variant.num_edits)
            self.guards_itself = True
        self.scout = variant.make_scout(arena)
        arena.collector.starts = self.scout
        arena.collector.keeps_traces = variant.reads_traces

    def cycle(self) -> Cycle:
        """One rollout, which both scores its levels and trains the student."""
        maker = self.arena.maker
        if self.rule and self.scout:
            num_steps = self.arena.collector.settings.num_steps
            self.scout.explore(longest=self.rule.progress.longest * num_steps)
        if self.rule:
            self.rule.set_shares(easing=self.scout.share if self.scout else 0.0)

        generated_before = maker.generated
        rollout = self.play(self.student, self.levels)
        self.observe(rollout)
        self.learn(rollout)

        cycle = Cycle(rollout, new_levels=maker.generated - generated_before, stats=self._stats())
        # Unless a variant chooses them, the buffer draws a parent for each child as it is needed.
        overrides_parents = type(self).parents is not Online.parents
        if overrides_parents and self.replay.buffer.is_warm:
            self.replay.buffer.choose_parents(self.parents(rollout))
        return cycle

    def observe(self, rollout: "Rollout") -> dict[int, float | None]:
        if self.rule:
            # Only fresh levels are the user's own task, so only they can show progress.
            ended = rollout.endings.at(rollout.endings.finished)
            fresh = ended.at(self.rule.are_fresh(ended.ids.tolist()))
            longest = ended.lengths.max(initial=0) / len(rollout.rewards)
            window = self.rule.note(fresh.returns, float(longest))
            if self.scout:
                self.scout.note(fresh, window)
        return super().observe(rollout)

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
        num_edits = self.rule.draw_edits() if self.rule else self.editing.num_edits
        return self.arena.maker.mutate(parents, num_edits)

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        if self.rule:
            state |= self.rule.state_dict()
            state["scout"] = self.scout.state_dict() if self.scout else {}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.rule:
            self.rule.load_state_dict(state)
        if self.scout:
            self.scout.load_state_dict(state["scout"])

    def _edit(self, parents: list[np.ndarray]) -> Levels:
        return self.children(self.arena.domain.reload(np.array(parents), self.rng))

    def _stats(self) -> dict[str, float | None]:
        """The default's log columns, which say where the lanes' present episodes started."""
        if not self.rule:
            return {}
        ids = self.arena.collector.level_ids
        is_scouted = ids == RESTORED
        is_brief = ids == BRIEF
        origins = self.replay.buffer.ledger.origins(ids[~(is_scouted | is_brief)].tolist())
        stats: dict[str, float | None] = {
            "curriculum:trust": self.rule.trust,
            "started:fresh": float((np.sum(origins == FRESH) + is_brief.sum()) / len(ids)),
            "started:replayed": float(np.sum(origins == REPLAYED) / len(ids)),
            "started:edited": float(np.sum(origins == EDITED) / len(ids)),
            "started:scouted": float(is_scouted.mean()),
        }
        return stats | self.scout.stats() if self.scout else stats


class OnlinePLR(Online):
    """A subclass of this is like `online_plr`, with no children, unless it gives `like`."""

    hooks = Replaying.hooks


class OnlineACCEL(Online):
    """A subclass of this is like `online_accel`, with fixed shares, unless it gives `like`."""


class OnlineAccelSettings(Variant):
    """Online ACCEL"""

    online_child_prob: float = setting(
        0.25, "The share of episodes on an edited stored level.", ge=0, le=1
    )

    def child_prob(self, arena: Arena) -> float:
        return self.online_child_prob if arena.domain.has("mutate") else 0.0

    def idle(self, settings: Settings) -> Mapping[str, str]:
        return {} if self.online_child_prob else {"num_edits": "with --online_child_prob 0"}

    def unused_parts(self) -> Sequence[str]:
        return () if self.online_child_prob else ("mutate",)

    def check(self, settings: Settings) -> None:
        replays = settings.of(OnlineSettings).level_replay_prob
        if replays + self.online_child_prob > 1 + 1e-9:
            raise UserError(
                f"--level_replay_prob {replays} and --online_child_prob {self.online_child_prob} "
                "add up to more than 1."
            )
        if self.online_child_prob:
            super().check(settings)


ONLINE = {
    "carry_episodes": True,
    "level_replay_strategy": "shortfall",
    "level_replay_temperature": TEMPERATURE,
    "level_replay_alpha": ALPHA,
    "level_replay_seed_buffer_priority": "score",
    "level_replay_rho": LEAST_FILL,
    "level_replay_schedule": "fixed",
}
register_method(
    "online_plr",
    OnlinePLR,
    "each episode is a replay or a fresh level, and every step trains",
    settings=[OnlineSettings],
    can_carry=True,
    can_split=True,
    defaults={**ONLINE, "level_replay_prob": 0.5},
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
    defaults={**ONLINE, "level_replay_prob": 0.4, "num_edits": 10},
    unused=["make_design_env"],
)
