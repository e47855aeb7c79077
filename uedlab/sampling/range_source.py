"""`Curriculum(ranges=...)`: ADR and DORAEMON for any trainer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from uedlab.sampling import exchange
from uedlab.sampling.buffer import Buffer
from uedlab.sampling.doraemon import FEWEST_EPISODES
from uedlab.sampling.level_space import LevelSpace
from uedlab.sampling.range_settings import AdrSettings, DoraemonSettings, RuleSettings
from uedlab.sampling.range_text import ranges_in
from uedlab.sampling.ranges import Choices, Range
from uedlab.sampling.sources import Contrasts, Source, draw_first_seed
from uedlab.sampling.widening import Tickets
from uedlab.util.dotted import head_of, nested
from uedlab.util.errors import UserError, unknown
from uedlab.util.json_values import plain
from uedlab.util.sections import Settings, from_keywords

# Version 2 added choices, and a memory that grows with the batches.
FORMAT_VERSION = 2
# How many draws are remembered, for late feedback.
_MEMORY = 2**17
# One call draws at most this many values, over all of its levels.
_MOST_VALUES = 10**8
# Levels to try an env on lie near the ends of the ranges. The ends themselves may be degenerate.
_TRIAL_POINTS = (0.02, 0.98)
# How many random levels are varied too, and how many of a parameter's choices are tried.
_FEWEST_TRIAL_SETS = 4
_MOST_TRIAL_CHOICES = 16


class CountedDoraemonSettings(DoraemonSettings):
    """Another trainer's budget is unknown, so updates go by a count of episodes."""

    doraemon_episodes: int = Field(1000, ge=FEWEST_EPISODES)

    @property
    def episodes_per_update(self) -> int:
        return self.doraemon_episodes


_RULES: dict[str, type[RuleSettings]] = {
    "adr": AdrSettings,
    "doraemon": CountedDoraemonSettings,
    "mixed_dr": RuleSettings,
}


