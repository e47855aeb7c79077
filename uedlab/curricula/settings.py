"""The settings of the built-in methods."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from uedlab.arguments import LearnerSettings, LevelSettings, MethodSwitches, RolloutSettings
from uedlab.curricula.level_scores import LevelScore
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

    replays_by_chance: ClassVar[bool] = True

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

    @property
    def level_score(self) -> LevelScore | None:
        """The score, if it is one of whole levels."""
        score = (
            None if self.level_replay_strategy in UNSCORED else scores[self.level_replay_strategy]
        )
        return score if isinstance(score, LevelScore) else None

    @property
    def redraws(self) -> bool:
        asked = self.level_replay_redraw
        return self.level_score is None if asked is None else asked

    def idle(self, settings: Settings) -> Mapping[str, str]:
        transforms = (self.level_replay_score_transform, self.staleness_transform)
        return {} if "eps_greedy" in transforms else {"level_replay_eps": "without eps_greedy"}

    def check(self, settings: Settings) -> None:
        strategy, switches = self.level_replay_strategy, settings.of(MethodSwitches)
        if strategy in _NEVER_WORKED:
            raise UserError(f"--level_replay_strategy {strategy} {_NEVER_WORKED[strategy]}.")
        if self.level_score and self.level_score.needs_whole_lanes and self.redraws:
            raise UserError(
                f"--level_replay_strategy {strategy} needs --level_replay_redraw false."
            )
        if strategy in UNSCORED and self.train_full_distribution:
            raise UserError(
                f"--level_replay_strategy {strategy} gives no scores, so the buffer would never "
                "fill. It needs --train_full_distribution false."
            )
        if not self.train_full_distribution:
            if settings["method"] != "plr":
                raise UserError("--train_full_distribution false works with --method plr only.")
        elif (
            self.replays_by_chance
            and switches.no_exploratory_grad_updates
            and self.level_replay_prob == 0
        ):
            raise UserError(
                "with --level_replay_prob 0 and --no_exploratory_grad_updates, the student "
                "would never train. The papers use --level_replay_prob 0.5 or 0.8."
            )


class ParallelSettings(ReplaySettings):
    """Parallel PLR and ACCEL"""

    replays_by_chance = False

    def idle(self, settings: Settings) -> Mapping[str, str]:
        names = ("level_replay_prob", "level_replay_schedule", "level_replay_redraw")
        return {**super().idle(settings), **dict.fromkeys(names, "with a parallel method")}


class MutationSettings(Section):
    """Editing levels"""

    num_edits: int = setting(0, "Edits per child.", ge=0, le=100_000)

    def check(self, settings: Settings) -> None:
        if self.num_edits == 0:
            warn("--num_edits is 0, so every child will equal its parent.")


class AccelSettings(MutationSettings):
    """ACCEL"""

    level_editor_prob: float = setting(0.0, "The chance to edit after a replay.", ge=0, le=1)
    base_levels: Literal["batch", "easy", "single"] = setting(
        "batch", "Parents: each lane's level, the four lowest by dcd's criterion, or one drawn."
    )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.level_editor_prob == 0:
            warn("--level_editor_prob is 0, so ACCEL will make no new level by editing.")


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
        if self.learnability_child_prob > 0:
            MutationSettings.check(self, settings)


class SFLSettings(Section):
    """Sampling for learnability"""

    sfl_num_candidates: int = setting(25_000, "Fresh levels tried in a search.", ge=1, le=10**7)
    sfl_num_steps: int = setting(2000, "The most steps spent on one of them.", ge=1)
    sfl_num_episodes: int = setting(10, "The most episodes on one of them.", ge=1, le=1000)
    sfl_num_lanes: int = setting(1024, "Lanes of a search.", ge=1)
    sfl_keep: int = setting(1000, "How many of them make the buffer.", ge=1)
    sfl_interval: int = setting(100, "Updates between searches.", ge=1)
    sfl_buffer_share: float = setting(0.5, "The buffer's share of training levels.", ge=0, le=1)

    def check(self, settings: Settings) -> None:
        if self.sfl_keep > self.sfl_num_candidates:
            raise UserError(
                f"--sfl_keep {self.sfl_keep} is more than --sfl_num_candidates "
                f"{self.sfl_num_candidates}."
            )


class ALPSettings(Section):
    """ALP-GMM"""

    alp_fit_interval: int = setting(250, "Episodes between fits of the mixture.", ge=2)
    alp_random_share: float = setting(0.2, "The share of uniform levels after a fit.", ge=0, le=1)

    def idle(self, settings: Settings) -> Mapping[str, str]:
        return dict.fromkeys(LevelSettings.model_fields, "with ALP-GMM")


class TeacherSettings(Section):
    """The teacher. It shares the students' other learning settings"""

    teacher_network: str | None = setting(None, "Its network; by default the domain's first.")
    recurrent_adversary_env: bool = setting(False, "Give it a recurrent core.")
    adv_entropy_coef: float = setting(0.0, "Its entropy bonus.", ge=0)
    adv_max_grad_norm: float = setting(0.5, "Its gradient norm clip; 0 or less is off.")
    adv_ppo_epoch: int = setting(5, "Its passes over each rollout.", ge=1)
    adv_num_mini_batch: int = setting(1, "Its minibatches per pass.", ge=1)
    adv_normalize_returns: bool = setting(False, "Divide its rewards by their running deviation.")
    adv_clip_reward: float | None = setting(None, "Then clip them to plus or minus this.", gt=0)
    adv_use_popart: bool = setting(False, "Its critic predicts targets in standard units.")

    def as_agent(self, settings: Settings, num_steps: int) -> Settings:
        """The run's settings as the teacher's own network, rollouts and learner read them."""
        twins = ("entropy_coef", "max_grad_norm", "ppo_epoch", "num_mini_batch", "use_popart")
        own = {name: getattr(self, f"adv_{name}") for name in twins}
        own |= {"recurrent_agent": self.recurrent_adversary_env, "num_steps": num_steps}
        return Settings({**settings, **own, "normalize_returns": False, "clip_reward": None})

    def idle(self, settings: Settings) -> Mapping[str, str]:
        return dict.fromkeys(LevelSettings.model_fields, "with a trained teacher")

    def check(self, settings: Settings) -> None:
        lanes, parts = settings.of(RolloutSettings).num_processes, self.adv_num_mini_batch
        uses_minibatches = settings.of(LearnerSettings).algo == "ppo"
        if uses_minibatches and self.recurrent_adversary_env and lanes % parts:
            raise UserError(
                f"--adv_num_mini_batch {parts} must divide --num_processes {lanes}: "
                "a recurrent network trains on whole lanes."
            )


class CloningSettings(Section):
    """Cloning between PAIRED's students"""

    cloning_coef: float = setting(0.0, "Weight of KL(the other's policy || one's own).", ge=0)
    cloning_interval: int = setting(1, "It applies to every this-many-th update.", ge=1)
    cloning_two_way: bool = setting(True, "False applies it to the protagonist only.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        if settings.of(MethodSwitches).ued_algo == "minimax":
            return dict.fromkeys(type(self).model_fields, "without an antagonist")
        names = () if self.cloning_coef else ("cloning_interval", "cloning_two_way")
        return dict.fromkeys(names, "with --cloning_coef 0")


class RepairedSettings(Section):
    """REPAIRED. With neither flag or both, each student has a buffer"""

    protagonist_plr: bool = setting(False, "One buffer, scored by the protagonist.")
    antagonist_plr: bool = setting(False, "One buffer, scored by the antagonist.")

    def check(self, settings: Settings) -> None:
        if self.antagonist_plr and settings.of(MethodSwitches).ued_algo == "minimax":
            raise UserError("--antagonist_plr needs an antagonist, which minimax does not have.")
