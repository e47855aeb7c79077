"""A network acting in lanes. Training, evaluation and collection all act through this."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uedlab.envs.vector import Observations
from uedlab.models.network import Network
from uedlab.native import ArrayStep, backend

# By name, (N, ...) observations as the network reads them: tensors, or a `NativeActor`'s arrays.
NetworkInputs = Mapping[str, Any]


class Decision(NamedTuple):
    """One step of N lanes.

    Attributes:
        inputs: What the network read.
        logits: (N, policy_size) logits, or for a Box the distribution's parameters.
        values: (N,) the critic's outputs.
        actions: (N, ...) the actions.
    """

    inputs: NetworkInputs
    logits: np.ndarray
    values: np.ndarray
    actions: np.ndarray


class Actor:
    """Holds each lane's latest observation and hidden state. Use it with gradients off.

    Args:
        network: The policy and the critic.
        observations: By name, (N, ...) the lanes' latest observations.
        hidden_state: (N, state_size) their hidden states. By default, those of an episode's start.
    """

    def __init__(
        self, network: Network, observations: Observations, hidden_state: Tensor | None = None
    ) -> None:
        self.network = network
        self.observations = observations
        if hidden_state is None:
            num_lanes = len(next(iter(observations.values())))
            hidden_state = network.initial_state(num_lanes)
        self.hidden_state = hidden_state.to(network.device)
        self._to_value: list[tuple[Observations, Tensor]] = []

    def act(self, rng: np.random.Generator | None) -> Decision:
        """Sample actions, or with no generator take the likeliest."""
        inputs, logits, values = self.forward()
        actions = self._choose(logits, rng)
        self.took(actions)
        return Decision(inputs, logits, values, actions)

    def forward(self) -> tuple[NetworkInputs, np.ndarray, np.ndarray]:
        """Advance the hidden state. Returns a `Decision` without its actions."""
        inputs = self.network.inputs(self.observations)
        logits, values, self.hidden_state = self.network.step(inputs, self.hidden_state)
        return inputs, logits.cpu().numpy(), values.cpu().numpy()

    def took(self, actions: np.ndarray) -> None:
        """Note the actions that were chosen after `forward`."""
        if self.network.remembers_actions:
            self.hidden_state = self.network.note_actions(self.hidden_state, actions)

    def restart(self, lanes: np.ndarray, observations: Observations) -> None:
        """Begin new episodes in these lanes, with their first observations."""
        for name, rows in observations.items():
            self.observations[name][lanes] = rows
        self._forget(lanes)

    def keep(self, lanes: np.ndarray) -> None:
        """Drop all other lanes, and number these from 0."""
        self.observations = self.seen(lanes)
        self.hidden_state = self._states_of(lanes)

    def seen(self, lanes: np.ndarray) -> Observations:
        """A copy of these lanes' latest observations."""
        return _rows_of(self.observations, lanes)

    def value_later(self, lanes: np.ndarray) -> None:
        """Keep these lanes' latest observations and hidden states for `later_values`.

        One batch at the rollout's end is far quicker than a few rows at many steps.
        """
        self._to_value.append((_rows_of(self.observations, lanes), self._states_of(lanes)))

    def later_values(self) -> np.ndarray:
        """The critic's outputs for all that `value_later` has kept, in order."""
        batches, states = zip(*self._to_value, strict=True)
        self._to_value = []
        state = torch.cat(states)
        if not len(state):  # they were all another rank's
            return np.empty(0, np.float32)
        observations = {
            name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]
        }
        _, values, _ = self.network.step(self.network.inputs(observations), state)
        return values.cpu().numpy()

    def _choose(self, logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        return self.network.choose(torch.from_numpy(logits), rng)

    def _forget(self, lanes: np.ndarray) -> None:
        """Zero these lanes' hidden states, in a copy, since a rollout may hold the old tensor."""
        if self.hidden_state.is_cpu and self.hidden_state.dtype == torch.float32:
            # NumPy takes a third of the time.
            state = self.hidden_state.detach().numpy().copy()
            state[lanes] = 0
            self.hidden_state = torch.from_numpy(state)
        else:
            index = torch.as_tensor(lanes, device=self.hidden_state.device)
            self.hidden_state = self.hidden_state.index_fill(0, index, 0)

    def _states_of(self, lanes: np.ndarray) -> Tensor:
        return self.hidden_state[torch.as_tensor(lanes, device=self.hidden_state.device)]


class NativeActor(Actor):
    """An `Actor` with the same results, for a network whose step is one native call.

    With a small network, making and reading tensors would take longer than the arithmetic. So it
    keeps to NumPy's arrays. It lasts only as long as the `frozen_weights` in which it was made.

    Args:
        step: The network's step on arrays. The other arguments are `Actor`'s.
    """

    def __init__(
        self,
        step: ArrayStep,
        network: Network,
        observations: Observations,
        hidden_state: Tensor | None = None,
    ) -> None:
        super().__init__(network, observations, hidden_state)
        self._step = step
        self._normalizer = network.normalizer  # a module is slow to find its layers

    @property
    def hidden_state(self) -> Tensor:
        """(N, state_size) a copy of the hidden states."""
        return torch.from_numpy(self._state.copy())

    @hidden_state.setter
    def hidden_state(self, state: Tensor) -> None:
        self._state = state.numpy().copy()

    def forward(self) -> tuple[NetworkInputs, np.ndarray, np.ndarray]:
        observations = self.observations
        if self._normalizer:
            observations = self._normalizer.forward(observations)
        inputs = self.network.prepare(observations)
        logits, values, self._state = self._step(inputs, self._state)
        return inputs, logits, values

    def _choose(self, logits: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        distribution = self.network.distribution
        return distribution.mode(logits) if rng is None else distribution.sample(logits, rng)

    def _forget(self, lanes: np.ndarray) -> None:
        if self._state.size:
            self._state[lanes] = 0

    def _states_of(self, lanes: np.ndarray) -> Tensor:
        return torch.from_numpy(self._state.take(lanes, axis=0))


def quickest_actor(
    network: Network, observations: Observations, hidden_state: Tensor | None = None
) -> Actor:
    """Make a `NativeActor` if the network and the backend allow one, and else an `Actor`."""
    # A `NativeActor` would pass over a network's own versions of these.
    is_usual = all(
        getattr(getattr(network, name), "__func__", None) is getattr(Network, name)
        for name in ("normalized", "inputs", "choose")
    )
    step = backend().array_step(network) if is_usual else None
    if step is None:
        return Actor(network, observations, hidden_state)
    return NativeActor(step, network, observations, hidden_state)


def _rows_of(observations: Observations, lanes: np.ndarray) -> Observations:
    return {name: rows[lanes] for name, rows in observations.items()}
