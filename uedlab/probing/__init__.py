"""`uedlab probe`: how often a policy fails, where, and on which levels. Importing this is cheap."""

from uedlab.arguments import PluginSettings
from uedlab.util.sections import setting


class ProbeSettings(PluginSettings):
    """Probing a policy for failures"""

    blocks = ("env_kwargs", "level_ranges")

    out: str = setting("probe", "The folder to write.")
    num_episodes: int | None = setting(
        None,
        "Episodes on random levels, one on each. By default 20,000, or 500 in a simulator.",
        ge=10,
        le=10**7,
    )
    max_core_minutes: float | None = setting(
        None,
        "End within this time, and write the page from what has been played. Each simulator worker "
        "counts as a core, and waiting counts too.",
        gt=0,
    )
    fail_below: float | None = setting(
        None, "An episode fails if its return is below this. By default the success test decides."
    )
    max_failure_rate: float | None = setting(
        None, "Exit with status 1 if the failure rate is above this share.", ge=0, le=1
    )
    num_failures: int = setting(8, "How many unlike failures to show.", ge=0, le=100)
    search: bool = setting(True, "If random levels give too few, look for more with the mutator.")
    env_name: str | None = setting(None, "The id whose levels are played; by default the run's.")
    level_ranges: str | None = setting(None, "Ranges in place of the run's of the same names.")
    allow_idle_ranges: bool = setting(
        False, "Keep one of those ranges even if it changes no random episode."
    )
    env_kwargs: str | None = setting(None, "The environment's arguments, in the same way.")
    levels: str | None = setting(None, "A level file or a folder of them, in place of random ones.")
    reference: str | None = setting(
        None, "Another run, whose wins show that a level can be won. The run's archives also try."
    )
    deterministic: bool = setting(False, "Take the likeliest action instead of sampling.")
    seed: int = setting(1, "Seeds the levels and the actions.", ge=0)
    base_path: str = setting("~/logs/dcd", "Where RUN is, unless it is a path.")
    model_tar: str = setting("model", "The checkpoint's name, without .tar.")
    num_threads: int = setting(1, "Threads for the network.", ge=1, le=1024)
    num_workers: int | None = setting(
        None, "Processes or threads for simulators; by default the usable cores.", ge=1, le=1024
    )
