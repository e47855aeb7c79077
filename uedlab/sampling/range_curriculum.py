"""`Curriculum(ranges=...)`: ADR and DORAEMON for any trainer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from uedlab.config.sections import Section, Settings, from_keywords, setting
from uedlab.envs.ranges import Bounds, Cube, value_at
from uedlab.sampling import exchange
from uedlab.sampling.curriculum import Curriculum
from uedlab.sampling.widening import ADR, FEWEST_EPISODES, Doraemon, Mixed, Rule, Tickets
from uedlab.util.errors import UserError, unknown

FORMAT_VERSION = 1
_MEMORY = 2**17


class RuleSettings(Section):
    """Mixed DR"""

    def rule(self, nominal: np.ndarray) -> Rule:
        """The rule that these settings describe, for a (D,) nominal point."""
        return Mixed(nominal)


class AdrSettings(RuleSettings):
    """Automatic domain randomisation"""

    adr_pin_prob: float = setting(0.5, "The share of episodes on a bound.", gt=0, le=1)
    adr_queue_size: int = setting(20, "How many such episodes decide on a bound.", ge=1)
    adr_step: float = setting(0.02, "How far it moves, as a share of its range.", gt=0, le=1)
    adr_low: float = setting(0.25, "It moves inwards at this success rate or less.", ge=0, le=1)
    adr_high: float = setting(0.75, "It moves outwards at this rate or more.", ge=0, le=1)

    def check(self, settings: Settings) -> None:
        if self.adr_low >= self.adr_high:
            raise UserError(f"adr_low {self.adr_low} must be below adr_high {self.adr_high}.")

    def rule(self, nominal: np.ndarray) -> Rule:
        return ADR(nominal, *self.model_dump().values())


class DoraemonSettings(RuleSettings):
    """DORAEMON"""

    doraemon_success_rate: float = setting(0.5, "The success rate to keep.", gt=0, lt=1)
    doraemon_kl_bound: float = setting(0.05, "The most that an update may change the ranges.", gt=0)

    def rule(self, nominal: np.ndarray) -> Rule:
        episodes = getattr(self, "doraemon_episodes", None)
        return Doraemon(nominal, self.doraemon_success_rate, self.doraemon_kl_bound, episodes)


class _Doraemon(DoraemonSettings):
    doraemon_episodes: int = Field(1000, ge=FEWEST_EPISODES)


_RULES: dict[str, type[RuleSettings]] = {
    "adr": AdrSettings,
    "doraemon": _Doraemon,
    "mixed_dr": RuleSettings,
}


class RangeCurriculum(Curriculum):
    """What `Curriculum(ranges=...)` gives. It keeps no buffer, and every id is a fresh draw."""

    def __init__(
        self,
        num_tasks: None = None,
        *,
        ranges: Mapping[str, Any],
        rule: str | None = None,
        rule_settings: Mapping[str, Any] | None = None,
        seed: int | np.random.Generator | None = None,
        **others: Any,
    ) -> None:
        if names := [
            name for name, one in (others | {"num_tasks": num_tasks}).items() if one is not None
        ]:
            raise UserError(f"{names[0]} has no effect beside ranges.")
        if not isinstance(ranges, Mapping):
            raise UserError(f"ranges must look like {{'mass': [0.5, 2.0]}}, not {ranges!r}.")
        self._kind = "adr" if rule is None else rule
        if self._kind not in _RULES:
            raise unknown("rule", str(rule), _RULES)
        self._bounds = {name: Bounds.of(name, one) for name, one in ranges.items()}
        self._cube, given = Cube([*self._bounds.values()]), dict(rule_settings or {})
        if not self._cube.varies.any():
            raise UserError("ranges needs a parameter whose bounds differ.")
        self._solved_return = given.pop("solved_return", None)
        if self._solved_return is not None:
            self._solved_return = exchange.finite_array("solved_return", self._solved_return).item()
        settings = from_keywords(_RULES[self._kind], given)
        settings.check(Settings())
        super().__init__(capacity=1, seed=seed)
        own = settings.rule(self._cube.nominal[self._cube.varies])
        self.tickets, self.has_levels = Tickets(own, self._cube.varies, _MEMORY), True
        self.feedback = "outcomes"

    def sample(self, count: int = 1, replace: bool = True) -> np.ndarray:
        return self.tickets.draw(exchange.whole("count", count, 0), self.rng)[0]

    def levels(self, ids: ArrayLike) -> list[Any]:
        known = np.array(self._known(ids), np.int64)
        if not (kept := self.tickets.are_kept(known)).all():
            raise UserError(f"level {known[~kept][0]} was drawn long ago, and is no longer kept.")
        return [
            {
                name: value_at(one, x)
                for (name, one), x in zip(self._bounds.items(), row, strict=True)
            }
            for row in self._cube.values(self.tickets.points(known)).tolist()
        ]

    def update(
        self, ids: ArrayLike, outcomes: ArrayLike | None = None, *, scores: ArrayLike | None = None
    ) -> None:
        if outcomes is None or scores is not None:
            raise UserError("ranges widen by successes, so give update outcomes and no scores.")
        known = np.array(self._known(ids), np.int64)
        groups = exchange.groups("outcomes", outcomes, len(known))
        if self._solved_return is not None:
            groups = groups >= self._solved_return
        elif ((groups < 0) | (groups > 1)).any():
            raise UserError(
                "ranges widen by successes, from 0 to 1. To judge returns, give the Curriculum "
                "rule_settings={'solved_return': ...}."
            )
        self.episodes += groups.size
        self.tickets.take(known.repeat(groups.shape[1]), groups.ravel().astype(float))

    def stats(self) -> dict[str, float]:
        counts = {"episodes": self.episodes, "new_draws": self.tickets.drawn}
        return counts | self.tickets.columns([*self._bounds], self._cube.values)

    def state_dict(self) -> dict[str, Any]:
        state = {"rng": self.rng.bit_generator.state, "tickets": self.tickets.state_dict()}
        return exchange.as_lists(state) | self._form | {"episodes": self.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with exchange.damage_explained(state):
            for name, ours in self._form.items():
                if state[name] != ours:
                    raise UserError(f"the state has {name} {state[name]}, and this one {ours}.")
            tickets = _shaped(state["tickets"], self.tickets.state_dict())
            episodes, self.rng.bit_generator.state = int(state["episodes"]), state["rng"]
        self.tickets.load_state_dict(tickets)
        self.episodes = episodes

    @property
    def _form(self) -> dict[str, Any]:
        ranges = [[name, *one, one.nominal, one.is_log] for name, one in self._bounds.items()]
        return {"ranges": ranges, "rule": self._kind, "format_version": FORMAT_VERSION}

    def _known(self, ids: ArrayLike) -> list[int]:
        return exchange.ids_within(ids, range(1, self.tickets.drawn + 1))


def _shaped(state: Any, ours: Any) -> Any:
    """With arrays for its lists. A table may have any number of rows."""
    if isinstance(ours, dict):
        return {name: _shaped(state[name], value) for name, value in ours.items()}
    if not isinstance(ours, np.ndarray):
        return type(ours)(state)
    values = exchange.finite_array("the state's values", state)
    return values.reshape(ours.shape if ours.ndim == 1 else (-1, ours.shape[1]))
