"""How much memory this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from uedlab.util.errors import UserError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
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


def require_memory(needed: float, what: str, advice: str) -> None:
    """Refuse work that cannot fit.

    Args:
        needed: A lower estimate of its bytes.
        what: The work, as the subject of a sentence.
        advice: A sentence on how to make it smaller.

    Raises:
        UserError: If that is more than the machine or its container has.
    """
    room, where = min((physical_memory(), "machine"), (container_memory(), "container or job"))
    if needed > room:
        raise UserError(
            f"{what} needs over {needed / 1e9:,.1f} GB, and this {where} has {room / 1e9:,.1f}. "
            f"{advice}"
        )
