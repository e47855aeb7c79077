"""How much of the machine a run takes when the user does not say, and how much of it is fused.

The choices depend on the settings and the hardware, never on the load, so a seed fixes a run.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext

import torch

from uedlab.arguments import BudgetSettings, ComputeSettings, RolloutSettings
from uedlab.config.sections import Settings
from uedlab.envs.registry import make_domain, make_network
from uedlab.methods.registry import methods
from uedlab.models.fusing import fusing
from uedlab.models.network import Network
from uedlab.models.probing import PARTS, compilable_parts
from uedlab.models.vetting import vet
from uedlab.util.compute import choose_device, one_torch_thread
from uedlab.util.cores import launched_as, own_cores, usable_cores
from uedlab.util.errors import notice, warn
from uedlab.util.native import CPU_FEATURES
from uedlab.util.torch_rng import own_torch_stream, torch_turn

# Below this, each of torch's operations is too short to pay for sharing it out.
_LEAST_LARGE_WEIGHTS = 250_000
_MOST_USEFUL_THREADS, _MOST_USEFUL_TEAM = 8, 4
# Smaller rollouts spend their time in Python, which compiling does not shorten.
_LEAST_COMPILED_STEPS = 4096


def threads_for(settings: Settings) -> int:
    """The run's `--num_threads`, or the default for it.

    Torch's threads wait for each other in every operation, so one that has to share its core stalls
    them all. The default therefore leaves a core free, and gives a small student one thread. The
    threads of a compiled network do not wait, so it takes a few cores, unless their time is the
    budget.
    """
    cores = usable_cores()
    if asked := settings.of(ComputeSettings).num_threads:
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
    """The run's `--fuse`. `auto` compiles networks only where the native code is tuned."""
    if (asked := settings.of(ComputeSettings).fuse) != "auto":
        return asked
    is_large = settings.of(RolloutSettings).steps_per_rollout >= _LEAST_COMPILED_STEPS
    return "network" if is_large and CPU_FEATURES.get("avx2") else "core"


class Fusion:
    """What of a run's networks is native code."""

    def __init__(self, settings: Settings, networks: Iterable[Network]) -> None:
        self.mode = fuse_for(settings)
        self._parts: dict[Network, list[str]] = {}
        self.is_whole = self.mode == "network"
        for network in networks if self.mode == "network" else ():
            names = self._parts[network] = compilable_parts(network)
            if left := " and ".join(name for name in PARTS if name not in names):
                self.is_whole = False
                if settings.of(ComputeSettings).fuse == "network":
                    notice(f"The {left} of {type(network).__name__} will run in torch.")

    @contextmanager
    def __call__(self, learning: bool = True) -> Iterator[None]:
        """Only `learning` compiles networks, so that a test gives what `eval` would."""
        mode = "core" if self.mode == "network" and not learning else self.mode
        # Read again, since a callback may have changed a network.
        verdicts = {
            getattr(network, name): vet(network, name)
            for network, names in self._parts.items()
            for name in names
        }
        parts = {part for part, verdict in verdicts.items() if verdict != "unknown"}
        fixed = {part for part, verdict in verdicts.items() if verdict == "ours"}
        with fusing(mode, parts, fixed), one_torch_thread() if self.is_whole else nullcontext():
            yield


def _is_all_compiled(settings: Settings) -> bool:
    has_teacher = "make_design_env" in methods[settings["method"]].needs
    is_compiled = fuse_for(settings) == "network" and not has_teacher
    return is_compiled and len(compilable_parts(_student(settings))) == len(PARTS)


def _student(settings: Settings) -> Network:
    domain = make_domain(settings["env_name"], settings)
    with closing(domain.make_env(1)) as env, own_torch_stream(), torch_turn():
        return make_network(domain, env)


def _is_small(network: Network) -> bool:
    return sum(weight.numel() for weight in network.parameters()) < _LEAST_LARGE_WEIGHTS
