"""`Curriculum(ranges=...)`: ADR, DORAEMON and the default rule for any trainer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import Field

from uedlab.sampling import default_rule, exchange
from uedlab.sampling.buffer import Buffer
from uedlab.sampling.doraemon import FEWEST_EPISODES
from uedlab.sampling.range_levels import RangeLevels
from uedlab.sampling.range_settings import AdrSettings, DoraemonSettings, RuleSettings
from uedlab.sampling.ranges import Choices
from uedlab.sampling.sources import Contrasts, DefaultSource, Replay, Source, draw_first_seed
from uedlab.sampling.widening import Tickets
from uedlab.util.errors import UserError, unknown
from uedlab.util.sections import Settings, from_keywords

# Version 2 added choices, and a memory that grows with the batches.
FORMAT_VERSION = 2
DEFAULT_RULE = "auto"
# How many draws are remembered, for late feedback.
_MEMORY = 2**17
# One call draws at most this many values, over all of its levels.
_MOST_VALUES = 10**8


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
        self._levels = RangeLevels(ranges)
        self._ranges = self._levels.space.ranges
        self._cube = self._levels.space.cube
        is_ruled = self._levels.space.is_ordered
        if not is_ruled.any():
            raise UserError(
                "ranges needs a range of numbers whose bounds differ, for the rule to widen. To "
                "pick among a few values alone, give Curriculum their number."
            )

        self._rule_name = "adr" if rule is None else rule
        if self._rule_name not in list(_RULES):
            raise unknown("rule", str(rule), [*_RULES, DEFAULT_RULE])
        self._solved_return, keywords = _split(rule_settings)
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
        return self._levels.at(self.tickets.points(known))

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
            _require_form(state, self._form)
            exchange.check_version(state, FORMAT_VERSION)
            tickets = _shaped(state["tickets"], self.tickets.state_dict())
            episodes = int(state["episodes"])
            self.rng.bit_generator.state = state["rng"]
        self.tickets.load_state_dict(tickets)
        self.episodes = episodes

    def contrasts(self) -> Contrasts:
        return self._levels.contrasts()

    @property
    def _form(self) -> dict[str, Any]:
        return {"ranges": self._levels.described(), "rule": self._rule_name}


class DefaultRangeSource(DefaultSource):
    """The default rule, whose levels are draws from the ranges and edits of those."""

    def __init__(
        self,
        ranges: Mapping[str, Any],
        rule_settings: Mapping[str, Any] | None,
        decay: float,
        rng: np.random.Generator,
    ) -> None:
        self._levels = RangeLevels(ranges)
        if not self._levels.space.names:
            raise UserError("ranges needs at least one range.")
        self._solved_return, keywords = _split(rule_settings)
        for name in keywords:
            raise unknown(f"setting of the rule {DEFAULT_RULE}", str(name), ["solved_return"])
        replay = Replay(
            capacity=default_rule.CAPACITY,
            replay_prob=default_rule.REPLAY_PROB,
            child_prob=default_rule.CHILD_PROB,
            staleness_coef=default_rule.STALENESS_COEF,
            decay=decay,
            temperature=default_rule.TEMPERATURE,
        )
        levels = self._levels
        super().__init__(levels.generate, levels.mutate, default_rule.MOST_EDITS, replay, rng)

    def update(self, ids: list[int], kind: str, groups: np.ndarray) -> None:
        super().update(ids, kind, self._judged(groups) if kind == "outcomes" else groups)

    def update_with_both(self, ids: list[int], outcomes: np.ndarray, scores: np.ndarray) -> None:
        super().update_with_both(ids, self._judged(outcomes), scores)

    def contrasts(self) -> Contrasts:
        return self._levels.contrasts()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | self._form

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with exchange.damage_explained(state):
            _require_form({"level_ranges": None} | state, self._form)
        super().load_state_dict(state)

    @property
    def _form(self) -> dict[str, Any]:
        return {"level_ranges": self._levels.described()}

    def _judged(self, outcomes: np.ndarray) -> np.ndarray:
        if self._solved_return is None:
            return outcomes
        return (outcomes >= self._solved_return).astype(float)


def _split(rule_settings: Mapping[str, Any] | None) -> tuple[float | None, dict[str, Any]]:
    """`solved_return`, which every rule takes, and the others."""
    keywords = dict(rule_settings or {})
    solved_return = keywords.pop("solved_return", None)
    if solved_return is not None:
        solved_return = exchange.finite_array("solved_return", solved_return).item()
    return solved_return, keywords


def _require_form(state: Mapping[str, Any], form: Mapping[str, Any]) -> None:
    """A state must be that of the same ranges and the same rule."""
    for name, ours in form.items():
        if state[name] != ours:
            raise UserError(f"the state has {name} {state[name]}, and this one {ours}.")


def _shaped(state: Any, ours: Any) -> Any:
    """With arrays for its lists. A table may have any number of rows."""
    if isinstance(ours, dict):
        return {name: _shaped(state[name], value) for name, value in ours.items()}
    if not isinstance(ours, np.ndarray):
        return type(ours)(state)
    values = exchange.finite_array("the state's values", state)
    return values.reshape(ours.shape if ours.ndim == 1 else (-1, ours.shape[1]))
