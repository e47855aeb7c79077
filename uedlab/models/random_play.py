"""Uniformly random actions, in a network's place."""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from uedlab.models.network import Inputs, Network


def random_actions(space: spaces.Space, count: int, rng: np.random.Generator) -> np.ndarray:
    space = copy.copy(space)
    space._np_random = rng
    return np.array([space.sample() for _ in range(count)])


class RandomPlay(Network):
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
