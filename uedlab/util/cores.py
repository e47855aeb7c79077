"""How many cores this process may use, and whether it is one of several."""

import os
from typing import NamedTuple


class Launch(NamedTuple):
    rank: int = 0
    size: int = 1
    # The same, among the processes on this machine.
    local_rank: int = 0
    local_size: int = 1


def launched_as() -> Launch:
    """What `torchrun` says. Alone, a process is rank 0 of 1."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    if not all(name in os.environ for name in (*names, "MASTER_ADDR")):
        return Launch()
    return Launch(*(int(os.environ[name]) for name in names))


def own_cores() -> int:
    """This process's share of the usable cores."""
    return max(usable_cores() // launched_as().local_size, 1)


def usable_cores() -> int:
    """The cores that affinity and a container's CPU limit leave to this process."""
    from joblib import cpu_count  # too slow an import for `--help`

    return cpu_count()
