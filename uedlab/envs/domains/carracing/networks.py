"""CarRacing networks: the papers' driver and teacher, and a much smaller driver."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from uedlab.arguments import NetworkSettings
from uedlab.envs.domains.carracing.design import NOISE_SIZE, NUM_CELL_ACTIONS
from uedlab.envs.domains.carracing.manifest import CarSettings
from uedlab.envs.domains.carracing.raster import DASHBOARD_TOP
from uedlab.models.core import Core, orthogonal_linear, xavier_conv
from uedlab.models.distributions import Beta, BetaAndChoices
from uedlab.models.network import ActorCritic, Inputs
from uedlab.util.jit import jit
from uedlab.util.sections import Settings

_FILTERS = (8, 16, 32, 64, 128, 256)
_STRIDES = (2, 2, 2, 2, 1, 1)
_KERNELS = {96: (4, 3, 3, 3, 3, 3), 84: (2, 2, 2, 2, 3, 3)}
_POOL = 4
_FIRST_GAUGE_COLUMN = 13
_RULED_OUT = -1e9


def _shape(space: spaces.Dict, name: str) -> tuple[int, ...]:
    return space[name].shape or ()


class _Driver(ActorCritic):
    def _add_core_and_heads(self, features: int, width: int, settings: Settings) -> None:
        assert isinstance(self.action_space, spaces.Box)
        self.distribution = Beta(self.action_space)
        shape = settings.of(NetworkSettings)
        self.rnn = Core(shape.core, features, shape.recurrent_hidden_size)
        self.actor, self.critic = (
            nn.Sequential(orthogonal_linear(self.rnn.output_size, width), nn.ReLU(), head)
            for head in (self.distribution.head(width), orthogonal_linear(width, 1, gain=1))
        )

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return self.actor(memory), self.critic(memory)


class ConvDriver(_Driver):
    """The papers' student: six convolutions on the stacked frames."""

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        channels, side, _ = _shape(observation_space, "image")
        self.convolutions = nn.Sequential()
        for filters, size, stride in zip(_FILTERS, _KERNELS[side], _STRIDES, strict=True):
            layer = xavier_conv(channels, filters, size, stride, gain=2**0.5, bias=0.1)
            self.convolutions.extend([layer, nn.ReLU(inplace=True)])
            channels = filters
        self._add_core_and_heads(channels, 100, settings)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return {"image": _channels_last(observations["image"])}

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        return {"image": observations["image"].permute(0, 2, 3, 1)}

    def encode(self, inputs: Inputs) -> Tensor:
        images = inputs["image"].permute(0, 3, 1, 2)
        return self.convolutions(images.float().div_(128).sub_(1)).flatten(1)


@jit
def _channels_last(images: np.ndarray) -> np.ndarray:
    """Convolutions are quickest in this layout, and torch takes longer to make it than they do."""
    count, channels, height, width = images.shape
    result = np.empty((count, height, width, channels), images.dtype)
    for index in range(count):
        for y in range(height):
            for channel in range(channels):
                for x in range(width):
                    result[index, y, x, channel] = images[index, channel, y, x]
    return result


