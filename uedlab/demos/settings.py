"""The settings of the commands that collect, show and learn from demonstrations."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_validator

from uedlab.arguments import LevelSettings, PluginSettings, comma_list
from uedlab.envs.registry import domains
from uedlab.util.errors import UserError
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import Section, Settings, build, setting


class ExpertSettings(Section):
    """The expert"""

    adjustable = ("trust_pickle",)

    expert: str | None = setting(
        None,
        "A run folder, a Stable-Baselines3 .zip or hub repo, a registered name, oracle, random or "
        "human.",
    )
    expert_checkpoint: str = setting("model", "Which checkpoint of a run, without .tar.")
    greedy: bool = setting(True, "False samples the expert's actions.")
    trust_pickle: bool = setting(
        False, "Let Stable-Baselines3 unpickle the expert's files, which can run any code."
    )


class PlaySettings(ExpertSettings, PluginSettings):
    """Playing"""

    env_name: str | None = setting(None, "By default the expert's.")
    out: str | None = setting(None, "The folder to write.")
    episodes: int = setting(100, "How many episodes to keep.", ge=1, le=10**7)
    epsilon: float = setting(0.0, "The chance of a uniformly random action.", ge=0, le=1)
    seed: int = setting(1, "Seeds the levels and the actions.", ge=0)
    buffer: str | None = setting(None, "Play this run's stored levels in turn, the best first.")
    log_dir: str = setting("~/logs/dcd", "Where runs are, unless given by path.")
    num_workers: int | None = setting(None, "By default the usable cores.", ge=1, le=1024)
    pin_cpus: bool = setting(False, "Keep each worker on one core.")
    keys: str | None = setting(None, "A person's controls, such as 'left=0,right=1,none=2'.")
    fps: float = setting(30, "Steps a second while a person plays.", gt=0, le=1000)
    play_function: str | None = setting(None, "module:function, in place of `play_episode`.")


class CollectSettings(PlaySettings):
    """Collecting"""

    threshold: float | None = setting(
        None, "Keep episodes with at least this return; by default a registered expert's."
    )
    max_attempts: int | None = setting(None, "By default 10 for each episode asked for.", ge=1)
    frames: bool = setting(False, "Also store a picture of each step.")
    stage: Literal["both", "play", "collate"] = setting("both", "Which half to run.")
    collate_function: str | None = setting(None, "module:function, in place of writing the index.")


class HandSettings(PluginSettings):
    """Playing level files"""

    env_name: str | None = setting(None, "Whose rules apply; by default --xpid's, or the maze's.")
    xpid: str | None = setting(
        None, "A run whose environment, with its settings, the files are of."
    )
    base_path: str = setting("~/logs/dcd", "Where that run is, unless it is a path.")
    keys: str | None = setting(None, "The controls, such as 'left=0,right=1,none=2'.")
    fps: float = setting(30, "Steps a second, if the game runs on without a key.", gt=0, le=1000)


class FrameSettings(PlaySettings):
    """Frame export. PATH is a dataset or an expert"""

    split: str = setting("train", "Which split of a Hugging Face dataset.")
    episodes: int = setting(200, "How many episodes.", ge=1, le=10**5)
    epsilon: float = setting(0.2, "The chance of a uniformly random action.", ge=0, le=1)


class SourceSettings(PluginSettings):
    """The dataset"""

    split: str = setting("train", "Which split of a Hugging Face dataset.")


class InfoSettings(SourceSettings):
    """Describing a dataset"""

    as_json: bool = setting(False, "Print one JSON object. Also spelled --json.")


class ConvertSettings(SourceSettings):
    """Converting a dataset"""

    out: str | None = setting(None, "A new file or folder, or minari:ID. It may also follow PATH.")
    format: Literal["uedlab", "minari", "npz", "jsonl", "hf"] | None = setting(
        None, "By default what the name suggests, or else uedlab."
    )


class ViewSettings(SourceSettings):
    """Replaying"""

    episodes: str | None = setting(None, "Such as 0,3-5. By default all, or for a GIF the first.")
    fps: float = setting(30, "Frames a second.", gt=0, le=1000)
    gif: str | None = setting(None, "Write this file, and open no window.")
    resimulate: bool = setting(False, "Play the actions again even if frames are stored.")
    feedback: bool = setting(False, "Store + and - key presses as labels.")
    credit_seconds: float = setting(
        0.3, "A press also labels the steps of this long before it.", ge=0, le=60
    )
    labels: str | None = setting(None, "Add the labels of this CSV file, and open no window.")

    @field_validator("episodes", mode="before")
    @classmethod
    def _one_episode(cls, value: Any) -> Any:
        return str(value) if isinstance(value, int) else value


class ImitationSettings(Section):
    """Imitation"""

    batch_size: int = setting(64, "Steps in a minibatch; with memory, whole episodes.", ge=1)
    dataset: str | None = setting(None, "Demonstrations, in any format that `dataset` reads.")
    split: str = setting("train", "Which split of a Hugging Face dataset.")
    num_train: int | None = setting(
        None, "Train on this many episodes, and measure the loss on the rest.", ge=1
    )
    use_feedback: Literal["no", "filter", "positive", "weight"] = setting(
        "no", "Drop steps labelled below 0, keep only those above 0, or weigh by 1 + the label."
    )
    labels: str | None = setting(None, "A CSV file of labels, in place of the dataset's own.")

    @field_validator("use_feedback", mode="before")
    @classmethod
    def _yamls_no(cls, value: Any) -> Any:
        return "no" if value is False else value

    def idle(self, settings: Settings) -> Mapping[str, str]:
        of_rewards = """gamma gae_lambda use_gae ppo_epoch num_mini_batch clip_param clip_reward
            clip_value_loss value_loss_coef policy_loss_coef normalize_returns normalize_advantages
            bootstrap_timelimits bootstrap_rollout_end use_popart recall_coef
            familiarity_coef"""
        idle = dict.fromkeys(of_rewards.split(), "in imitation")
        if not self.dataset:
            idle |= dict.fromkeys(("split", "num_train", "use_feedback"), "without --dataset")
        return idle | ({"labels": "without --use_feedback"} if self.use_feedback == "no" else {})

    def check(self, settings: Settings) -> None:
        if settings["method"] == "bc" and not self.dataset:
            raise UserError("--method bc needs --dataset.")


class DaggerSettings(ExpertSettings):
    """DAgger"""

    dagger_decay: float = setting(
        0.8, "In round r, from 0, the expert takes a step with this chance to the r.", ge=0, le=1
    )
    dagger_epochs: int = setting(2, "Passes over the labelled steps in each round.", ge=1)
    dagger_capacity: int = setting(200_000, "Beyond this many, the oldest are dropped.", ge=1)

    def check(self, settings: Settings) -> None:
        if self.expert in (None, "human"):
            raise UserError("--method dagger needs --expert, and one that is not a person.")


class EpochSettings(Section):
    """Imitation's budget. Any flag of `train` may follow"""

    epochs: int | None = setting(None, "Passes over the dataset, or rounds of DAgger.", ge=1)


def load_named_plugins(flags: Mapping[str, Any]) -> None:
    """Import what the keyword `plugin` names, as the command line does for its flag."""
    load_plugins(comma_list(build(PluginSettings, flags).plugin))


def environment_sections() -> list[type[Section]]:
    """The settings that say what an id's levels, observations and actions are."""
    own = (manifest.settings for manifest in domains.values())
    return [LevelSettings, *dict.fromkeys(filter(None, own))]
