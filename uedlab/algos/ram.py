"""Refusing a rollout that cannot fit in memory, before it starts."""

import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from uedlab.models.network import Network
from uedlab.util.errors import UserError

# A recurrent core keeps at least its gates and its tape for each float of its state.
_BYTES_PER_STATE_FLOAT = 4 * 4
_OTHER_BYTES_PER_STEP = 64
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller. Version 2 of cgroups names none.
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def physical_memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        return math.inf


def container_memory() -> float:
    """The tightest limit on this process's control group and those above it, as Docker,
    Kubernetes and Slurm set."""
    limit = math.inf
    for line in _OWN_CGROUPS.read_bytes().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, path = os.fsdecode(line).split(":", 2)
        if controller in _LIMIT_FILES:
            own = PurePosixPath(path.lstrip("/"))
            for group in (own, *own.parents):
                file = _CGROUP_ROOT / controller / group / _LIMIT_FILES[controller]
                with suppress(OSError, ValueError):  # not mounted here, or "max"
                    limit = min(limit, int(file.read_bytes()))
    return limit


def require_room(network: Network, steps: int, minibatches: int) -> None:
    """The estimate is a lower bound, so nothing that would fit is refused."""
    parts = network.observation_space.items()
    blank = {name: np.zeros((1, *(part.shape or ())), part.dtype) for name, part in parts}
    input_bytes = sum(rows.nbytes for rows in network.prepare(blank).values())
    learning = _BYTES_PER_STATE_FLOAT * network.state_size / minibatches
    needed = steps * (input_bytes + _OTHER_BYTES_PER_STEP + learning)
    room, where = min((physical_memory(), "machine"), (container_memory(), "container or job"))
    if network.device.type == "cpu" and needed > room:
        raise UserError(
            f"a rollout of {steps:,} steps needs over {needed / 1e9:,.1f} GB, and this {where} has "
            f"{room / 1e9:,.1f}. Lower --num_envs or --num_steps."
        )
