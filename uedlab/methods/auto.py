"""The default curriculum. It eases what the student cannot yet win, and hardens what it can."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from uedlab.arguments import BudgetSettings, RolloutSettings
from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle
from uedlab.methods.online import ONLINE, OnlineACCEL, OnlineAccelSettings
from uedlab.methods.registry import register_method
from uedlab.samplers.settings import OnlineSettings
from uedlab.samplers.starts import RESTORED
from uedlab.sampling.buffer import Rules
from uedlab.sampling.ledger import EDITED, FRESH, REPLAYED
from uedlab.sampling.progress import Progress
from uedlab.util.errors import notice
from uedlab.util.registry import load
from uedlab.util.sections import Section, setting

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout
    from uedlab.scouting.scout import Scout

# The trust that each window without progress adds.
_TRUST_STEP = 0.25


class ScoutSettings(Section):
    """The scout"""

    common: ClassVar[tuple[str, ...]] = ("scout",)

    scout: bool = setting(
        True, "Search the levels that the student loses, and start episodes along the paths found."
    )


class Auto(OnlineACCEL):
    """The method `auto`. It has the hooks of `OnlineACCEL`, and differs in three ways.

    It has a scout. Replays and children get their shares only as far as fresh levels have stopped
    teaching. And children get from 1 to `--num_edits` edits, if there is a mutator.

    Attributes:
        scout: The `Scout`, or None if it is off.
    """

    saved = ("progress", "trust")
    guards_itself = True

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        rules = self.replay.buffer.rules
        self._full_child_prob = rules.child_prob
        self._full_replay_prob = rules.replay_prob
        self.progress = Progress()
        # How much of the replays' and children's shares they get. A run starts as DR.
        self.trust = 0.0
        self.scout = _scout_for(arena)
        arena.collector.starts = self.scout

    def cycle(self) -> Cycle:
        """A cycle of `OnlineACCEL`, after the scout's turn."""
        if self.scout:
            self.scout.explore(self.arena.maker.sample)
        # While the student loses the fresh levels, it has no use for harder ones.
        hardening = self.trust * (1 - (self.scout.share if self.scout else 0))
        rules = self.replay.buffer.rules
        rules.child_prob = hardening * self._full_child_prob
        rules.replay_prob = hardening * self._full_replay_prob

        cycle = super().cycle()
        cycle.stats["curriculum:trust"] = self.trust
        cycle.stats |= self._started()
        if self.scout:
            cycle.stats |= self.scout.stats()
        return cycle

    def observe(self, rollout: "Rollout") -> dict[int, float | None]:
        ended = rollout.endings.at(rollout.endings.finished)
        origins = self.replay.buffer.ledger.origins(ended.ids.tolist())
        fresh = ended.at(origins == FRESH)
        longest = ended.lengths.max(initial=0) / len(rollout.rewards)
        window = self.progress.note(fresh.returns, float(longest))
        trust = self.trust
        if window and window.has_fallen:
            self.trust /= 2
        elif window and window.has_stopped:
            self.trust = min(self.trust + _TRUST_STEP, 1)
        if self.trust != trust:
            self.progress.wait()
        if self.scout:
            self.scout.note(fresh, window)
        return super().observe(rollout)

    def children(self, parents: Levels) -> Levels:
        """Each call draws one number of edits, with each doubling as likely as the next."""
        edits = int((self.editing.num_edits + 1) ** self.rng.random())
        return self.arena.maker.mutate(parents, min(edits, self.editing.num_edits))

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scout": self.scout.state_dict() if self.scout else {}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.scout:
            self.scout.load_state_dict(state["scout"])

    def _started(self) -> dict[str, float | None]:
        """The log columns that say where the lanes' present episodes started."""
        ids = self.arena.collector.level_ids
        is_scouted = ids == RESTORED
        origins = self.replay.buffer.ledger.origins(ids[~is_scouted].tolist())
        return {
            "started:fresh": float(np.sum(origins == FRESH) / len(ids)),
            "started:replayed": float(np.sum(origins == REPLAYED) / len(ids)),
            "started:edited": float(np.sum(origins == EDITED) / len(ids)),
            "started:scouted": float(is_scouted.mean()),
        }

    def _rules(self, arena: Arena) -> Rules:
        rules = super()._rules(arena)
        return rules if arena.domain.has("mutate") else replace(rules, child_prob=0.0)


def _scout_for(arena: Arena) -> "Scout | None":
    if not arena.section(ScoutSettings).scout:
        return None
    domain = arena.domain
    # With compiled rules, more lanes spread the cost of Python over more steps.
    lanes = arena.num_lanes if domain.is_slow else 2 * arena.num_lanes
    env = arena.build.closing(domain.make_env(lanes))
    if not env.restores:
        if arena.ranks.rank == 0:
            reason = domain.hints.get("restore", "Its env has no `snapshot` and `restore`.")
            notice(f"The scout is off, since {domain.env_id} cannot restore an episode. {reason}")
        return None
    steps = arena.settings.of(RolloutSettings).num_steps
    timed_with = arena.ranks if arena.settings.of(BudgetSettings).max_core_minutes else None
    kind = load("uedlab.scouting.scout:Scout")
    return kind(domain, env, arena.rng("scout"), arena.num_lanes, steps, timed_with)


register_method(
    "auto",
    Auto,
    "eases what the student cannot yet win, and hardens what it can",
    settings=[OnlineSettings, OnlineAccelSettings, ScoutSettings],
    can_carry=True,
    can_split=True,
    starts_from="dr",
    base_values={
        **ONLINE,
        "level_replay_strategy": "effort",
        "level_replay_temperature": 2,
        "staleness_coef": 0.1,
        "level_replay_seed_buffer_size": 4000,
        "level_replay_prob": 0.3,
        "online_child_prob": 0.55,
        "num_edits": 4,
    },
    unused=["make_design_env"],
)
