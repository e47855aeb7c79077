"""Small networks that read cells as bit planes."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from uedlab.envs.grid.design import NOISE_SIZE
from uedlab.envs.grid.env import VIEW
from uedlab.envs.grid.world import START, WALL, World
from uedlab.models.core import orthogonal_linear
from uedlab.models.mlp import MLP
from uedlab.models.network import Inputs
from uedlab.util.jit import jit
from uedlab.util.sections import Settings


def one_hot(values: np.ndarray, count: int) -> np.ndarray:
    return (values == np.arange(count)).astype(np.float32)


def side_of(space: spaces.Dict, name: str) -> int:
    shape = space[name].shape
    assert shape is not None
    return shape[0]


def step_count(space: spaces.Dict) -> int:
    """How many values a design env's `time_step` takes."""
    time_step = space["time_step"]
    assert isinstance(time_step, spaces.Box)
    return int(time_step.high[0]) + 1


class GridStudent(MLP):
    """Reads the view as bit planes, then the heading and any flags.

    Attributes:
        world: The cells.
        planes: The cell codes of each plane. All other cells, and hidden ones, read as floor.
        flags: The names of observations that are one bit each.
    """

    world: ClassVar[World]
    planes: ClassVar[Sequence[Sequence[int]]]
    flags: ClassVar[Sequence[str]] = ()
    observations_repeat = True

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        # By a cell's first two channels.
        self._plane_of = np.full((256, 256), -1, np.int8)
        for plane, codes in enumerate(self.planes):
            kinds, colours, _ = self.world.channels[list(codes)].T
            self._plane_of[kinds, colours] = plane

    def feature_size(self) -> int:
        return len(self.planes) * VIEW**2 + 4 + len(self.flags)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        images = observations["image"]
        directions = observations["direction"]
        if images.shape[1:] != (VIEW, VIEW, 3) or directions.shape != (len(images), 1):
            raise ValueError("expected a batch of maze observations")
        features = np.zeros((len(images), self.feature_size()), np.uint8)
        cells = VIEW**2
        images, directions = (np.asarray(array, np.uint8) for array in (images, directions))
        _planes(images, directions, self._plane_of, len(self.planes) * cells, features)
        for column, name in enumerate(self.flags, -len(self.flags)):
            features[:, column] = observations[name][:, 0]
        return {"features": features}

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        cells = observations["image"].flatten(1, 2).long()
        looks = 256 * cells[..., 0] + cells[..., 1]
        columns = []
        for codes in self.planes:
            channels = self.world.channels[list(codes)].tolist()
            own = torch.tensor([256 * kind + colour for kind, colour, _ in channels])
            columns.append((looks[..., None] == own).any(dim=2))
        columns.append(observations["direction"].long() % 4 == torch.arange(4))
        columns += [observations[name] for name in self.flags]
        return {"features": torch.cat([column.float() for column in columns], dim=1)}


class SkipGridStudent(GridStudent):
    """The heads also read the view directly, which leaves the core free to remember."""

    trunk_width = 96

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        self.skip = orthogonal_linear(self.feature_size(), self.trunk_width, gain=0.5)
        self.rnn.spread_time_scales()

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        hidden = self.trunk(memory).add_(self.skip(inputs["features"].float())).relu_()
        return self.actor(hidden), self.critic(hidden)


class GridTeacher(MLP):
    """Reads the interior as planes of walls, each piece and the start, with the step and noise."""

    world: ClassVar[World]

    def feature_size(self) -> int:
        cells = (side_of(self.observation_space, "image") - 2) ** 2
        planes = len(self.world.pieces) + 2
        return planes * cells + step_count(self.observation_space) + NOISE_SIZE

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        kinds = observations["image"][:, 1:-1, 1:-1, :1]
        codes = [WALL, *self.world.pieces, START]
        planes = (kinds == self.world.channels[codes, 0]).reshape(len(kinds), -1)
        step = one_hot(observations["time_step"], step_count(self.observation_space))
        return {"features": np.concatenate([planes, step, observations["random_z"]], axis=1)}


@jit
def _planes(
    images: np.ndarray,
    directions: np.ndarray,
    plane_of: np.ndarray,
    first_heading: int,
    features: np.ndarray,
) -> None:
    for row in range(len(images)):
        for i in range(VIEW):
            for j in range(VIEW):
                plane = plane_of[images[row, i, j, 0], images[row, i, j, 1]]
                features[row, max(plane, 0) * VIEW**2 + i * VIEW + j] = plane >= 0
        features[row, first_heading + directions[row, 0] % 4] = 1
