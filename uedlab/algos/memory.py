"""Refusing a rollout that cannot fit in memory, before it starts."""

import math
import os

import numpy as np

from uedlab.models.network import Network
from uedlab.util.errors import UserError

# A recurrent core keeps at least its gates and its tape for each float of its state.
_BYTES_PER_STATE_FLOAT = 4 * 4
_OTHER_BYTES_PER_STEP = 64


def physical_memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, ValueError):
        return math.inf


def require_room(network: Network, steps: int, minibatches: int) -> None:
    """The estimate is a lower bound, so nothing that would fit is refused."""
    parts = network.observation_space.items()
    blank = {name: np.zeros((1, *(part.shape or ())), part.dtype) for name, part in parts}
    input_bytes = sum(rows.nbytes for rows in network.prepare(blank).values())
    learning = _BYTES_PER_STATE_FLOAT * network.state_size / minibatches
    needed = steps * (input_bytes + _OTHER_BYTES_PER_STEP + learning)
    if network.device.type == "cpu" and needed > physical_memory():
        raise UserError(
            f"a rollout of {steps:,} steps needs over {needed / 1e9:,.0f} GB, and this machine has "
            f"{physical_memory() / 1e9:,.0f}. Lower --num_processes or --num_steps."
        )
