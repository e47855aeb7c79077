"""ADR, DORAEMON and the control mixed DR, for any domain whose levels are ranges."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from uedlab.envs.boxes import BoxDomain
from uedlab.envs.vector import Levels
from uedlab.methods.base import Arena, Cycle, Method
from uedlab.methods.registry import register_method
from uedlab.samplers.base import Draw, Sampler
from uedlab.samplers.episodes import Episode, Episodes
from uedlab.sampling.doraemon import FEWEST_EPISODES, Doraemon
from uedlab.sampling.range_settings import AdrSettings, DoraemonSettings, RuleSettings
from uedlab.sampling.widening import ADR, Mixed, Tickets
from uedlab.util.errors import UserError, warn
from uedlab.util.sections import setting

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
        self._domain = domain
        self.tickets = tickets
        self.rng = rng

    def sample(self, count: int) -> Levels:
        return self.sample_with_ids(count).levels

    def sample_with_ids(self, count: int) -> Draw:
        ids, points = self.tickets.draw(count, self.rng)
        return Draw(self._domain.from_unit(points, self.rng), ids)

    def observe(self, episodes: Sequence[Episode]) -> None:
        endings = Episodes.of(episodes).endings()
        rows = endings.finished_in_order()
        self.tickets.take(endings.ids[rows], (endings.outcomes[rows] == 1).astype(float))


class Widening(Method):
    """The methods `adr`, `doraemon` and `mixed_dr`. Every step trains.

    Attributes:
        levels: Hands the rule's draws to the episodes.
        updates: How many of DORAEMON's updates have come due and been dealt with.
        has_checked: Whether it has looked for a rule that cannot get anywhere.
    """

    saved: ClassVar[tuple[str, ...]] = ("levels", "updates", "has_checked")
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        domain = arena.domain
        flag = f"--method {arena.settings.method}"
        if not isinstance(domain, BoxDomain) or not domain.is_ordered.any():
            raise UserError(f"{flag} needs a range of numbers, which {domain.env_id} lacks.")
        self._domain = domain
        self.settings = arena.section(RuleSettings)
        self._rule = self.settings.rule(domain.cube.nominal[domain.is_ordered])
        if not isinstance(self._rule, Mixed):
            domain.require("solved", flag)
        self._first_reach = self._rule.reach().copy()
        tickets = Tickets(self._rule, domain.is_ordered, _MEMORY_PER_LANE * arena.num_lanes)
        self.levels = RangeSampler(domain, tickets, arena.rng("ranges"))
        self.updates = 0
        self.has_checked = False

    def cycle(self) -> Cycle:
        """One rollout on the ranges as they stand. Its successes then move them."""
        tickets = self.levels.tickets
        drawn_before = tickets.drawn
        rollout = self.play(self.student, self.levels)
        self.levels.observe(rollout.episodes)

        # The spent share of the budget. It falls when a run is resumed with a larger one.
        progress = self.student.learner.progress
        if isinstance(self._rule, Doraemon):
            self._update_when_due(self._rule, progress)
        if progress >= _PATIENCE and not self.has_checked:
            self._warn_if_stuck(tickets.drawn / progress)
        self.has_checked = progress >= _PATIENCE

        self.student.learn(rollout)
        stats = tickets.columns(self._domain.names, self._domain.cube.values)
        return Cycle(rollout, new_levels=tickets.drawn - drawn_before, stats={**stats})

    def _update_when_due(self, rule: Doraemon, progress: float) -> None:
        # n updates cut the budget into n + 1 parts, since one at the very end would teach nothing.
        parts = self.arena.section(PacedDoraemonSettings).doraemon_updates + 1
        due = int(progress * parts)
        if due < self.updates:  # the budget has grown, so go on at the new one's pace
            self.updates = due
        elif due > self.updates and len(rule.window) >= FEWEST_EPISODES:
            self.updates = due
            rule.update()

    def _warn_if_stuck(self, episodes: float) -> None:
        rule = self._rule
        if isinstance(rule, ADR) and episodes < rule.episodes_to_open:
            warn(
                f"the budget gives about {episodes:,.0f} episodes, and ADR needs at least "
                f"{rule.episodes_to_open:,.0f} to reach the limits. Raise the budget or "
                "--adr_step, or lower --adr_queue_size."
            )
        could_have_widened = isinstance(rule, ADR) or self.updates > 0
        if could_have_widened and np.array_equal(rule.reach(), self._first_reach):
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
        unused=["generate", "mutate", "reload", "make_design_env", "score"],
    )
