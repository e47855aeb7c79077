"""The settings of the built-in methods."""

from typing import Literal

from uedlab.arguments import MethodSwitches
from uedlab.curricula.scores import scores
from uedlab.util.errors import UserError, warn
from uedlab.util.settings import Section, Settings, setting

Transform = Literal[
    "rank", "power", "softmax", "constant", "max", "eps_greedy", "match", "match_rank"
]
# Strategies that score nothing, and so only make sense on a fixed set.
UNSCORED = ("random", "sequential")
_NEVER_WORKED = {
    "off": "never fills the buffer. Use --method dr for no replay",
    "alt_advantage_abs": "needs a second return series that nothing computes. Try value_l1",
}


class BufferSettings(Section):
    """The level buffer"""

    level_replay_seed_buffer_size: int = setting(4000, "How many levels it holds.", ge=1, le=10**7)


class ReplaySettings(BufferSettings):
    """Prioritised level replay"""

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
    level_replay_redraw: bool = setting(
        True, "In a replay rollout each episode draws a level; false keeps one level per lane."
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

    def check(self, settings: Settings) -> None:
        strategy, switches = self.level_replay_strategy, settings.of(MethodSwitches)
        if strategy in _NEVER_WORKED:
            raise UserError(f"--level_replay_strategy {strategy} {_NEVER_WORKED[strategy]}.")
        if strategy not in UNSCORED:
            scores[strategy]
        elif self.train_full_distribution:
            raise UserError(
                f"--level_replay_strategy {strategy} gives no scores, so the buffer would never "
                "fill. It needs --train_full_distribution false."
            )
        if not self.train_full_distribution:
            if settings["method"] != "plr":
                raise UserError("--train_full_distribution false works with --method plr only.")
        elif switches.no_exploratory_grad_updates and self.level_replay_prob == 0:
            raise UserError(
                "with --level_replay_prob 0 and --no_exploratory_grad_updates, the student "
                "would never train. The papers use --level_replay_prob 0.5 or 0.8."
            )


class MutationSettings(Section):
    """Editing levels"""

    num_edits: int = setting(0, "Edits per child.", ge=0, le=100_000)


class AccelSettings(MutationSettings):
    """ACCEL"""

    level_editor_prob: float = setting(0.0, "The chance to edit after a replay.", ge=0, le=1)
    base_levels: Literal["batch", "easy", "single"] = setting(
        "batch", "Parents: each lane's level, the four lowest by dcd's criterion, or one drawn."
    )

    def check(self, settings: Settings) -> None:
        for name in ("num_edits", "level_editor_prob"):
            if getattr(self, name) == 0:
                warn(f"--{name} is 0, so ACCEL will make no new level by editing.")


class LearnabilitySettings(BufferSettings, MutationSettings):
    """The learnability curriculum"""

    learnability_replay_prob: float = setting(
        0.6, "The share of episodes on a stored level.", ge=0, le=1
    )
    learnability_child_prob: float = setting(
        0.3, "The share on an edited stored level. The rest are fresh.", ge=0, le=1
    )
    learnability_power: float = setting(2.0, "Weights are p(1-p) to this power.", gt=0, le=20)
    learnability_decay: float = setting(
        0.9, "How much of a level's record each new episode keeps.", ge=0, le=1
    )
    learnability_hard_steps: int = setting(
        80, "A new level is stored if it was failed or took more steps than this.", ge=0
    )

    def check(self, settings: Settings) -> None:
        if self.learnability_replay_prob + self.learnability_child_prob > 1 + 1e-9:
            raise UserError(
                "--learnability_replay_prob and --learnability_child_prob add up to more than 1."
            )
        if self.learnability_child_prob > 0 and self.num_edits == 0:
            warn("--num_edits is 0, so every child will equal its parent.")
