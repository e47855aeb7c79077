"""The settings of training. Domains, methods and the other commands declare their own."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_validator

from uedlab.util.errors import UserError
from uedlab.util.sections import Section, Settings, setting

_MAX_ROLLOUT_STEPS = 2**24


class PluginSettings(Section):
    """Plugins"""

    adjustable = ("*",)

    plugin: str | None = setting(None, "A module or .py file to import first. Can be repeated.")


class CommandSettings(Section):
    """What to run"""

    common = ("env_name", "method", "preset", "config", "dry_run", "explain", "seed", "plugin")
    adjustable = ("preset", "recipe", "config", "dry_run", "explain")

    env_name: str | None = setting(None, "The environment that generates training levels.")
    method: str | None = setting(None, "The curriculum; `uedlab list` shows them.")
    preset: str | None = setting(None, "Start from these named settings.")
    config: str | None = setting(None, "A YAML file of `flag: value` lines.")
    dry_run: bool = setting(False, "Check the settings, print them as JSON and write nothing.")
    explain: bool = setting(False, "Say where each value that is not a default came from.")
    recipe: str | None = setting(None, "Start from this recipe, such as general, not the domain's.")
    seed: int = setting(1, "Every random stream derives from it.", ge=0)


class BudgetSettings(Section):
    """Budget"""

    common = ("num_env_steps", "max_core_minutes")
    adjustable = ("num_env_steps", "max_student_updates", "max_core_minutes")

    num_env_steps: int = setting(
        500_000, "The run has this many steps / (lanes x rollout length) cycles.", ge=1
    )
    max_student_updates: int | None = setting(
        None, "Stop sooner, once the student has trained in this many cycles.", ge=1
    )
    max_core_minutes: float | None = setting(
        None,
        "Stop sooner, after this much processor time, over all threads and simulator workers. "
        "Such a run does not repeat exactly.",
        gt=0,
    )

    def check(self, settings: Settings) -> None:
        cycle = settings.of(RolloutSettings).steps_per_rollout
        if self.num_env_steps < cycle:
            raise UserError(
                f"--num_env_steps {self.num_env_steps} is less than one cycle: "
                f"--num_envs x --num_steps is {cycle}."
            )


class LevelSettings(Section):
    """New levels"""

    use_reset_random_dr: bool = setting(
        False, "Take new levels from the environment's direct generator, not a random teacher."
    )
    singleton_env: bool = setting(False, "Generate one level and use it in every lane.")
    solvable_only: bool = setting(False, "Draw again until a new or edited level is solvable.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        names = () if settings.uses("generate") else type(self).model_fields
        return dict.fromkeys(names, f"with {settings.method}, which makes its own levels")


class RolloutSettings(Section):
    """Rollouts and value targets"""

    common = ("num_processes", "num_steps", "gamma")
    num_processes: int = setting(32, "Lanes: environments stepped side by side.", ge=1)
    num_steps: int = setting(256, "Steps per lane in a rollout.", ge=1)
    carry_episodes: bool = setting(
        False, "Episodes and hidden states run on into the next rollout."
    )
    gamma: float = setting(0.995, "Discount.", ge=0, le=1)
    gae_lambda: float = setting(0.95, "GAE's lambda.", ge=0, le=1)
    use_gae: bool = setting(True, "False gives Monte Carlo targets.")
    bootstrap_timelimits: bool = setting(
        False, "Add the last observation's value where a time limit or the rollout ends an episode."
    )
    bootstrap_rollout_end: bool = setting(
        False, "Add it only where the rollout ends an episode, as minimax and JaxUED do."
    )
    handle_timelimits: bool = setting(
        False, "Give no level score to an episode that the rollout cuts off. Does not bootstrap."
    )
    scale_rewards: bool = setting(
        False, "Without --normalize_returns, divide rewards by the largest so far, if it is over 1."
    )
    normalize_returns: bool = setting(False, "Divide rewards by the deviation of the returns.")
    clip_reward: float | None = setting(None, "Clip rewards to plus or minus this.", gt=0)

    @property
    def steps_per_rollout(self) -> int:
        return self.num_processes * self.num_steps

    def idle(self, settings: Settings) -> Mapping[str, str]:
        idle = {} if self.use_gae else {"gae_lambda": "with --use_gae false"}
        if self.bootstrap_timelimits:
            idle["bootstrap_rollout_end"] = "beside --bootstrap_timelimits, which includes it"
        if not settings.uses("score"):
            idle["handle_timelimits"] = f"with {settings.method}; see --bootstrap_timelimits"
        if self.carry_episodes:
            names = ("bootstrap_rollout_end", "handle_timelimits")
            idle |= dict.fromkeys(names, "with --carry_episodes, which cuts no episode off")
        return idle

    def check(self, settings: Settings) -> None:
        if not 2 <= self.steps_per_rollout <= _MAX_ROLLOUT_STEPS:
            raise UserError(
                f"--num_envs x --num_steps is {self.steps_per_rollout:,}; "
                f"it must be from 2 to {_MAX_ROLLOUT_STEPS:,}."
            )


class NetworkSettings(Section):
    """The student's network"""

    common = ("network", "recurrent_agent")
    shapes_student = (
        *("network", "recurrent_agent", "recurrent_arch", "recurrent_hidden_size"),
        *("network_width", "network_depth", "coded_observations", "normalize_observations"),
        *("critic_sees_level", "history", "action_std"),
    )
    blocks = ("coded_observations",)

    network: str | None = setting(None, "Its name; by default the domain's first.")
    recurrent_agent: bool = setting(True, "Give the student a recurrent core.")
    recurrent_arch: Literal["lstm", "gru"] = setting("lstm", "The kind of core.")
    recurrent_hidden_size: int = setting(256, "The core's width.", ge=1, le=8192)
    network_width: int = setting(128, "The width of the general network's layers.", ge=1, le=8192)
    network_depth: int = setting(2, "Its layers before the core, or in each tower.", ge=1, le=64)
    coded_observations: str | None = setting(
        None,
        "The observations that it reads as codes, with each channel's values, in JSON: "
        """'{"grid": [[0, 1, 2]]}'. By default those that hold a few small whole numbers."""
        " An empty list leaves an observation unread, as by default for a MiniGrid mission that "
        "adds nothing.",
    )
    normalize_observations: bool | None = setting(
        None,
        "Standardise measurements by running statistics, which tests and exports keep frozen. By "
        "default true for the general network.",
    )
    history: int = setting(
        0,
        "Without a core, the general network also reads this many latest steps: how its inputs "
        "changed, and its actions if they are continuous.",
        ge=0,
        le=64,
    )
    action_std: float | None = setting(
        None,
        "Fix the deviation of its continuous actions at this share of half their range. By default "
        "it is learned.",
        gt=0,
    )
    critic_sees_level: bool = setting(
        False, "In training, the general network's critic also reads the level's parameters."
    )

    def check(self, settings: Settings) -> None:
        if self.critic_sees_level and self.network != "general":
            raise UserError(f"--critic_sees_level needs --network general, not {self.network}.")

    @property
    def has_state(self) -> bool:
        """Whether the student carries anything from step to step."""
        return self.recurrent_agent or (self.network == "general" and self.history > 0)

    @property
    def core(self) -> str | None:
        return self.recurrent_arch if self.recurrent_agent else None

    def idle(self, settings: Settings) -> Mapping[str, str]:
        of_teacher = settings.uses("make_design_env") and settings.get("recurrent_adversary_env")
        names = (
            ()
            if self.recurrent_agent or of_teacher
            else ("recurrent_arch", "recurrent_hidden_size")
        )
        idle = dict.fromkeys(names, "with --recurrent_agent false")
        if self.recurrent_agent:
            idle["history"] = "with --recurrent_agent true"
        if self.network != "general":
            names_of_general = ["network_width", "network_depth", "history", "action_std"]
            if self.network != "cells":
                names_of_general.append("coded_observations")
            idle |= dict.fromkeys(names_of_general, f"with --network {self.network}")
        return idle


