"""The settings of the rules that widen ranges, for our methods and for `Curriculum` alike."""

import numpy as np

from uedlab.sampling.doraemon import Doraemon
from uedlab.sampling.widening import ADR, Mixed, Rule
from uedlab.util.errors import UserError
from uedlab.util.sections import Section, Settings, setting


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
        return ADR(
            nominal,
            pin_prob=self.adr_pin_prob,
            queue_size=self.adr_queue_size,
            step=self.adr_step,
            low=self.adr_low,
            high=self.adr_high,
        )


class DoraemonSettings(RuleSettings):
    """DORAEMON"""

    doraemon_success_rate: float = setting(0.5, "The success rate to keep.", gt=0, lt=1)
    doraemon_kl_bound: float = setting(0.05, "The most that an update may change the ranges.", gt=0)

    @property
    def episodes_per_update(self) -> int | None:
        """None leaves it to the caller when to update."""
        return None

    def rule(self, nominal: np.ndarray) -> Rule:
        return Doraemon(
            nominal, self.doraemon_success_rate, self.doraemon_kl_bound, self.episodes_per_update
        )
