"""Walker students for hard terrain."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from uedlab.models.network import Inputs
from uedlab.models.towers import Towers
from uedlab.util.sections import Settings

# Roughly each observation's middle and spread while walking: hull, two legs, lidar.
_LEG_MIDDLE = [0.15, 0, 0.15, 0, 0.5]
_LEG_SPREAD = [0.6, 0.7, 0.6, 0.7, 0.5]
_FLAT_LIDAR = np.minimum(0.36 / np.cos(0.15 * np.arange(10)), 0.9)
_MIDDLE = np.array([0, 0, 0.25, 0, *_LEG_MIDDLE * 2, *_FLAT_LIDAR], np.float32)
_SPREAD = np.array([0.3, 0.05, 0.2, 0.1, *_LEG_SPREAD * 2, *[0.15] * 10], np.float32)


class WideTowers(Towers):
    """Two ELU layers of 128 for the policy and for the value, on observations of even size."""

    width = 128
    activation = nn.ELU

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        with torch.no_grad():  # an unbounded activation would start with saturated motors
            *_, head = self.actor.children()
            for weight in head.parameters():
                weight.mul_(0.01)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return super().prepare({"state": (observations["state"] - _MIDDLE) / _SPREAD})

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        scaled = (observations["state"] - torch.tensor(_MIDDLE)) / torch.tensor(_SPREAD)
        return super().prepare_tensors({"state": scaled})


class DeepTowers(WideTowers):
    """The same with three layers."""

    depth = 3
