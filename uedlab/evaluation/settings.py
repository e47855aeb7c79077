"""The settings of `uedlab eval`. Importing this is cheap."""

from typing import Literal

from uedlab.arguments import PluginSettings
from uedlab.util.sections import setting


class EvalSettings(PluginSettings):
    """Evaluation"""

    common = (
        "plugin",
        "env_names",
        "benchmark",
        "levels",
        "level_ranges",
        "num_episodes",
        "deterministic",
        "seed",
        "cvar",
        "record_video",
        "render",
        "result_path",
    )
    blocks = ("env_kwargs", "level_ranges")

    base_path: str = setting("~/logs/dcd", "The folder that holds runs.")
    xpid: str = setting("latest", "The run's name, or a shipped student's: pretrained:maze.")
    prefix: str | None = setting(None, "Instead, all runs named <prefix>*_<digits>.")
    max_seeds: int | None = setting(None, "At most this many of those runs.", ge=1)
    model_tar: str = setting("model", "The checkpoint's name, without .tar.")
    model_name: Literal["agent", "adversary_agent"] = setting("agent", "Which student to play.")
    env_names: str | None = setting(None, "Comma list of ids; by default the domain's.")
    benchmark: str | None = setting(None, "A suite of ids, in place of --env_names.")
    levels: str | None = setting(None, "A level file or a folder of them, in place of --env_names.")
    level_ranges: str | None = setting(
        None, "Ranges for a Gymnasium id, in place of the run's of the same names."
    )
    allow_idle_ranges: bool = setting(
        False, "Keep one of those ranges even if it changes no random episode."
    )
    env_kwargs: str | None = setting(None, "Its constructor's arguments, in the same way.")
    num_episodes: int = setting(100, "Episodes per run and environment.", ge=1, le=10**6)
    num_processes: int = setting(256, "Lanes per environment. By default --cvar takes more.", ge=1)
    max_num_processes: int | None = setting(None, "The most lanes open at once.", ge=1)
    num_threads: int = setting(1, "Threads for the network.", ge=1, le=1024)
    fuse: Literal["core", "none"] = setting("core", "none runs the network in plain torch.")
    num_workers: int | None = setting(
        None, "Processes for simulators; by default the usable cores.", ge=1, le=1024
    )
    accumulator: Literal["mean"] | None = setting(
        None, "Write one mean per run, not one return per episode. --levels implies it."
    )
    result_path: str = setting("eval_results/", "The folder for the CSV.")
    deterministic: bool = setting(False, "Take the likeliest action instead of sampling.")
    seed: int = setting(1, "Seeds the levels and the actions.", ge=0)
    verbose: bool = setting(False, "Show a progress bar.")
    render: bool = setting(False, "Show one more episode per environment in a window.")
    record_video: bool = setting(False, "Save one more episode per environment as videos/*.gif.")
    expert_return: float | None = setting(
        None, "Also give (return - random play's) / (this - random play's)."
    )
    strip: bool = setting(False, "Save a GIF of one level under each archived checkpoint.")
    cvar: bool = setting(False, "Measure the worst case, on a level set that the domain fixes.")
    cvar_alphas: str | None = setting(
        None, "The worst shares to report, in percent; by default from 0.01 to 100."
    )
    cvar_num_levels: int | None = setting(None, "Use only the set's first levels.", ge=1)
    cvar_num_episodes: int = setting(10, "Episodes per level in each pass.", ge=1, le=1000)
    singleton_env: bool = setting(False, "No effect, as in dcd.")

    @property
    def lanes(self) -> int:
        return min(self.num_processes, self.max_num_processes or self.num_processes)
