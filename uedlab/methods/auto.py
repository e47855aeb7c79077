"""The default curriculum: the online method with the default rule, and a scout.

The scout eases what the student cannot yet win, and the rule hardens what it can.
"""

from typing import TYPE_CHECKING, ClassVar

from uedlab.arguments import BudgetSettings, RolloutSettings
from uedlab.methods.base import Arena
from uedlab.methods.online import ONLINE, Online, OnlineAccelSettings
from uedlab.methods.registry import register_method
from uedlab.samplers.settings import OnlineSettings
from uedlab.sampling import default_rule
from uedlab.util.errors import notice
from uedlab.util.registry import load
from uedlab.util.sections import setting

if TYPE_CHECKING:
    from uedlab.scouting.scout import Scout


class AutoSettings(OnlineAccelSettings):
    """The default curriculum"""

    common: ClassVar[tuple[str, ...]] = ("scout",)
    has_default_rule = True

    scout: bool = setting(
        True, "Search the levels that the student loses, and start episodes along the paths found."
    )

    def make_scout(self, arena: Arena) -> "Scout | None":
        if not self.scout:
            return None
        domain = arena.domain
        # With compiled rules, more lanes spread the cost of Python over more steps.
        lanes = arena.num_lanes if domain.is_slow else 2 * arena.num_lanes
        env = arena.build.closing(domain.make_env(lanes))
        if not env.restores:
            if arena.ranks.rank == 0:
                why = domain.hints.get("restore", "Its env has no `snapshot` and `restore`.")
                notice(f"The scout is off, since {domain.env_id} cannot restore an episode. {why}")
            return None

        num_steps = arena.settings.of(RolloutSettings).num_steps
        timed_with = arena.ranks if arena.settings.of(BudgetSettings).max_core_minutes else None
        scout_class = load("uedlab.scouting.scout:Scout")  # only now, since it imports numba
        rng = arena.rng("scout")
        make = arena.maker.sample
        return scout_class(domain, env, make, rng, arena.num_lanes, num_steps, timed_with)


register_method(
    "auto",
    Online,
    "eases what the student cannot yet win, and hardens what it can",
    settings=[OnlineSettings, AutoSettings],
    can_carry=True,
    can_split=True,
    defaults={
        **ONLINE,
        "level_replay_strategy": "effort",
        "staleness_coef": default_rule.STALENESS_COEF,
        "level_replay_seed_buffer_size": default_rule.CAPACITY,
        "level_replay_prob": default_rule.REPLAY_PROB,
        "online_child_prob": default_rule.CHILD_PROB,
        "num_edits": default_rule.MOST_EDITS,
    },
    unused=["make_design_env"],
)
