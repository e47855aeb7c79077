"""How much of the machine a run takes when the user does not say, and how much of it is fused.

The choices depend on the settings and the hardware, never on the load, so a seed fixes a run.
"""

from collections.abc import Sequence
from contextlib import closing

import torch

from uedlab import native
from uedlab.arguments import BudgetSettings, ComputeSettings, RolloutSettings
from uedlab.envs.registry import make_domain, make_network
from uedlab.methods.registry import methods
from uedlab.models.compute import choose_device
from uedlab.models.network import Network
from uedlab.util.cores import launched_as, own_cores, usable_cores
from uedlab.util.errors import notice, warn
from uedlab.util.sections import Settings
from uedlab.util.torch_rng import own_torch_stream, torch_turn

# Below this, each of torch's operations is too short to pay for sharing it out.
_LEAST_LARGE_WEIGHTS = 250_000
_MOST_USEFUL_THREADS = 8
_MOST_USEFUL_TEAM = 4


def threads_for(settings: Settings) -> int:
    """The run's `--num_threads`, or the default for it.

    Torch's threads wait for each other in every operation, so one that has to share its core stalls
    them all. The default therefore leaves a core free, and gives a small student one thread. The
    threads of a compiled network do not wait, so it takes a few cores, unless their time is the
    budget.
    """
    cores = usable_cores()
    asked = settings.of(ComputeSettings).num_threads
    if asked:
        if asked > cores:
            warn(f"--num_threads {asked} on {cores} usable cores will be very slow.")
        return asked
    if own_cores() > 1 and _is_all_compiled(settings):
        is_timed = settings.of(BudgetSettings).max_core_minutes
        return 1 if is_timed else min(own_cores(), _MOST_USEFUL_TEAM)
    spare = min((cores - 1) // launched_as().local_size, _MOST_USEFUL_THREADS)
    return spare if spare > 1 and not _is_small(_student(settings)) else 1


def device_for(settings: Settings) -> torch.device:
    """The run's `--device`. `auto` takes CUDA if there is one, unless the student is small."""
    compute = settings.of(ComputeSettings)
    name = "cpu" if compute.no_cuda else compute.device
    if name == "auto" and torch.cuda.is_available() and _is_small(_student(settings)):
        name = "cpu"
        if launched_as().rank == 0:
            notice("This student is small, so it trains on the CPU. For the GPU: --device cuda.")
    return choose_device(name)


def fuse_for(settings: Settings) -> str:
    """The run's `--fuse`, other than `auto`."""
    steps = settings.of(RolloutSettings).steps_per_rollout
    return native.resolved(settings.of(ComputeSettings).fuse, steps)


def backend_for(settings: Settings, networks: Sequence[Network]) -> native.Backend:
    """What runs these networks. A user who asked for native code hears what stays in torch."""
    backend = native.choose(fuse_for(settings), networks)
    for network in networks if settings.of(ComputeSettings).fuse == "network" else ():
        left = " and ".join(backend.left_in_torch(network))
        if left:
            notice(f"The {left} of {type(network).__name__} will run in torch.")
    return backend


def _is_all_compiled(settings: Settings) -> bool:
    has_teacher = "make_design_env" in methods[settings.method].needs
    is_compiled = fuse_for(settings) == "network" and not has_teacher
    return is_compiled and native.choose("network", [_student(settings)]).is_whole


def _student(settings: Settings) -> Network:
    domain = make_domain(settings.env_name, settings)
    with closing(domain.make_env(1)) as env, own_torch_stream(), torch_turn():
        return make_network(domain, env)


def _is_small(network: Network) -> bool:
    return sum(weight.numel() for weight in network.parameters()) < _LEAST_LARGE_WEIGHTS
