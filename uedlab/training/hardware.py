"""How much of the machine a run takes when the user does not say.

The choices depend on the settings and the hardware, never on the load, so a seed fixes a run.
"""

from contextlib import closing

import torch

from uedlab.arguments import ComputeSettings
from uedlab.config.sections import Settings
from uedlab.envs.registry import make_domain, make_network
from uedlab.util.compute import choose_device
from uedlab.util.cores import launched_as, usable_cores
from uedlab.util.errors import notice, warn
from uedlab.util.torch_rng import own_torch_stream, torch_turn

# Below this, each operation is too short to pay for sharing it out.
_LEAST_LARGE_WEIGHTS = 250_000
_MOST_USEFUL_THREADS = 8


def threads_for(settings: Settings) -> int:
    """The run's `--num_threads`, or the default for it.

    Threads wait for each other in every operation, so one that has to share its core stalls them
    all. The default therefore leaves a core free, and gives a small student one thread.
    """
    cores = usable_cores()
    if asked := settings.of(ComputeSettings).num_threads:
        if asked > cores:
            warn(f"--num_threads {asked} on {cores} usable cores will be very slow.")
        return asked
    spare = min((cores - 1) // launched_as().local_size, _MOST_USEFUL_THREADS)
    return spare if spare > 1 and not _has_small_student(settings) else 1


def device_for(settings: Settings) -> torch.device:
    """The run's `--device`. `auto` takes CUDA if there is one, unless the student is small."""
    compute = settings.of(ComputeSettings)
    name = "cpu" if compute.no_cuda else compute.device
    if name == "auto" and torch.cuda.is_available() and _has_small_student(settings):
        name = "cpu"
        if launched_as().rank == 0:
            notice("This student is small, so it trains on the CPU. For the GPU: --device cuda.")
    return choose_device(name)


def _has_small_student(settings: Settings) -> bool:
    domain = make_domain(settings["env_name"], settings)
    with closing(domain.make_env(1)) as env, own_torch_stream(), torch_turn():
        network = make_network(domain, env)
    return sum(weight.numel() for weight in network.parameters()) < _LEAST_LARGE_WEIGHTS
