"""Small networks over flat features, for a domain that brings none."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.arguments import NetworkSettings
from uedlab.models.core import Core, orthogonal_linear
from uedlab.models.network import ActorCritic, Inputs
from uedlab.util.sections import Settings


class MLP(ActorCritic):
    """Features -> 64 ReLU -> core -> 64 ReLU -> policy and value.

    Box observations are read as they are and discrete ones one-hot. For other features,
    override `prepare` and `feature_size`.
    """

    width = trunk_width = 64

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        shape = settings.of(NetworkSettings)
        self.encoder = orthogonal_linear(self.feature_size(), self.width)
        self.rnn = Core(shape.core, self.width, shape.recurrent_hidden_size)
        self.trunk = orthogonal_linear(self.rnn.output_size, self.trunk_width)
        self.actor: nn.Module = self.distribution.head(self.trunk_width)
        self.critic: nn.Module = orthogonal_linear(self.trunk_width, 1, gain=1)

    def encode(self, inputs: Inputs) -> Tensor:
        return self.encoder(inputs["features"].float()).relu_()

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(memory).relu_()
        return self.actor(hidden), self.critic(hidden)

    def feature_size(self) -> int:
        return flat_size(self.observation_space.spaces)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return {"features": flat_features(self.observation_space.spaces, observations)}

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        return {"features": flat_tensors(self.observation_space.spaces, observations)}


def flat_size(parts: Mapping[str, spaces.Space]) -> int:
    """How many numbers `flat_features` gives for these parts."""
    return sum(map(spaces.flatdim, parts.values()))


def flat_features(parts: Mapping[str, spaces.Space], batch: Mapping[str, np.ndarray]) -> np.ndarray:
    """(N, size) inputs from (N, ...) observations by name. Choices become one-hot."""
    columns = []
    for name, space in parts.items():
        values = batch[name].reshape(len(batch[name]), -1)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
            picks = (values - np.ravel(space.start)).T
            columns += [pick[:, None] == np.arange(n) for pick, n in zip(picks, sizes, strict=True)]
        else:
            columns.append(values)
    return np.concatenate(columns, axis=1, dtype=np.float32)


def flat_tensors(parts: Mapping[str, spaces.Space], batch: Inputs) -> Tensor:
    """`flat_features` in torch."""
    columns = []
    for name, space in parts.items():
        values = batch[name].reshape(-1, int(np.prod(space.shape or ())))
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
            for index, start in enumerate(np.ravel(space.start).tolist()):
                columns.append(values[:, index, None].long() - start == torch.arange(sizes[index]))
        else:
            columns.append(values)
    return torch.cat([column.float() for column in columns], dim=1)