class LearnerSettings(Section):
    """Learning"""

    common = ("lr", "entropy_coef")
    shapes_student = ("use_popart", "optimizer")

    algo: str = setting("ppo", "The learner: ppo, a2c, or one that a plugin registers.")
    optimizer: Literal["adam", "rmsprop", "muon"] | None = setting(
        None, "By default Adam for PPO and RMSprop for A2C. Muon leaves biases and heads to Adam."
    )
    alpha: float = setting(0.99, "RMSprop's smoothing.", ge=0, lt=1)
    lr: float = setting(1e-4, "Learning rate.", gt=0)
    lr_decay_fraction: float = setting(
        0.0, "The learning rate falls linearly to 0 over this last share of the budget.", ge=0, le=1
    )
    weight_decay: float = setting(
        0.0,
        "Each step shrinks the weights by this times the learning rate, as AdamW does. Biases "
        "and other vectors are left alone.",
        ge=0,
    )
    eps: float = setting(1e-5, "The optimiser's epsilon.", gt=0)
    entropy_coef: float = setting(0.0, "Weight of the entropy bonus.", ge=0)
    policy_loss_coef: float = setting(1.0, "Weight of the policy loss.", ge=0)
    value_loss_coef: float = setting(0.5, "Weight of the value loss.", ge=0)
    recall_coef: float = setting(
        0.0, "Weight of a loss that asks the student's hidden state about its episode so far.", ge=0
    )
    familiarity_coef: float = setting(
        0.0,
        "Weight of a loss that asks the student's hidden state which observations are repeats.",
        ge=0,
    )
    max_grad_norm: float = setting(0.5, "Gradient norm clip; 0 or less is off.")
    ppo_epoch: int = setting(5, "Passes over each rollout.", ge=1)
    num_mini_batch: int = setting(1, "Minibatches per pass.", ge=1)
    clip_param: float = setting(0.2, "Clip range of the probability ratio and the value.", gt=0)
    clip_value_loss: bool = setting(True, "False gives a Huber loss with no value clipping.")
    normalize_advantages: Literal["rollout", "minibatch"] = setting(
        "rollout", "What PPO standardises advantages over."
    )
    use_popart: bool = setting(False, "The critic predicts targets in standard units.")

    @field_validator("algo", mode="before")
    @classmethod
    def _refuse_by_name(cls, value: Any) -> Any:
        if str(value).lower() in ("acktr", "ucb", "mixreg"):
            raise UserError(f"--algo {value} never worked in dcd and is not here. Use ppo or a2c.")
        return value.lower() if str(value).lower() in ("ppo", "a2c") else value

    @property
    def uses_adam(self) -> bool:
        """Whether any weight is trained by Adam."""
        return self.optimizer in ("adam", "muon") or (self.optimizer is None and self.algo != "a2c")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        of_ppo = ("ppo_epoch", "num_mini_batch", "clip_param", "clip_value_loss")
        of_ppo_too = ("normalize_advantages", "adv_ppo_epoch", "adv_num_mini_batch")
        idle = dict.fromkeys(of_ppo + of_ppo_too, "with --algo a2c") if self.algo == "a2c" else {}
        return idle | ({"alpha": "with Adam"} if self.uses_adam else {})

    def check(self, settings: Settings) -> None:
        if self.lr * self.weight_decay >= 1:
            raise UserError(
                f"--weight_decay {self.weight_decay} at --lr {self.lr} would erase the weights "
                "at every step. Their product must be under 1."
            )
        if self.algo == "a2c":
            return
        rollout = settings.of(RolloutSettings)
        if settings.of(NetworkSettings).has_state:
            if rollout.num_processes % self.num_mini_batch:
                raise UserError(
                    f"--num_mini_batch {self.num_mini_batch} must divide --num_envs "
                    f"{rollout.num_processes}: a network with memory trains on whole lanes."
                )
        elif self.num_mini_batch > rollout.steps_per_rollout:
            raise UserError(
                f"--num_mini_batch {self.num_mini_batch} is more than the "
                f"{rollout.steps_per_rollout} steps of a rollout."
            )


