"""Acting so that an episode does not depend on which others are played beside it."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor

from uedlab.envs.vector import Observations
from uedlab.models.distributions import Categorical
from uedlab.models.network import Network
from uedlab.util.seeding import stream

_BATCH = 64
# From this many numbers in an observation, padding a batch costs more than batching saves.
_LARGE_OBSERVATION = 4096


def step_in_fixed_batches(
    network: Network, observations: Observations, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """`network.step`, always on batches of one size, since that size decides how sums round.

    Args:
        network: The student.
        observations: (N, ...) by name.
        memory: (N, state_size).

    Returns:
        Policy parameters (N, policy_size) and the new memory (N, state_size).
    """
    is_large = sum(math.prod(p.shape[1:]) for p in observations.values()) >= _LARGE_OBSERVATION
    size, count = 1 if is_large else _BATCH, len(memory)
    policies, memories = [], []
    for first in range(0, count, size):
        rows = np.arange(first, first + size).clip(max=count - 1)
        inputs = network.inputs({name: part[rows] for name, part in observations.items()})
        policy, _, state = network.step(inputs, memory[torch.as_tensor(rows)])
        policies.append(policy)
        memories.append(state)
    return torch.cat(policies)[:count], torch.cat(memories)[:count]


class OwnStreams:
    """One stream of random actions for each level of a list.

    Args:
        seed: Seeds all the streams. With None, actions are the likeliest ones.
        names: What the streams are for, as in `stream`.
    """

    def __init__(self, seed: int | None, *names: str | int) -> None:
        self._seed, self._names = seed, names
        self._open: dict[int, np.random.Generator] = {}

    def choose(self, network: Network, policy: Tensor, playing: np.ndarray) -> np.ndarray:
        """Draw each row's action from the stream of its level.

        Args:
            network: The student.
            policy: (N, policy_size) parameters.
            playing: (N,) places in the list. A level that is left out has ended for good.

        Returns:
            (N, ...) actions.
        """
        if self._seed is None:
            return network.choose(policy, None)
        self._open = {
            index: self._open.get(index) or stream(self._seed, *self._names, index)
            for index in playing.tolist()
        }
        rngs = list(self._open.values())
        if type(network).choose is Network.choose and type(network.distribution) is Categorical:
            # The same draws as below, in one call.
            return network.choose(policy, cast(np.random.Generator, _OneUniformEach(rngs)))
        return np.concatenate([*map(network.choose, policy.split(1), rngs)])


class _OneUniformEach:
    def __init__(self, rngs: list[np.random.Generator]) -> None:
        self._rngs = rngs

    def random(self, size: int) -> np.ndarray:
        return np.fromiter((rng.random() for rng in self._rngs), float, size)
