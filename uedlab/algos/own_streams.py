"""Acting so that an episode does not depend on which others are played beside it."""

import math
from typing import cast

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.actor import Actor
from uedlab.models.distributions import Categorical
from uedlab.models.network import Network
from uedlab.util.seeding import stream

_BATCH = 64
# From this many numbers in an observation, padding a batch costs more than batching saves.
_LARGE_OBSERVATION = 4096


class FixedBatchActor(Actor):
    """Always steps batches of one size, since that size decides how sums round."""

    def forward(self) -> tuple[dict[str, Tensor], np.ndarray, np.ndarray]:
        numbers = sum(math.prod(part.shape[1:]) for part in self.observations.values())
        size, count = 1 if numbers >= _LARGE_OBSERVATION else _BATCH, len(self.hidden_state)
        results = []
        for first in range(0, count, size):
            rows = np.arange(first, first + size).clip(max=count - 1)
            inputs = self.network.inputs(self.seen(rows))
            results.append(self.network.step(inputs, self.hidden_state[self._index(rows)]))
        logits, values, self.hidden_state = (
            torch.cat(parts)[:count] for parts in zip(*results, strict=True)
        )
        return {}, logits.cpu().numpy(), values.cpu().numpy()


class OwnStreams:
    """One stream of random actions for each level of a list.

    Args:
        seed: Seeds all the streams. With None, actions are the likeliest ones.
        names: What the streams are for, as in `stream`.
    """

    def __init__(self, seed: int | None, *names: str | int) -> None:
        self._seed, self._names = seed, names
        self._open: dict[int, np.random.Generator] = {}

    def choose(self, network: Network, logits: Tensor, playing: np.ndarray) -> np.ndarray:
        """Draw each row's action from the stream of its level.

        Args:
            network: The student.
            logits: (N, policy_size) parameters.
            playing: (N,) places in the list. A level that is left out has ended for good.

        Returns:
            (N, ...) actions.
        """
        if self._seed is None:
            return network.choose(logits, None)
        self._open = {
            index: self._open.get(index) or stream(self._seed, *self._names, index)
            for index in playing.tolist()
        }
        rngs = list(self._open.values())
        if type(network).choose is Network.choose and type(network.distribution) is Categorical:
            # The same draws as below, in one call.
            return network.choose(logits, cast(np.random.Generator, _OneUniformEach(rngs)))
        return np.concatenate([*map(network.choose, logits.split(1), rngs)])


class _OneUniformEach:
    def __init__(self, rngs: list[np.random.Generator]) -> None:
        self._rngs = rngs

    def random(self, size: int) -> np.ndarray:
        return np.fromiter((rng.random() for rng in self._rngs), float, size)
