"""The general recipe's student, which suits itself to the spaces."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import cast

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.arguments import NetworkSettings
from uedlab.models.codes import CodeReader
from uedlab.models.core import Core, History, orthogonal_linear
from uedlab.models.distributions import Gaussian
from uedlab.models.inputs import LEVEL, LEVEL_SIZE, TAKEN, Utf8, read_codes
from uedlab.models.network import Inputs
from uedlab.models.towers import FittedTowers
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

_CODES = "codes:"


class General(FittedTowers):
    """Reads codes one-hot, measurements standardised, images by convolutions and texts by words.

    With memory it is layers, the core, and a layer that also reads the features directly, which
    leaves the core free to remember. Without, the policy and the value each have a tower,
    which reads any `--history` too.
    """

    activation = nn.ELU

    def measurements(self, settings: Settings) -> dict[str, spaces.Space]:
        return {
            name: part
            for name, part in self._plain_parts(settings).items()
            if isinstance(part, spaces.Box) and not (isinstance(part, Utf8) or self._is_image(part))
        }

    def _plain_parts(self, settings: Settings) -> Mapping[str, spaces.Space]:
        codes = read_codes(settings.of(NetworkSettings).coded_observations, self.observation_space)
        return {name: part for name, part in self.observation_space.items() if name not in codes}

    def _build(self, features: int, shape: NetworkSettings) -> None:
        self.width, self.depth = shape.network_width, shape.network_depth
        listed = read_codes(shape.coded_observations, self.observation_space)
        codes = {name: channels for name, channels in listed.items() if channels}
        self.codes = CodeReader(codes, self.observation_space) if codes else None
        features += self.codes.size if self.codes else 0
        self._has_others = bool(self._flat or self._encoded)
        self.observations_repeat = bool(shape.core) and not self._has_others
        self.layers = nn.Sequential()
        if shape.core:
            for inputs in (features, *[self.width] * (self.depth - 1)):
                self.layers.extend([orthogonal_linear(inputs, self.width), nn.ReLU()])
            self.rnn = Core(shape.core, self.width, shape.recurrent_hidden_size)
            self.rnn.spread_time_scales()
            self.trunk = orthogonal_linear(self.rnn.output_size, self.width)
            # It would run the convolutions a second time.
            self.skip = None if self._encoded else orthogonal_linear(features, self.width, 0.5)
            self.actor = self.distribution.head(self.width)
            self.critic = orthogonal_linear(self.width, 1, gain=1)
        else:
            super()._build(features, shape)
        self._has_memory, self._sees_level = bool(shape.core), shape.critic_sees_level
        if self._sees_level:
            inputs = self.width if shape.core else self.rnn.output_size
            layers = 1 if shape.core else self.depth
            self.critic = self._tower(orthogonal_linear(self.width, 1), inputs + LEVEL_SIZE, layers)
        if isinstance(self.distribution, Gaussian):  # so that no motor starts at its limit
            *_, means = (one for one in self.actor.modules() if isinstance(one, nn.Linear))
            means.weight.data *= 0.01
            if shape.action_std:
                *_, head = (one for one in self.actor.modules() if hasattr(one, "log_std"))
                cast(Tensor, head.log_std).requires_grad_(False).fill_(math.log(shape.action_std))
        elif shape.action_std:
            raise UserError(f"--action_std is for continuous actions, not {self.action_space}.")

    def _make_core(self, features: int, shape: NetworkSettings) -> Core | History:
        if not shape.history:
            return super()._make_core(features, shape)
        self.remembers_actions = isinstance(self.distribution, Gaussian)
        return History(shape.history, features, self.remembers_actions * self.policy_size // 2)

    @cached_property
    def _bytes(self) -> list[str]:
        return [] if self.normalizer else super()._bytes

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        prepared = dict(super().prepare(observations))
        if self._sees_level:  # outside training nothing needs the values
            blank = np.zeros((len(next(iter(observations.values()))), LEVEL_SIZE), np.float32)
            prepared[LEVEL] = observations.get(LEVEL, blank)
        if self.codes:
            prepared[_CODES] = self.codes.read(observations)
        return prepared

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        prepared = dict(super().prepare_tensors(observations))
        if self._sees_level:
            prepared[LEVEL] = torch.zeros(next(iter(observations.values())).shape[0], LEVEL_SIZE)
        if self.codes:
            prepared[_CODES] = self.codes.read_tensors(observations)
        return prepared

    def encode(self, inputs: Inputs) -> Tensor:
        return self.layers(self._features(inputs))

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        if self._has_memory:
            memory = self.trunk(memory)
            if self.skip is not None:
                memory = memory.add_(self.skip(self._features(inputs)))
            memory = memory.relu_()
        known = torch.cat([memory, inputs[LEVEL]], dim=1) if self._sees_level else memory
        return self.actor(memory), self.critic(known)

    def step_by_parts(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        policy, values, state = super().step_by_parts(inputs, state)
        if self.remembers_actions:  # the likeliest ones, so that an export needs no more
            state = self._history.noted(state, policy[:, : self.policy_size // 2])
        return policy, values, state

    def note_actions(self, state: Tensor, actions: np.ndarray) -> Tensor:
        return self._history.noted(state, self._in_units(torch.as_tensor(actions)).to(state))

    def unroll_core(self, inputs: Inputs, state: Tensor, starts: Tensor) -> Tensor:
        if not self.remembers_actions:
            return super().unroll_core(inputs, state, starts)
        flat = {name: tensor.flatten(0, 1) for name, tensor in inputs.items()}
        each = self.encode(flat), self._in_units(flat[TAKEN]).float()
        features, taken = (one.unflatten(0, starts.shape) for one in each)
        return self._history.unroll(features, state, starts, taken)

    @property
    def _history(self) -> History:
        return cast(History, self.rnn)

    def _in_units(self, actions: Tensor) -> Tensor:
        return cast(Gaussian, self.distribution).in_units(actions).reshape(len(actions), -1)

    def _features(self, inputs: Inputs) -> Tensor:
        if _CODES not in inputs:
            return super().encode(inputs)
        if not self._has_others:
            return inputs[_CODES].float()
        return torch.cat([inputs[_CODES].float(), super().encode(inputs)], dim=1)