class RunSettings(Section):
    """The run folder and checkpoints"""

    common = ("xpid", "log_dir", "checkpoint")
    adjustable = ("*",)

    xpid: str | None = setting(None, "The run's name; by default a fresh one.")
    log_dir: str = setting("~/logs/dcd/", "The folder that holds runs.")
    checkpoint: bool = setting(False, "Resume the run of this name, if there is one.")
    disable_checkpoint: bool = setting(False, "Never save a checkpoint.")
    checkpoint_interval: int = setting(100, "Period of model.tar; 0 saves at the end only.", ge=0)
    archive_interval: int = setting(0, "Period of kept copies, model_<count>.tar; 0 is off.", ge=0)
    keep_checkpoints: int | None = setting(
        None, "At the end, keep only this many of those copies, evenly spaced.", ge=1
    )
    checkpoint_basis: Literal["num_updates", "student_grad_updates"] = setting(
        "num_updates", "Those periods count cycles, or cycles in which the student trained."
    )

    def idle(self, settings: Settings) -> Mapping[str, str]:
        if self.disable_checkpoint:
            names = (
                "checkpoint_interval",
                "archive_interval",
                "keep_checkpoints",
                "checkpoint_basis",
            )
            return dict.fromkeys(names, "with --disable_checkpoint")
        return {} if self.archive_interval else {"keep_checkpoints": "without --archive_interval"}


