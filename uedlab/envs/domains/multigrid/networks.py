"""Maze students: the papers', and a much smaller one."""

from collections import OrderedDict
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from uedlab.arguments import NetworkSettings
from uedlab.envs.domains.multigrid.cells import LAVA, MAZE
from uedlab.envs.domains.multigrid.manifest import MazeSettings
from uedlab.envs.grid.env import VIEW
from uedlab.envs.grid.networks import GridStudent, SkipGridStudent, one_hot, side_of
from uedlab.envs.grid.world import GOAL, WALL
from uedlab.models.core import Core, orthogonal_linear, xavier_conv
from uedlab.models.network import ActorCritic, Inputs
from uedlab.native import derived, has_hooks
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

IMAGE_SCALE = 10
_HEAD_WIDTH = 32


def scaled(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).float() / IMAGE_SCALE


class PaperNetwork(ActorCritic):
    """The core and heads of the papers, under the parameter names of dcd's checkpoints."""

    def _add_core_and_heads(
        self, core: str | None, features: int, settings: Settings, critic_extra: int = 0
    ) -> None:
        self.rnn = Core(core, features, settings.of(NetworkSettings).recurrent_hidden_size)
        width = self.rnn.output_size
        logits = orthogonal_linear(_HEAD_WIDTH, self.policy_size, gain=0.01)
        self.actor = nn.Sequential(self._hidden(width), nn.Sequential(OrderedDict(linear=logits)))
        self.critic = nn.Sequential(
            self._hidden(width + critic_extra), orthogonal_linear(_HEAD_WIDTH, 1, gain=1)
        )

    @staticmethod
    def _hidden(inputs: int) -> nn.Module:
        return nn.Sequential(orthogonal_linear(inputs, _HEAD_WIDTH), nn.Tanh())

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        joined = derived(self._joined_heads)
        if not joined:
            return self.actor(memory), self.critic(memory)
        first, first_bias, second, second_bias = joined
        hidden = functional.linear(memory, first, first_bias).tanh_()
        outputs = functional.linear(hidden, second, second_bias)
        return outputs[..., :-1], outputs[..., -1:]

    def _joined_heads(self) -> tuple[Tensor, ...]:
        """Actor and critic as one pair of layers, which halves the passes over the memory.

        Empty if they have been changed.
        """
        layers = (type(module) for head in (self.actor, self.critic) for module in head.modules())
        kinds = [kind for kind in layers if kind is not nn.Sequential]
        if has_hooks(self) or kinds != [nn.Linear, nn.Tanh, nn.Linear] * 2:
            return ()
        pairs = list(zip(self.actor.parameters(), self.critic.parameters(), strict=True))
        return (
            torch.cat(pairs[0]),
            torch.cat(pairs[1]),
            torch.block_diag(*pairs[2]),
            torch.cat(pairs[3]),
        )


class ConvStudent(PaperNetwork):
    """The papers' student: 16 filters on the view, and a heading embedding."""

    observations_repeat = True
    _spread: Tensor

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        options = settings.of(MazeSettings)
        self._global_policy = options.use_global_policy
        self._global_critic = options.use_global_critic and not options.use_global_policy
        local_size = 16 * (VIEW - 2) ** 2
        global_size = 0
        if options.fully_observed:
            self._grid_side = side_of(observation_space, "full_obs")
            self.global_image_conv = nn.Sequential(
                xavier_conv(3, 8, 2, 2), nn.ReLU(), xavier_conv(8, 16)
            )
            global_size = 16 * (self._grid_side // 2 - 2) ** 2
        if self._global_policy:
            self.image_conv = self.global_image_conv
        else:
            self.image_conv = nn.Sequential(xavier_conv(3, 16))
            self.register_buffer("_spread", _spread_matrix(), persistent=False)
        self.scalar_embed = nn.Linear(4, 5)
        self._add_core_and_heads(
            settings.of(NetworkSettings).core,
            (global_size if self._global_policy else local_size) + 5,
            settings,
            critic_extra=global_size if self._global_critic else 0,
        )

    def can_play(self, observation_space: spaces.Dict, action_space: spaces.Space) -> bool:
        if self._global_critic and "full_obs" in observation_space.spaces:  # acting ignores it
            trained_on = self.observation_space["full_obs"]
            observation_space = spaces.Dict({**observation_space, "full_obs": trained_on})
        return super().can_play(observation_space, action_space)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        prepared = {**observations, "direction": one_hot(observations["direction"], 4)}
        if self._global_critic:
            shape = (len(prepared["image"]), self._grid_side, self._grid_side, 3)
            if "full_obs" not in prepared or prepared["full_obs"].shape != shape:
                prepared["full_obs"] = np.zeros(shape, np.uint8)  # evaluation: no value is read
        return prepared

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        heading = observations["direction"].long() == torch.arange(4)
        return {**observations, "direction": heading.float()}

    def encode(self, inputs: Inputs) -> Tensor:
        seen = self._whole_grid(inputs) if self._global_policy else self._view(inputs["image"])
        return torch.cat([seen, self.scalar_embed(inputs["direction"])], dim=1)

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        if not self._global_critic:
            return super().heads(memory, inputs)
        return self.actor(memory), self.critic(torch.cat([memory, self._whole_grid(inputs)], 1))

    def _whole_grid(self, inputs: Inputs) -> Tensor:
        return self.global_image_conv(scaled(inputs["full_obs"])).flatten(1)

    def _view(self, images: Tensor) -> Tensor:
        return functional.linear(images.flatten(1).float(), *derived(self._dense_conv)).relu_()

    def _dense_conv(self) -> tuple[Tensor, Tensor]:
        """The convolution as one dense layer, which is faster on an image this small."""
        weight, bias = self.image_conv.parameters()
        dense = (weight.flatten(1) @ self._spread).view(-1, VIEW * VIEW * 3)
        return dense, bias[:, None].expand(-1, (VIEW - 2) ** 2).flatten()


def _spread_matrix() -> Tensor:
    """Maps a flat 3x3 filter to its weight on each value of the view, at each position."""
    values = VIEW * VIEW * 3
    patches = functional.unfold(scaled(torch.eye(values).view(values, VIEW, VIEW, 3)), 3)
    return patches.permute(1, 2, 0).flatten(1)


class PlanesStudent(GridStudent):
    """Reads the view as an obstacle plane and a goal plane."""

    world = MAZE
    planes = ([WALL, LAVA], [GOAL])

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        if settings.of(MazeSettings).fully_observed:
            raise UserError("--use_global_critic and --use_global_policy need --network conv.")
        super().__init__(observation_space, action_space, settings)


class SkipStudent(PlanesStudent, SkipGridStudent):
    """The same planes, which the heads also read directly."""
