"""The general recipe's student, which suits itself to the spaces."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, cast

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
from uedlab.models.towers import FLAT, FittedTowers
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

# The input that holds all codes, one-hot.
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
        """The parts of the observation that are not listed as codes."""
        codes = read_codes(settings.of(NetworkSettings).coded_observations, self.observation_space)
        return {name: part for name, part in self.observation_space.items() if name not in codes}

    def _build(self, features: int, shape: NetworkSettings) -> None:
        self.width = shape.network_width
        self.depth = shape.network_depth
        self._has_memory = bool(shape.core)
        self._sees_level = shape.critic_sees_level
        self._has_plain_parts = bool(self._flat or self._encoded)
        # Only codes take few enough values to repeat, and only with memory is there an encoder.
        self.observations_repeat = self._has_memory and not self._has_plain_parts

        listed = read_codes(shape.coded_observations, self.observation_space)
        codes = {name: channels for name, channels in listed.items() if channels}
        self.codes = CodeReader(codes, self.observation_space) if codes else None
        if self.codes:
            features += self.codes.size

        self.layers = nn.Sequential()
        if self._has_memory:
            policy_head = self._build_with_memory(features, shape)
        else:
            policy_head = self._build_towers(features, shape)
        if self._sees_level:
            self._show_level_to_critic()
        if isinstance(self.distribution, Gaussian):
            _start_gaussian(policy_head, shape.action_std)
        elif shape.action_std:
            raise UserError(f"--action_std is for continuous actions, not {self.action_space}.")

    def _build_with_memory(self, features: int, shape: NetworkSettings) -> nn.Module:
        """Layers, the core and a trunk, which policy and value share. Returns the policy's head."""
        inputs = features
        for _ in range(self.depth):
            self.layers.extend([orthogonal_linear(inputs, self.width), nn.ReLU()])
            inputs = self.width
        self.rnn = Core(shape.core, self.width, shape.recurrent_hidden_size)
        self.rnn.spread_time_scales()
        self.trunk = orthogonal_linear(self.rnn.output_size, self.width)
        # With images or texts there is no skip, since it would run their encoders a second time.
        self.skip = None if self._encoded else orthogonal_linear(features, self.width, gain=0.5)
        self.actor = self.distribution.head(self.width)
        self.critic = orthogonal_linear(self.width, 1, gain=1)
        return self.actor

    def _build_towers(self, features: int, shape: NetworkSettings) -> nn.Module:
        """One tower for the policy and one for the value. Returns the policy's head."""
        super()._build(features, shape)
        return cast(nn.Sequential, self.actor)[-1]

    def _show_level_to_critic(self) -> None:
        """Replace the critic by one that also reads the level's values."""
        head = orthogonal_linear(self.width, 1)
        if self._has_memory:
            self.critic = self._tower(head, self.width + LEVEL_SIZE, depth=1)
        else:
            self.critic = self._tower(head, self.rnn.output_size + LEVEL_SIZE, self.depth)

    def _make_core(self, features: int, shape: NetworkSettings) -> Core | History:
        if not shape.history:
            return super()._make_core(features, shape)
        self.remembers_actions = isinstance(self.distribution, Gaussian)
        action_size = self._action_size if self.remembers_actions else 0
        return History(shape.history, features, action_size)

    @property
    def _action_size(self) -> int:
        """Of continuous actions, whose parameters are a mean and a log deviation for each."""
        return self.policy_size // 2

    @cached_property
    def _bytes(self) -> list[str]:
        """The parts to scale from bytes. A normaliser has already done so."""
        return [] if self.normalizer else super()._bytes

    @cached_property
    def _only_vector(self) -> str | None:
        """The name of the one Box, where that is all it reads and needs no more preparing."""
        has_more = self._encoded or self._bytes or self.codes or self._sees_level
        if has_more or len(self._flat) != 1:
            return None
        [(name, space)] = self._flat.items()
        return name if isinstance(space, spaces.Box) else None

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        if self._only_vector is not None:  # the commonest case, in a tenth of the time
            rows = observations[self._only_vector]
            return {FLAT: rows.reshape(len(rows), -1).astype(np.float32, order="C")}
        prepared = dict(super().prepare(observations)) if self._has_plain_parts else {}
        if self._sees_level:
            # Outside training there is no level to show, and nothing needs the values.
            num_lanes = len(next(iter(observations.values())))
            prepared[LEVEL] = observations.get(LEVEL, np.zeros((num_lanes, LEVEL_SIZE), np.float32))
        if self.codes:
            prepared[_CODES] = self.codes.read(observations)
        return prepared

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        prepared = dict(super().prepare_tensors(observations))
        if self._sees_level:
            num_lanes = next(iter(observations.values())).shape[0]
            prepared[LEVEL] = torch.zeros(num_lanes, LEVEL_SIZE)
        if self.codes:
            prepared[_CODES] = self.codes.read_tensors(observations)
        return prepared

    def encode(self, inputs: Inputs) -> Tensor:
        return self.layers(self._features(inputs))

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        hidden = memory
        if self._has_memory:
            hidden = self.trunk(memory)
            if self.skip is not None:
                hidden = hidden.add_(self.skip(self._features(inputs)))
            hidden = hidden.relu_()
        for_critic = torch.cat([hidden, inputs[LEVEL]], dim=1) if self._sees_level else hidden
        return self.actor(hidden), self.critic(for_critic)

    def step_by_parts(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        policy, values, state = super().step_by_parts(inputs, state)
        if self.remembers_actions:
            # The likeliest actions, so that an export needs no more. `note_actions` replaces them.
            state = self._history.noted(state, policy[:, : self._action_size])
        return policy, values, state

    def note_actions(self, state: Tensor, actions: np.ndarray) -> Tensor:
        taken = self._in_units(torch.as_tensor(actions))
        return self._history.noted(state, taken.to(state))

    def unroll_core(self, inputs: Inputs, state: Tensor, starts: Tensor) -> Tensor:
        if not self.remembers_actions:
            return super().unroll_core(inputs, state, starts)
        flat = {name: tensor.flatten(0, 1) for name, tensor in inputs.items()}
        features = self.encode(flat).unflatten(0, starts.shape)
        taken = self._in_units(flat[TAKEN]).float().unflatten(0, starts.shape)
        return self._history.unroll(features, state, starts, taken)

    @property
    def _history(self) -> History:
        return cast(History, self.rnn)

    def _in_units(self, actions: Tensor) -> Tensor:
        """(N, action size) actions, with their bounds at -1 and 1."""
        return cast(Gaussian, self.distribution).in_units(actions).reshape(len(actions), -1)

    def _features(self, inputs: Inputs) -> Tensor:
        """The codes, and beside them the features of all other parts."""
        if _CODES not in inputs:
            return super().encode(inputs)
        if not self._has_plain_parts:
            return inputs[_CODES].float()
        return torch.cat([inputs[_CODES].float(), super().encode(inputs)], dim=1)


def _start_gaussian(head: Any, action_std: float | None) -> None:
    """Set a new Gaussian head's first means, and with `--action_std` its fixed deviation."""
    # Means near 0, so that no motor starts at its limit.
    head.mean.weight.data *= 0.01
    if action_std:
        head.log_std.requires_grad_(False).fill_(math.log(action_std))
