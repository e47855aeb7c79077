"""ADR, DORAEMON and the control mixed DR, for any domain whose levels are ranges."""

from typing import Any, ClassVar

import numpy as np

from uedlab.config.sections import setting
from uedlab.envs.boxes import BoxDomain
from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.sampling.range_curriculum import AdrSettings, DoraemonSettings, RuleSettings
from uedlab.sampling.samplers import Draw, Sampler
from uedlab.sampling.widening import ADR, FEWEST_EPISODES, Doraemon, Mixed, Tickets
from uedlab.util.errors import UserError, warn

# Draws to remember for each lane, so that a long episode outlives many short ones.
_MEMORY_PER_LANE = 512
# The share of the budget after which a rule that cannot get anywhere is pointed out.
_PATIENCE = 0.25


class PacedDoraemonSettings(DoraemonSettings):
    """DORAEMON"""

    doraemon_updates: int = setting(
        100, "Updates, spread over the budget. Each waits for 100 episodes.", ge=1
    )


class RangeSampler(Sampler):
    """A rule's draws as a domain's levels."""

    saved = ("rng", "tickets")

    def __init__(self, domain: BoxDomain, tickets: Tickets, rng: np.random.Generator) -> None:
        self._domain, self.tickets, self.rng = domain, tickets, rng

    def sample(self, count: int) -> Levels:
        return self.sample_with_ids(count).levels

    def sample_with_ids(self, count: int) -> Draw:
        ids, points = self.tickets.draw(count, self.rng)
        return Draw(self._domain.from_unit(points, self.rng), ids)


class Widening(Method):
    """The methods `adr`, `doraemon` and `mixed_dr`. Every step trains."""

    saved: ClassVar[tuple[str, ...]] = ("levels", "updates", "has_checked")
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        domain, method = arena.domain, f"--method {arena.settings['method']}"
        if not isinstance(domain, BoxDomain) or not domain.is_ordered.any():
            raise UserError(f"{method} needs a range of numbers, which {domain.env_id} lacks.")
        self._domain, self.settings = domain, arena.section(RuleSettings)
        self._rule = self.settings.rule(domain.cube.nominal[domain.is_ordered])
        if not isinstance(self._rule, Mixed):
            domain.require("solved", method)
        tickets = Tickets(self._rule, domain.is_ordered, _MEMORY_PER_LANE * arena.num_lanes)
        self.levels, self._first = (
            RangeSampler(domain, tickets, arena.rng("ranges")),
            self._rule.reach().copy(),
        )
        self.updates, self.has_checked = 0, False

    def cycle(self) -> Cycle:
        """One rollout on the ranges as they stand. Its successes then move them."""
        tickets, rule, progress = self.levels.tickets, self._rule, self.student.learner.progress
        drawn = tickets.drawn
        rollout = self.play(self.student, self.levels)
        ended = rollout.endings.at(rollout.endings.finished)
        tickets.take(ended.ids, (ended.outcomes == 1).astype(float))
        if isinstance(rule, Doraemon):
            due = int(progress * self.arena.section(PacedDoraemonSettings).doraemon_updates)
            if due > self.updates and len(rule.window) >= FEWEST_EPISODES:
                self.updates = due
                rule.update()
        if progress >= _PATIENCE and not self.has_checked:
            self.has_checked = True
            self._warn_if_stuck(tickets.drawn / progress)
        self.student.learn(rollout)
        stats: Any = tickets.columns([*self._domain.names], self._domain.cube.values)
        return Cycle(rollout, new_levels=tickets.drawn - drawn, stats=stats)

    def _warn_if_stuck(self, episodes: float) -> None:
        rule = self._rule
        if isinstance(rule, ADR) and episodes < rule.episodes_to_open:
            warn(
                f"the budget gives about {episodes:,.0f} episodes, and ADR needs at least "
                f"{rule.episodes_to_open:,.0f} to reach the limits. Raise the budget or "
                "--adr_step, or lower --adr_queue_size."
            )
        if not isinstance(rule, Mixed) and np.array_equal(rule.reach(), self._first):
            warn(
                "no range has widened yet, because too few episodes succeed at the nominal "
                "values. If that lasts, lower --solved_return."
            )


for _name, _section, _summary in (
    ("adr", AdrSettings, "widens each range while episodes on its bounds succeed"),
    ("doraemon", PacedDoraemonSettings, "the widest ranges on which half of the episodes succeed"),
    (
        "mixed_dr",
        RuleSettings,
        "DR whose levels lie a random share of the way from the nominal one",
    ),
):
    register_method(
        _name,
        Widening,
        _summary,
        settings=[_section],
        needs=["from_unit"],
        can_carry=True,
        can_split=True,
        starts_from="dr",
        unused=["generate", "mutate", "reload", "make_design_env", "score"],
    )
