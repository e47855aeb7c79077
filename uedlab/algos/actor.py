"""A network acting in lanes. Training, evaluation and collection all act through this."""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from uedlab.envs.random_play import random_actions
from uedlab.envs.vector import Observations
from uedlab.models.distributions import Categorical
from uedlab.models.network import Inputs, Network
from uedlab.util.seeding import stream

_BATCH = 64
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
        return Decision(inputs, logits, values, self.network.choose(torch.from_numpy(logits), rng))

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


class RandomPlay(Network):
    """Uniformly random actions, in a network's place."""

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return {}

    def step(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return state, state.sum(dim=1), state

    def choose(self, policy: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        assert rng is not None
        return random_actions(self.action_space, len(policy), rng)
