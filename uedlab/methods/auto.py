"""The default curriculum: online ACCEL that needs no settings, with a guard against doing harm."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle
from uedlab.methods.online import ONLINE, OnlineACCEL, OnlineAccelSettings
from uedlab.methods.registry import register_method
from uedlab.sampling.buffer import Rules
from uedlab.sampling.ledger import EDITED, FRESH, ORIGINS, REPLAYED
from uedlab.sampling.settings import OnlineSettings
from uedlab.util.state import Stateful

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout

# A spell ends once it has had either of these counts of fresh episodes and of cycles.
_ENOUGH = (300, 8), (40, 30)
_SPELLS_TO_A_REST = 10
# Fresh levels suffer if their mean return lies this many standard errors under its best.
_MARGIN = 6
_LEAST_TRUST = 1 / 64
# About how many episodes the mean lengths are over.
_AVERAGED = 150


class Guard(Stateful):
    """Gives way to DR while fresh levels do worse than they once did.

    The rests, which are plain DR, show what they could do, so harm shows even if it began at once.
    """

    saved = ("trust", "returns", "cycles", "spells", "best", "longest")

    def __init__(self) -> None:
        self.trust, self.cycles, self.spells, self.longest = 1.0, 0, 0, 0.0
        self.returns, self.best = np.empty(0), np.array([-np.inf, 0.0])

    @property
    def share(self) -> float:
        """How much of the curriculum to apply now, from 0 to 1."""
        return self.trust if self.spells % _SPELLS_TO_A_REST else 0.0

    def note(self, returns: np.ndarray, longest: float) -> None:
        """Take in one cycle.

        Args:
            returns: (n,) those of its episodes on fresh levels.
            longest: The length of its longest episode, in cycles.
        """
        self.cycles, self.longest = self.cycles + 1, max(self.longest, longest)
        # Just after the shares change, the episodes that end are not a fair sample of lengths.
        if (counted := self.cycles - self.longest) > 0:
            self.returns = np.append(self.returns, returns)
        count = len(self.returns)
        is_enough = any(count >= episodes and counted >= cycles for episodes, cycles in _ENOUGH)
        if not is_enough or counted < self.longest:
            return
        # However many episodes show it, a small loss on fresh levels is a curriculum's fair price.
        mean, error = self.returns.mean(), self.returns.std() / min(count, _ENOUGH[0][0]) ** 0.5
        suffers = mean < self.best[0] - _MARGIN * max(error, self.best[1])
        self.trust = max(self.trust / 2, _LEAST_TRUST) if suffers else min(1.25 * self.trust, 1)
        if mean > self.best[0]:
            self.best = np.array([mean, error])
        self.returns, self.cycles, self.spells = self.returns[:0], 0, self.spells + 1


class Auto(OnlineACCEL):
    """The method `auto`. It has the hooks of `OnlineACCEL`, and differs in three ways.

    Its shares are of steps, so that long, hopeless episodes cannot crowd out the rest. Children get
    from 1 to `--num_edits` edits, or are left out if there is no mutator. And it has a `Guard`.
    """

    saved = ("guard", "lengths")
    guards_itself = True

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        rules = self.replay.buffer.rules
        self._shares = np.zeros(len(ORIGINS))
        self._shares[[EDITED, REPLAYED]] = rules.child_prob, rules.replay_prob
        # By origin, the recent mean length of an episode.
        self.guard, self.lengths = Guard(), np.zeros(len(ORIGINS))

    def cycle(self) -> Cycle:
        """A cycle of `OnlineACCEL`, with the chances that give each origin its share of steps."""
        shares, rules = self.guard.share * self._shares, self.replay.buffer.rules
        shares[FRESH] = max(1 - shares.sum(), 0)
        chances = shares / np.where(self.lengths > 0, self.lengths, self.lengths.max() or 1)
        rules.child_prob, rules.replay_prob = chances[[EDITED, REPLAYED]] / chances.sum()
        cycle = super().cycle()
        cycle.stats["curriculum:trust"] = self.guard.trust
        return cycle

    def observe(self, rollout: "Rollout") -> dict[int, float | None]:
        ended = rollout.endings.at(rollout.endings.finished)
        origins = self.replay.buffer.ledger.origins(ended.ids.tolist())
        for origin in np.unique(origins).tolist():
            own = ended.lengths[origins == origin]
            weight = len(own) / (len(own) + _AVERAGED) if self.lengths[origin] else 1
            self.lengths[origin] += weight * (own.mean() - self.lengths[origin])
        longest = ended.lengths.max(initial=0) / len(rollout.rewards)
        self.guard.note(ended.returns[origins == FRESH], float(longest))
        return super().observe(rollout)

    def children(self, parents: Levels) -> Levels:
        """Each call draws one number of edits, with each doubling as likely as the next."""
        edits = int((self.editing.num_edits + 1) ** self.rng.random())
        return self.arena.maker.mutate(parents, min(edits, self.editing.num_edits))

    def _rules(self, arena: Arena) -> Rules:
        rules = super()._rules(arena)
        return rules if arena.domain.has("mutate") else replace(rules, child_prob=0.0)


register_method(
    "auto",
    Auto,
    "online ACCEL that needs no settings",
    settings=[OnlineSettings, OnlineAccelSettings],
    can_carry=True,
    can_split=True,
    starts_from="dr",
    base_values={
        **ONLINE,
        "level_replay_strategy": "effort",
        "level_replay_temperature": 1,
        "staleness_coef": 0.1,
        "level_replay_seed_buffer_size": 1000,
        "level_replay_prob": 0.45,
        "online_child_prob": 0.42,
        "num_edits": 4,
    },
    unused=["make_design_env"],
)
