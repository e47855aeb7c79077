"""A network acting in lanes. Training, evaluation and collection all act through this."""

import math
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from uedlab.envs.vector import Levels, Observations
from uedlab.models.distributions import Categorical, Gaussian, MultiCategorical, ScaledGaussian
from uedlab.models.network import Network
from uedlab.native import backend
from uedlab.util.seeding import stream

_BATCH, _LARGE_BATCH = 64, 256
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_BY_ROWS = Categorical, MultiCategorical, Gaussian, ScaledGaussian
# From this many numbers in an observation, padding a batch costs more than batching saves.
_LARGE_OBSERVATION = 4096


class Decision(NamedTuple):
    """One step of N lanes."""

    # The observations as the network reads them.
    inputs: dict[str, Tensor]
    # (N, policy_size): logits, or for a Box the distribution's parameters.
    logits: np.ndarray
    # (N,) the critic's outputs.
    values: np.ndarray
    actions: np.ndarray


class Actor:
    """Holds each lane's latest observation and hidden state. Use it with gradients off."""

    def __init__(
        self, network: Network, observations: Observations, hidden_state: Tensor | None = None
    ) -> None:
        self.network, self.observations = network, observations
        if hidden_state is None:
            hidden_state = network.initial_state(len(next(iter(observations.values()))))
        self.hidden_state = hidden_state.to(network.device)
        self._aside: list[tuple[Observations, Tensor]] = []

    def act(self, rng: np.random.Generator | None) -> Decision:
        """Sample actions, or with no generator take the likeliest."""
        inputs, logits, values = self.forward()
        self.took(actions := self.network.choose(torch.from_numpy(logits), rng))
        return Decision(inputs, logits, values, actions)

    def took(self, actions: np.ndarray) -> None:
        """Note the actions that were chosen after `forward`."""
        if self.network.remembers_actions:
            self.hidden_state = self.network.note_actions(self.hidden_state, actions)

    def forward(self) -> tuple[dict[str, Tensor], np.ndarray, np.ndarray]:
        """Advance the hidden state. Returns a `Decision` without its actions."""
        inputs = self.network.inputs(self.observations)
        logits, values, self.hidden_state = self.network.step(inputs, self.hidden_state)
        return inputs, logits.cpu().numpy(), values.cpu().numpy()

    def restart(self, lanes: np.ndarray, observations: Observations) -> None:
        """Begin new episodes in these lanes, with their first observations."""
        for name, rows in observations.items():
            self.observations[name][lanes] = rows
        if self.hidden_state.is_cpu and self.hidden_state.dtype == torch.float32:
            # NumPy takes a third of the time.
            state = self.hidden_state.detach().numpy().copy()
            state[lanes] = 0
            self.hidden_state = torch.from_numpy(state)
        else:
            self.hidden_state = self.hidden_state.index_fill(0, self._index(lanes), 0)

    def keep(self, lanes: np.ndarray) -> None:
        """Drop all other lanes, and number these from 0."""
        self.observations, self.hidden_state = (
            self.seen(lanes),
            self.hidden_state[self._index(lanes)],
        )

    def seen(self, lanes: np.ndarray) -> Observations:
        """A copy of these lanes' latest observations."""
        return {name: rows[lanes] for name, rows in self.observations.items()}

    def set_aside(self, lanes: np.ndarray) -> None:
        """Keep these lanes' latest observations and hidden states, to be valued later."""
        self._aside.append((Actor.seen(self, lanes), self.hidden_state[self._index(lanes)]))

    def values_set_aside(self) -> np.ndarray:
        """The critic's outputs for all that was set aside, in order. One batch is the quickest."""
        seen, states = zip(*self._aside, strict=True)
        state, self._aside = torch.cat(states), []
        if not len(state):
            return np.empty(0, np.float32)
        joined = {name: np.concatenate([one[name] for one in seen]) for name in seen[0]}
        return self.network.step(self.network.inputs(joined), state)[1].cpu().numpy()

    def _index(self, lanes: np.ndarray) -> Tensor:
        return torch.as_tensor(lanes, device=self.hidden_state.device)


class FixedBatchActor(Actor):
    """Always steps batches of one size, since that size decides how sums round.

    Args:
        levels: The level of each episode that it will play. A long job gets larger batches.
    """

    def __init__(self, network: Network, observations: Observations, levels: Levels) -> None:
        super().__init__(network, observations)
        numbers = sum(math.prod(part.shape[1:]) for part in observations.values())
        self._size = _LARGE_BATCH if len(levels) >= 4 * _LARGE_BATCH else _BATCH
        if numbers >= _LARGE_OBSERVATION:
            self._size = 1
        # Episodes on one level mostly begin alike.
        flat = levels.reshape(len(levels), -1)
        self._repeats = self._size == _LARGE_BATCH and (flat[1:] == flat[:-1]).all(1).mean() > 0.7

    def forward(self) -> tuple[dict[str, Tensor], np.ndarray, np.ndarray]:
        size, count = self._size, len(self.hidden_state)
        stepped = self._repeats and backend().step_distinct(
            self.network, self.observations, self.hidden_state
        )
        if stepped:
            logits, values, self.hidden_state = stepped
            return {}, logits.numpy(), values.numpy()
        if count == size:
            return super().forward()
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
        radii, angles = np.sqrt(-2 * np.log(shares[:, ::2])), 2 * np.pi * shares[:, 1::2]
        return (radii * np.cos(angles)).astype(dtype)


def _mixed(keys: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele et al., 2014)."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)