class FinetuneSettings(Section):
    """Fine-tuning"""

    xpid_finetune: str | None = setting(
        None, "Start from the student and optimiser of this run in --log_dir, ours or dcd's."
    )
    model_finetune: str = setting("model", "Which of its checkpoints, without .tar.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        return {} if self.xpid_finetune else {"model_finetune": "without --xpid_finetune"}


class LogSettings(Section):
    """Logs and pictures"""

    adjustable = ("*",)

    log_interval: int = setting(1, "Cycles per log row.", ge=1)
    screenshot_interval: int = setting(5000, "Cycles per picture of levels; 0 is off.", ge=0)
    screenshot_batch_size: int = setting(1, "Levels in a picture.", ge=1, le=1024)
    log_grad_norm: bool = setting(False, "Log gradient norms before clipping.")
    log_action_complexity: bool = setting(False, "Log the Lempel-Ziv complexity of actions.")
    log_replay_complexity: bool = setting(False, "Log statistics of replayed levels.")
    log_plr_buffer_stats: bool = setting(False, "Log statistics of the level buffer.")
    verbose: bool = setting(False, "Print every log row.")
    render: bool = setting(False, "Show the first lane in a window. Slow.")
    wandb_project: str | None = setting(None, "Mirror the logs to this Weights & Biases project.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        idle = {} if self.screenshot_interval else {"screenshot_batch_size": "without screenshots"}
        if not settings.uses("score"):
            idle["log_replay_complexity"] = f"with {settings.method}, which has no replay cycles"
        if not settings.uses("reload"):
            idle["log_plr_buffer_stats"] = f"with {settings.method}, which stores no levels"
        return idle


class TestSettings(Section):
    """Tests during training"""

    common = ("test_env_names", "test_levels")
    adjustable = ("*",)

    test_env_names: str = setting(None, "Comma list; empty is off. By default the domain's.")
    test_levels: str | None = setting(None, "A level file or a folder of them, tested on as well.")
    test_interval: int = setting(250, "Cycles per test, on logged cycles; 0 is off.", ge=0)
    test_num_episodes: int = setting(10, "Episodes per test environment.", ge=1)
    test_num_processes: int = setting(2, "Lanes per test environment.", ge=1)
    final_episodes: int = setting(0, "Greedy episodes at the end, into final_eval.json.", ge=0)
    final_videos: bool = setting(False, "At the end, a GIF of each checkpoint on one level.")

    def idle(self, settings: Settings) -> Mapping[str, str]:
        if not self.test_interval:
            return {"test_levels": "with --test_interval 0"}
        if self.test_env_names or self.test_levels:
            return {}
        return {"test_interval": "without --test_env_names or --test_levels"}


class ComputeSettings(Section):
    """Hardware"""

    common = ("device", "num_threads")
    adjustable = ("*",)

    device: str = setting(
        "auto",
        "cpu, cuda, cuda:1, mps; auto takes CUDA if there is one, unless the student is small.",
    )
    no_cuda: bool = setting(False, "The same as --device cpu.")
    num_threads: int | None = setting(
        None,
        "Threads for the network. By default a compiled one takes the usable cores, at most 4; a "
        "small one in torch takes 1, and a large one all but one, at most 8.",
        ge=1,
        le=1024,
    )
    fuse: Literal["auto", "network", "core", "none"] = setting(
        "auto",
        "What runs as fused native code on the CPU: the whole network, its recurrent core, or "
        "nothing. auto is network for rollouts of 2,048 steps or more on x86 with AVX2, else core.",
    )
    num_workers: int | None = setting(
        None,
        "Processes for simulators; by default the usable cores, or 1 under --max_core_minutes. "
        "Mazes need none.",
        ge=1,
        le=1024,
    )
    step_seconds: float | None = setting(
        None,
        "What one lane's step costs. A recipe's lanes and rollouts shrink to fit it. By default it "
        "is measured and rounded, to 0 if it is under a millisecond.",
        ge=0,
    )

    def check(self, settings: Settings) -> None:
        if self.no_cuda and self.device not in ("auto", "cpu"):
            raise UserError(f"--no_cuda clashes with --device {self.device}.")


CORE_SECTIONS: tuple[type[Section], ...] = (
    CommandSettings,
    PluginSettings,
    BudgetSettings,
    LevelSettings,
    RolloutSettings,
    NetworkSettings,
    LearnerSettings,
    RunSettings,
    FinetuneSettings,
    LogSettings,
    TestSettings,
    ComputeSettings,
)


def comma_list(text: str | None) -> list[str]:
    """The distinct names in a comma list, in order."""
    return list(dict.fromkeys(name.strip() for name in (text or "").split(",") if name.strip()))
