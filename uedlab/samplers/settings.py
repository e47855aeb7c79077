"""The settings of the samplers that several methods share."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from uedlab.arguments import RolloutSettings
from uedlab.samplers.scores import LevelScore, Score, scores
from uedlab.sampling.buffer import Rules
from uedlab.sampling.slots import (
    if_above_least_likely,
    if_above_lowest,
    if_above_oldest_lowest,
)
from uedlab.sampling.weighting import Prioritized
from uedlab.util.errors import UserError, warn
from uedlab.util.sections import Section, Settings, setting

Transform = Literal[
    "rank", "power", "softmax", "constant", "max", "eps_greedy", "match", "match_rank"
]
# Strategies that score nothing, and so only make sense on a fixed set.
UNSCORED = ("random", "sequential")
_NEVER_WORKED = {
    "off": "never fills the buffer. Use --method dr for no replay",
    "alt_advantage_abs": "needs a second return series that nothing computes. Try value_l1",
}
# Working values for a domain that recommends none.
REPLAYING = {
    "level_replay_strategy": "positive_value_loss",
    "level_replay_seed_buffer_size": 1000,
    "level_replay_rho": 0.1,
    "level_replay_temperature": 0.3,
}
BY_CHANCE = {**REPLAYING, "level_replay_schedule": "fixed", "level_replay_prob": 0.5}
# Scores of a whole episode that are highest where it fails.
OF_FAILURE = ("shortfall", "episode_length", "effort")
_WITHOUT_TEMPERATURE = ("constant", "max", "eps_greedy")
_OF_STALENESS = ("staleness_transform", "staleness_temperature")
_OF_ANY_FIXED_SET = (
    *("level_replay_strategy", "level_replay_seed_buffer_size", "level_replay_redraw"),
    *("train_full_distribution", "reject_unsolvable_seeds"),
)


class BufferSettings(Section):
    """The level buffer"""

    level_replay_seed_buffer_size: int = setting(4000, "How many levels it holds.", ge=1, le=10**7)


class ReplaySettings(BufferSettings):
    """Prioritised level replay"""

    # Whether proposing a level counts as a draw, and so makes the others staler.
    proposals_age_levels: ClassVar[bool] = True
    takes_fixed_set: ClassVar[bool] = True
    is_online: ClassVar[bool] = False

    level_replay_strategy: str = setting("value_l1", "The score; `uedlab list` shows them.")
    level_replay_score_transform: Transform = setting("rank", "How scores become weights.")
    level_replay_temperature: float = setting(0.1, "That transform's temperature.", gt=0)
    level_replay_eps: float = setting(0.05, "The uniform share of eps_greedy.", ge=0, le=1)
    level_replay_schedule: Literal["proportionate", "fixed"] = setting(
        "proportionate", "Whether the buffer's fill caps the replay probability."
    )
    level_replay_rho: float = setting(1.0, "The fill at which replay begins.", ge=0, le=1)
    level_replay_prob: float = setting(0.0, "The probability of replay.", ge=0, le=1)
    level_replay_alpha: float = setting(1.0, "The weight of a level's newest score.", gt=0, le=1)
    level_replay_max_score_coef: float = setting(
        0.0, "The weight of an episode's highest step score, against its mean.", ge=0, le=1
    )
    level_replay_seed_buffer_priority: Literal["replay_support", "score"] = setting(
        "replay_support", "A newcomer challenges the least likely level, or the lowest score."
    )
    level_replay_redraw: bool | None = setting(
        None,
        "In a replay rollout each episode draws a level; false keeps one level per lane. "
        "By default true, but for maxmc, mna and the exact regrets.",
    )
    staleness_coef: float = setting(0.3, "The share of draws that go by staleness.", ge=0, le=1)
    staleness_transform: Literal["power", "max", "eps_greedy", "rank", "softmax"] = setting(
        "power", "How staleness becomes weights."
    )
    staleness_temperature: float = setting(1.0, "That transform's temperature.", gt=0)
    train_full_distribution: bool = setting(
        True, "False trains on a fixed set of levels, as many as the buffer holds."
    )
    reject_unsolvable_seeds: bool = setting(False, "Keep unsolvable levels out of the buffer.")
    zero_until_solved: bool | None = setting(
        None,
        "A level scores 0 until it has been solved once, which keeps unsolvable ones out. By "
        "default true for shortfall, effort and episode_length, if there is a success test other "
        "than a high score, and no --solvable_only.",
    )

    @property
    def score(self) -> Score | LevelScore | None:
        """The score that the flags name."""
        strategy = self.level_replay_strategy
        return None if strategy in UNSCORED else scores[strategy]

    @property
    def redraws(self) -> bool:
        asked = self.level_replay_redraw
        return not isinstance(self.score, LevelScore) if asked is None else asked

    @property
    def learns_from_new_levels(self) -> bool:
        return True

    def rules(self) -> Rules:
        """The buffer's settings that these flags give."""
        weighting = Prioritized(
            self.level_replay_score_transform,
            self.level_replay_temperature,
            self.staleness_coef,
            self.staleness_transform,
            self.staleness_temperature,
            self.level_replay_eps,
            ages_may_be_silent=not self.proposals_age_levels,
            in_blocks=self.is_online,
        )
        # Online, levels that were never solved all score 0, and must not keep their slots for good.
        by_score = if_above_oldest_lowest if self.is_online else if_above_lowest
        is_by_score = self.level_replay_seed_buffer_priority == "score"
        is_fixed = self.level_replay_schedule == "fixed"
        return Rules(
            weighting,
            by_score if is_by_score else if_above_least_likely,
            replay_prob=self.level_replay_prob,
            least_fill=self.level_replay_rho,
            ramp=1 if is_fixed else self.level_replay_seed_buffer_size,
            proposals_age=self.proposals_age_levels,
            alpha=self.level_replay_alpha,
        )

    def idle(self, settings: Settings) -> Mapping[str, str]:
        strategy = self.level_replay_strategy
        idle = {}
        if "eps_greedy" not in (self.level_replay_score_transform, self.staleness_transform):
            idle["level_replay_eps"] = "without eps_greedy"
        if self.level_replay_score_transform in _WITHOUT_TEMPERATURE:
            idle["level_replay_temperature"] = f"with {self.level_replay_score_transform} weights"
        if self.staleness_transform in _WITHOUT_TEMPERATURE:
            idle["staleness_temperature"] = f"with {self.staleness_transform} weights"
        if not self.staleness_coef:
            idle |= dict.fromkeys(_OF_STALENESS, "with --staleness_coef 0")
        is_whole = isinstance(self.score, LevelScore)
        if is_whole:
            idle["handle_timelimits"] = f"with {strategy}, which has its own rule"
        if is_whole or strategy in ("uniform", "tscl_window", *OF_FAILURE):
            idle["level_replay_max_score_coef"] = f"with {strategy}, which is not a score per step"
        if strategy == "mna":
            idle["zero_until_solved"] = "with mna, which has that rule built in"
        if strategy in UNSCORED:
            unread = set(ReplaySettings.model_fields) - set(_OF_ANY_FIXED_SET)
            idle |= dict.fromkeys([*unread, "handle_timelimits"], f"with {strategy}")
        if not self.train_full_distribution:
            idle["level_replay_seed_buffer_priority"] = "on a fixed set of levels"
            if self.level_replay_schedule != "fixed":
                idle["level_replay_prob"] = "on a fixed set, without --level_replay_schedule fixed"
        return idle

    def check(self, settings: Settings) -> None:
        strategy = self.level_replay_strategy
        if strategy in _NEVER_WORKED:
            raise UserError(f"--level_replay_strategy {strategy} {_NEVER_WORKED[strategy]}.")
        if getattr(self.score, "needs_whole_lanes", False):
            for flag, is_on in [
                ("level_replay_redraw", self.redraws),
                ("carry_episodes", settings.of(RolloutSettings).carry_episodes),
            ]:
                if is_on:
                    raise UserError(f"--level_replay_strategy {strategy} needs --{flag} false.")
        if strategy in UNSCORED and self.train_full_distribution:
            raise UserError(
                f"--level_replay_strategy {strategy} gives no scores, so the buffer would never "
                "fill. It needs --train_full_distribution false."
            )
        if not (self.train_full_distribution or self.takes_fixed_set):
            raise UserError("--train_full_distribution false works with --method plr only.")


