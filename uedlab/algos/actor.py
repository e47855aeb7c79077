"""A network acting in lanes. Training, evaluation and collection all act through this."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from uedlab.envs.vector import Observations
from uedlab.models.network import Network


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

    def values_of(self, lanes: np.ndarray) -> np.ndarray:
        """The critic's outputs for these lanes' latest observations. The hidden state stays."""
        inputs = self.network.inputs(Actor.seen(self, lanes))
        return self.network.step(inputs, self.hidden_state[self._index(lanes)])[1].cpu().numpy()

    def _index(self, lanes: np.ndarray) -> Tensor:
        return torch.as_tensor(lanes, device=self.hidden_state.device)
