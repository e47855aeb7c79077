"""The settings of `uedlab sweep` and `uedlab compare`. Importing this is cheap."""

from collections.abc import Mapping
from typing import ClassVar

from uedlab.util.sections import Section, setting


class SweepSettings(Section):
    """Sweeps. Any flag of `train` may follow, and then holds for every run"""

    common = ("num_trials", "print", "count", "evaluate", "num_parallel", "ray_address")
    # The flags of `train` that cannot follow, and why.
    refused: ClassVar[Mapping[str, str]] = {"xpid": "it names its runs after `xpid_prefix`"}

    num_trials: int = setting(1, "Seeds per setting. Trial k has the seed plus k.", ge=1, le=10**4)
    start_index: int = setting(0, "The first trial's number.", ge=0)
    print: bool = setting(False, "Print the training commands and run nothing.")
    count: bool = setting(False, "Print the number of runs and run nothing.")
    short_names: bool = setting(False, "Name runs by method and a hash, not as dcd does.")
    evaluate: bool = setting(True, "Evaluate each run once it has trained.")
    cpus_per_run: int = setting(1, "Each run's threads, workers and share of a Ray node.", ge=1)
    gpus_per_run: float = setting(0.0, "With Ray, each run's share of a GPU.", ge=0)
    num_parallel: int | None = setting(None, "Local runs at once; by default as many as fit.", ge=1)
    retries: int = setting(2, "How often a run resumes after its process or node dies.", ge=0)
    ray_address: str | None = setting(None, "Run on this Ray cluster: host:port, or auto.")


class CompareSettings(Section):
    """Comparing with DR. Any flag of `train` may follow, and then holds for both sides"""

    common = ("num_trials", "out", "num_parallel")
    # The flags of `train` that cannot follow, and why.
    refused: ClassVar[Mapping[str, str]] = {
        "xpid": "it names its runs",
        "num_threads": "it gives each run one core",
        "num_workers": "it gives each run one core",
        "disable_checkpoint": "it scores the runs' checkpoints",
    }

    num_trials: int = setting(3, "Seeds for each side.", ge=2, le=10**4)
    out: str = setting("report", "The folder for the report.")
    num_parallel: int | None = setting(None, "Runs at once; by default one for each core.", ge=1)