class RobustSettings(ReplaySettings):
    """Robust PLR"""

    takes_fixed_set = False

    @property
    def learns_from_new_levels(self) -> bool:
        return False

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if not (self.learns_from_new_levels or self.level_replay_prob):
            raise UserError(
                f"{settings.method} learns from replayed levels only, so with "
                "--level_replay_prob 0 the student would never train. The papers use 0.5 or 0.8."
            )


class ExploringSettings(RobustSettings):
    """ACCEL and REPAIRED"""

    learn_from_new_levels: bool = setting(False, "Learn from new levels too, as plain PLR does.")

    @property
    def learns_from_new_levels(self) -> bool:
        return self.learn_from_new_levels


class OnlineSettings(ReplaySettings):
    """Online PLR and ACCEL"""

    proposals_age_levels = takes_fixed_set = False
    is_online = True

    def idle(self, settings: Settings) -> Mapping[str, str]:
        names = ("level_replay_redraw", "log_replay_complexity")
        why = f"with {settings.method}, which draws a level for every episode"
        return {**super().idle(settings), **dict.fromkeys(names, why)}

    def check(self, settings: Settings) -> None:
        if getattr(self.score, "needs_whole_lanes", False):
            raise UserError(
                f"--level_replay_strategy {self.level_replay_strategy} needs one level in each "
                f"lane, but {settings.method} draws one for every episode. Try shortfall."
            )
        super().check(settings)


class MutationSettings(Section):
    """Editing levels"""

    num_edits: int = setting(0, "Edits per child.", ge=0, le=100_000)

    def check(self, settings: Settings) -> None:
        if self.num_edits == 0:
            warn("--num_edits is 0, so every child will equal its parent.")
