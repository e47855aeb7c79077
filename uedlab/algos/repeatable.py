"""Acting so that a test episode turns out the same in any lane, and with any number of lanes."""

import math
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.actor import Actor, NetworkInputs
from uedlab.envs.vector import Levels, Observations
from uedlab.models.distributions import Categorical, Gaussian, MultiCategorical, ScaledGaussian
from uedlab.models.network import Network
from uedlab.native import backend
from uedlab.util.seeding import stream

_BATCH = 64
_LARGE_BATCH = 256
# From this many numbers in an observation, padding a batch costs more than batching saves.
_LARGE_OBSERVATION = 4096
# Equal rows are looked for if more than this share of episodes have the level of the one before.
_SHARE_OF_REPEATS = 0.7
# SplitMix64's increment.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# These distributions ask a generator only for what `_RowNoise` has.
_BY_ROWS = Categorical, MultiCategorical, Gaussian, ScaledGaussian


class FixedBatchActor(Actor):
    """Always steps batches of one size, since that size decides how sums round.

    Args:
        levels: The level of each episode that it will play. A long job gets larger batches.
    """

    def __init__(self, network: Network, observations: Observations, levels: Levels) -> None:
        super().__init__(network, observations)
        numbers = sum(math.prod(part.shape[1:]) for part in observations.values())
        if numbers >= _LARGE_OBSERVATION:
            self._size = 1
        else:
            self._size = _LARGE_BATCH if len(levels) >= 4 * _LARGE_BATCH else _BATCH
        # Episodes on one level mostly begin alike.
        self._has_equal_rows = self._size == _LARGE_BATCH and _mostly_repeat(levels)

    def forward(self) -> tuple[NetworkInputs, np.ndarray, np.ndarray]:
        if self._has_equal_rows:
            stepped = backend().step_distinct(self.network, self.observations, self.hidden_state)
            if stepped:
                logits, values, self.hidden_state = stepped
                return {}, logits.numpy(), values.numpy()

        count = len(self.hidden_state)
        if count == self._size:
            return super().forward()
        batches = []
        for first in range(0, count, self._size):
            # The last lane fills up the last batch.
            rows = np.arange(first, first + self._size).clip(max=count - 1)
            inputs = self.network.inputs(self.seen(rows))
            batches.append(self.network.step(inputs, self._states_of(rows)))
        outputs = [torch.cat(parts)[:count] for parts in zip(*batches, strict=True)]
        logits, values, self.hidden_state = outputs
        return {}, logits.cpu().numpy(), values.cpu().numpy()


def _mostly_repeat(levels: Levels) -> bool:
    flat = levels.reshape(len(levels), -1)
    return bool((flat[1:] == flat[:-1]).all(axis=1).mean() > _SHARE_OF_REPEATS)


class OwnStreams:
    """Random actions that depend on a level's place in a list and on the step, and on no lane.

    Args:
        seed: Seeds them all. With None, actions are the likeliest ones.
        names: What they are for, as in `stream`.
    """

    def __init__(self, seed: int | None, *names: str | int) -> None:
        self._key = None if seed is None else stream(seed, *names).integers(2**64, dtype=np.uint64)

    def choose(
        self, network: Network, logits: Tensor, playing: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Draw each row's action.

        Args:
            network: The student.
            logits: (N, policy_size) parameters.
            playing: (N,) places in the list.
            steps: (N,) how many steps each of those levels has had.

        Returns:
            (N, ...) actions.
        """
        if self._key is None:
            return network.choose(logits, None)
        if type(network).choose is Network.choose and type(network.distribution) in _BY_ROWS:
            noise = _RowNoise(self._keys(playing, steps))
            return network.choose(logits, cast(np.random.Generator, noise))
        rngs = self.generators(playing, steps)
        return np.concatenate([*map(network.choose, logits.split(1), rngs)])

    def generators(self, playing: np.ndarray, steps: np.ndarray) -> list[np.random.Generator]:
        """A generator for each row, given what `choose` is."""
        return [np.random.default_rng(key) for key in self._keys(playing, steps).tolist()]

    def _keys(self, playing: np.ndarray, steps: np.ndarray) -> np.ndarray:
        key = self._key or np.uint64(0)
        return _mixed((playing << 32 | steps).view(np.uint64) * _GOLDEN + key)


class _RowNoise:
    """What those distributions ask of a generator, with each row's draws from its own key."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys

    def random(self, size: int) -> np.ndarray:
        self._keys = self._keys + _GOLDEN
        return ((_mixed(self._keys) >> np.uint64(12)) + 0.5) / 2**52

    def standard_normal(self, shape: tuple[int, int], dtype: Any) -> np.ndarray:
        """By Box and Muller's transform."""
        offsets = np.arange(1, 2 * shape[1] + 1, dtype=np.uint64) * _GOLDEN
        shares = ((_mixed(self._keys[:, None] + offsets) >> np.uint64(12)) + 0.5) / 2**52
        radii = np.sqrt(-2 * np.log(shares[:, ::2]))
        angles = 2 * np.pi * shares[:, 1::2]
        return (radii * np.cos(angles)).astype(dtype)


def _mixed(keys: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele et al., 2014)."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)
