"""A small network over flat features: the default for a domain that brings none."""

import math
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.arguments import NetworkSettings
from uedlab.models.core import Core
from uedlab.models.network import ActorCritic, Inputs, orthogonal_linear
from uedlab.util.errors import UserError
from uedlab.util.settings import Settings

_WIDTH = 64


class MLP(ActorCritic):
    """Features -> 64 ReLU -> core -> 64 ReLU -> policy and value.

    Box observations are read as they are and Discrete ones one-hot. For other features,
    override `prepare` and `feature_size`.
    """

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        shape = settings.of(NetworkSettings)
        self.encoder = orthogonal_linear(self.feature_size(), _WIDTH)
        self.rnn = Core(shape.core, _WIDTH, shape.recurrent_hidden_size)
        self.trunk = orthogonal_linear(self.rnn.output_size, _WIDTH)
        self.actor: nn.Module = orthogonal_linear(_WIDTH, self.policy_size, gain=0.01)
        self.critic: nn.Module = orthogonal_linear(_WIDTH, 1, gain=1)

    def encode(self, inputs: Inputs) -> Tensor:
        return self.encoder(inputs["features"].float()).relu_()

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(memory).relu_()
        return self.actor(hidden), self.critic(hidden)

    def feature_size(self) -> int:
        return sum(map(_flat_size, self.observation_space.values()))

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        parts = []
        for name, space in self.observation_space.items():
            part = observations[name].reshape(len(observations[name]), -1)
            if isinstance(space, spaces.Discrete):
                part = part == space.start + np.arange(space.n)
            parts.append(part.astype(np.float32))
        return {"features": np.concatenate(parts, axis=1)}


def _flat_size(space: spaces.Space) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return math.prod(space.shape)
    raise UserError(f"the mlp network cannot read the observation space {space}.")