class RangeSource(Source):
    """Every id is a fresh draw from the ranges as they stand. The arguments are `Curriculum`'s."""

    has_levels = True

    def __init__(
        self,
        ranges: Mapping[str, Any],
        rule: str | None,
        rule_settings: Mapping[str, Any] | None,
        rng: np.random.Generator,
    ) -> None:
        self.rng = rng
        draw_first_seed(rng)  # unused here, but without it every seed would give other levels
        self.episodes = 0
        self._space = LevelSpace(ranges_in(ranges))
        self._ranges = self._space.ranges
        self._cube = self._space.cube
        # Ranges that were given as nested dicts give levels that are nested alike.
        self._heads: dict[str, Any] = {head_of(name): {} for name in self._ranges.keys() - ranges}
        is_ruled = self._space.is_ordered
        if not is_ruled.any():
            raise UserError(
                "ranges needs a range of numbers whose bounds differ, for the rule to widen. To "
                "pick among a few values alone, give Curriculum their number."
            )

        self._rule_name = "adr" if rule is None else rule
        if self._rule_name not in list(_RULES):
            raise unknown("rule", str(rule), _RULES)
        keywords = dict(rule_settings or {})
        self._solved_return = keywords.pop("solved_return", None)
        if self._solved_return is not None:
            self._solved_return = exchange.finite_array("solved_return", self._solved_return).item()
        settings = from_keywords(_RULES[self._rule_name], keywords)
        settings.check(Settings())
        self.tickets = Tickets(settings.rule(self._cube.nominal[is_ruled]), is_ruled, _MEMORY)

    @property
    def buffer(self) -> Buffer:
        raise UserError(
            "a curriculum over ranges draws every level afresh, so it has no buffer to replay "
            "from. Its stats() give the ranges as they stand."
        )

    @property
    def known_ids(self) -> range:
        return range(1, self.tickets.drawn + 1)

    def sample(self, count: int, replace: bool) -> np.ndarray:
        exchange.whole("count", count, 0, _MOST_VALUES // len(self._ranges))
        return self.tickets.draw(count, self.rng)[0]

    def levels(self, ids: list[int]) -> list[Any]:
        known = np.array(ids, np.int64)
        kept = self.tickets.are_kept(known)
        if not kept.all():
            raise UserError(f"level {known[~kept][0]} was drawn long ago, and is no longer kept.")
        return self._levels_at(self.tickets.points(known))

    def update(self, ids: list[int], kind: str, groups: np.ndarray) -> None:
        if self._solved_return is not None:
            groups = groups >= self._solved_return
        elif ((groups < 0) | (groups > 1)).any():
            raise UserError(
                "ranges widen by successes, from 0 to 1. To judge returns, give the Curriculum "
                "rule_settings={'solved_return': ...}."
            )
        self.episodes += groups.size
        episode_ids = np.array(ids, np.int64).repeat(groups.shape[1])
        self.tickets.take(episode_ids, groups.ravel().astype(float))

    def require_feedback(self, kind: str) -> None:
        if kind != "outcomes":
            raise UserError("ranges widen by successes, so give outcomes and no scores.")

    def stats(self) -> dict[str, float]:
        columns = self.tickets.columns(list(self._ranges), self._cube.values)
        for name, values in self._ranges.items():
            if isinstance(values, Choices):
                del columns[f"range_low:{name}"], columns[f"range_high:{name}"]
        return {"episodes": self.episodes, "new_draws": self.tickets.drawn, **columns}

    def state_dict(self) -> dict[str, Any]:
        return {
            "rng": exchange.as_lists(self.rng.bit_generator.state),
            "tickets": exchange.as_lists(self.tickets.state_dict()),
            "episodes": self.episodes,
            "format_version": FORMAT_VERSION,
            **self._form,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with exchange.damage_explained(state):
            for name, ours in self._form.items():
                if state[name] != ours:
                    raise UserError(f"the state has {name} {state[name]}, and this one {ours}.")
            exchange.check_version(state, FORMAT_VERSION)
            tickets = _shaped(state["tickets"], self.tickets.state_dict())
            episodes = int(state["episodes"])
            self.rng.bit_generator.state = state["rng"]
        self.tickets.load_state_dict(tickets)
        self.episodes = episodes

    def contrasts(self) -> Contrasts:
        """For each parameter, sets of levels that differ in it alone.

        One parameter may matter only beside certain values of another. So after the nominal
        level, the sets vary random ones, which between them have every choice.
        """
        rng = np.random.default_rng(0)
        places = [_trial_places(values) for values in self._ranges.values()]
        count = max(_FEWEST_TRIAL_SETS, *map(len, places))
        spread = np.tile(_middles(count)[:, None], len(places))
        bases = [self._cube.nominal, *rng.permuted(spread, axis=0)]

        contrasts = {}
        for index, name in enumerate(self._ranges):
            if not self._cube.varies[index] or len(places[index]) == 1:
                continue
            sets = []
            for base in bases:
                points = np.tile(base, (len(places[index]), 1))
                points[:, index] = places[index]
                sets.append(self._levels_at(points))
            contrasts[f"the range {name}"] = sets
        return contrasts

    def _levels_at(self, points: np.ndarray) -> list[dict[str, Any]]:
        """From (n, P) points of the unit cube."""
        levels = map(self._space.values_of, self._cube.values(points))
        return [nested(level, self._heads) if self._heads else level for level in levels]

    @property
    def _form(self) -> dict[str, Any]:
        """What a state must agree with."""
        ranges = [_described(name, values) for name, values in self._ranges.items()]
        return {"ranges": ranges, "rule": self._rule_name}


def _trial_places(values: Range) -> np.ndarray:
    """Where, from 0 to 1, to try a parameter."""
    if isinstance(values, Choices):
        return _middles(min(len(values.values), _MOST_TRIAL_CHOICES))
    return np.array(_TRIAL_POINTS)


def _middles(count: int) -> np.ndarray:
    """Those of `count` equal parts of [0, 1]."""
    return (np.arange(count) + 0.5) / count


def _described(name: str, values: Range) -> list[Any]:
    if isinstance(values, Choices):
        return [name, {"choices": plain(values.values)}]
    return [name, values.low, values.high, values.nominal, values.is_log]


def _shaped(state: Any, ours: Any) -> Any:
    """With arrays for its lists. A table may have any number of rows."""
    if isinstance(ours, dict):
        return {name: _shaped(state[name], value) for name, value in ours.items()}
    if not isinstance(ours, np.ndarray):
        return type(ours)(state)
    values = exchange.finite_array("the state's values", state)
    return values.reshape(ours.shape if ours.ndim == 1 else (-1, ours.shape[1]))