class PooledDriver(_Driver):
    """Reads each frame as the share of road in blocks of 4 x 4 pixels, and the gauges' heights."""

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        self._channels = 1 if settings.of(CarSettings).grayscale else 3
        blank = np.zeros((1, *_shape(observation_space, "image")), np.uint8)
        self.encoder = orthogonal_linear(
            self.prepare({"image": blank})["features"].size, 128, gain=1
        )
        self._add_core_and_heads(128, 64, settings)
        with torch.no_grad():  # begin near uniform steering, with more gas than brake
            weight, bias = self.actor[-1].parameters()
            weight.mul_(0.01)
            bias.copy_(torch.tensor([1.0, 0, -3, 1, 0, 12]))

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        count, _, height, width = observations["image"].shape
        frames = observations["image"].reshape(count, -1, self._channels, height, width)
        road = frames[:, :, self._channels // 2, :DASHBOARD_TOP] < 128  # green, or grey
        rows = sum(road[:, :, k::_POOL].view(np.uint8) for k in range(_POOL))
        blocks = np.sum([np.asarray(rows)[..., k::_POOL] for k in range(_POOL)], axis=0) / _POOL**2
        gauges = frames[..., DASHBOARD_TOP:, _FIRST_GAUGE_COLUMN:].any(axis=2).sum(axis=2) / _POOL
        parts = [part.reshape(count, -1) for part in (blocks - 0.25, gauges)]
        return {"features": np.concatenate(parts, axis=1, dtype=np.float32)}

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        frames = observations["image"].float().unflatten(1, (-1, self._channels))
        road = (frames[:, :, self._channels // 2, :DASHBOARD_TOP] < 128).float()
        blocks = nn.functional.avg_pool2d(road, _POOL)
        lit = frames[..., DASHBOARD_TOP:, _FIRST_GAUGE_COLUMN:].amax(dim=2) > 0
        parts = blocks - 0.25, lit.float().sum(dim=2) / _POOL
        return {"features": torch.cat([part.flatten(1) for part in parts], dim=1)}

    def encode(self, inputs: Inputs) -> Tensor:
        return self.encoder(inputs["features"]).relu_()


def _two_layers(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        orthogonal_linear(inputs, 256, 1), nn.ReLU(), orthogonal_linear(256, outputs, 1)
    )


class TrackTeacher(ActorCritic):
    """The papers' teacher, categorical or continuous."""

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        options = settings.of(CarSettings)
        shape = settings.of(NetworkSettings)
        self._categorical = options.use_categorical_adv
        self._bins = options.num_goal_bins
        self.convolutions = nn.Sequential(xavier_conv(1, 8, 2), xavier_conv(8, 16, 2), nn.ReLU())
        embedded = ["time_step", *(["goal_bin"] if options.sparse_rewards else [])]
        self.embeddings = nn.ModuleDict(
            {name: nn.Linear(_shape(observation_space, name)[0], 8) for name in embedded}
        )
        self.rnn = Core(
            shape.core, 1024 + 8 * len(embedded) + NOISE_SIZE, shape.recurrent_hidden_size
        )
        width = self.rnn.output_size
        self.critic = orthogonal_linear(width, 1, gain=1)
        self.goal_head = _two_layers(width, self._bins) if options.sparse_rewards else None
        if self._categorical:
            self.actor = _two_layers(width, NUM_CELL_ACTIONS)
        else:
            self.distribution = BetaAndChoices(2, [2, self._bins])
            self.actor = orthogonal_linear(width, 4 + 2)  # x and y, then whether to skip

    def encode(self, inputs: Inputs) -> Tensor:
        embedded = (layer(inputs[name]) for name, layer in self.embeddings.items())
        return torch.cat(
            [self.convolutions(inputs["image"]).flatten(1), *embedded, inputs["random_z"]], 1
        )

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        allowed = inputs["allowed"]
        at_goal = inputs["at_goal"]
        policy = self.actor(memory)
        lanes = memory.shape[0]  # a trace would keep `len` as a constant
        goals = self.goal_head(memory) if self.goal_head else memory.new_zeros(lanes, self._bins)
        if self._categorical:
            goals, policy = (
                functional.pad(x, (0, allowed.shape[1] - x.shape[1])) for x in (goals, policy)
            )
            policy = torch.where(at_goal, goals, policy).masked_fill(~allowed, _RULED_OUT)
        else:
            skips = _only_if(allowed[:, :1] & ~at_goal, policy[:, 4:])
            policy = torch.cat([policy[:, :4], skips, _only_if(at_goal, goals)], dim=1)
        return policy, self.critic(memory)


def _only_if(open_rows: Tensor, logits: Tensor) -> Tensor:
    """In the other rows, the first choice is certain."""
    later_choices = torch.arange(logits.shape[1], device=logits.device) > 0
    return logits.masked_fill(~open_rows & later_choices, _RULED_OUT)
