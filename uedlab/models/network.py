"""What the rollout and the learners need from a network, and the usual way to build one."""

import copy
import random
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.arguments import NetworkSettings
from uedlab.models.core import Core
from uedlab.models.distributions import distribution_for
from uedlab.models.inputs import TAKEN, height_axis
from uedlab.models.normalizer import Normalizer
from uedlab.native import backend, derived
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings
from uedlab.util.torch_rng import own_torch_stream

Inputs = Mapping[str, Tensor]
M = TypeVar("M", bound=nn.Module)


class Network(nn.Module, ABC):
    """A policy and a value function. A subclass needs only `step`.

    The hidden state is one row of `state_size` floats per lane. The caller zeroes it when an
    episode starts, so a network never has to know about episodes.

    Args:
        observation_space: The observations of one lane, by name.
        action_space: The actions of one lane.
        settings: Every flag's value.

    Attributes:
        state_size: The width of the hidden state; 0 for a network without memory.
        policy_size: How many logits it must output or, for a Box, parameters of the distribution.
        step_counters: The observations that count the episode's steps. A `Policy` fills them in
            where an env does not.
        normalizer: The running statistics of `--normalize_observations`, or None.
        remembers_actions: Whether its state holds its actions. Actors then call `note_actions`,
            and `unroll` gets them among its inputs, as `"actions:taken"`.
    """

    state_size = 0
    remembers_actions = False
    step_counters: tuple[str, ...] = ()

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__()
        self.observation_space = observation_space
        self.action_space = action_space
        self.distribution = distribution_for(action_space)
        self.policy_size = self.distribution.size
        asked = settings.of(NetworkSettings).normalize_observations
        parts = self.measurements(settings) if asked else {}
        images = self._stretchable_images(settings) if asked else {}
        is_all = len(parts) == len(observation_space)
        self.normalizer = Normalizer(parts, images, is_all) if parts or images else None

    def measurements(self, settings: Settings) -> dict[str, spaces.Space]:
        """Pick the observations that `--normalize_observations` standardises before `prepare`.

        Args:
            settings: Every flag's value.

        Returns:
            Their spaces by name. By default they are the boxes of floats that are no images.
        """
        return {
            name: part
            for name, part in self.observation_space.items()
            if isinstance(part, spaces.Box) and part.dtype.kind == "f" and height_axis(part) is None
        }

    def _stretchable_images(self, settings: Settings) -> dict[str, spaces.Box]:
        """The images that `prepare` passes through `Normalizer.stretched`."""
        return {}

    def normalized(self, observations: Mapping[str, Any]) -> Mapping[str, Any]:
        """Apply `--normalize_observations`, if it is on.

        Args:
            observations: By name, (N, ...) arrays or tensors as the env gave them.

        Returns:
            What `prepare` or `prepare_tensors` then gets.
        """
        return self.normalizer.forward(observations) if self.normalizer else observations

    def can_play(self, observation_space: spaces.Dict, action_space: spaces.Space) -> bool:
        """Ask whether the policy can act in another environment.

        Args:
            observation_space: That environment's observations.
            action_space: Its actions.

        Returns:
            True if it can; by default, only if the spaces are its own.
        """
        return observation_space == self.observation_space and action_space == self.action_space

    @property
    def device(self) -> torch.device:
        """Where its weights are."""
        return derived(_device_of, self)

    @property
    def value_layer(self) -> nn.Linear:
        """The layer that outputs values, for PopArt. By default the last of `self.critic`."""
        layers = list(getattr(self, "critic", nn.Identity()).modules())
        if not isinstance(layers[-1], nn.Linear):
            raise UserError(f"PopArt needs {type(self).__name__} to define `value_layer`.")
        return layers[-1]

    def initial_state(self, lanes: int) -> Tensor:
        """Make the hidden state of an episode's start.

        Args:
            lanes: How many rows.

        Returns:
            (lanes, state_size) zeros.
        """
        return torch.zeros(lanes, self.state_size, device=self.device)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Do fixed preprocessing. Rollouts store the result, so it runs once for each step.

        Args:
            observations: By name, (N, ...) arrays as the env gave them.

        Returns:
            By name, (N, ...) arrays for `step` to read.
        """
        return observations

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        """Do `prepare` in torch, for `uedlab export`. Override both or neither.

        Args:
            observations: By name, (N, ...) tensors as the env gave them.

        Returns:
            By name, (N, ...) tensors for `step` to read.
        """
        return observations

    def inputs(self, observations: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        """Turn observations into the inputs of `step`.

        Args:
            observations: By name, (N, ...) arrays as the env gave them.

        Returns:
            The result of `prepare`, as tensors on the network's device.
        """
        device = self.device
        prepared = self.prepare(self.normalized(observations))
        if device.type == "mps":  # it has no doubles
            prepared = {k: v.astype("f4") if v.dtype == "f8" else v for k, v in prepared.items()}
        return {name: torch.as_tensor(array, device=device) for name, array in prepared.items()}

    def choose(self, policy: Tensor, rng: np.random.Generator | None) -> np.ndarray:
        """Pick actions.

        Args:
            policy: (N, policy_size) what `step` gave.
            rng: The source of sampled actions, or None for the likeliest ones.

        Returns:
            (N, ...) actions.
        """
        parameters = policy.cpu().numpy()
        if rng is None:
            return self.distribution.mode(parameters)
        return self.distribution.sample(parameters, rng)

    def note_actions(self, state: Tensor, actions: np.ndarray) -> Tensor:
        """Tell the state which actions were chosen, if `remembers_actions` is set.

        Args:
            state: (N, state_size) what `step` gave.
            actions: (N, ...) the actions.

        Returns:
            The state for the next step.
        """
        return state

    @abstractmethod
    def step(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Take one step in N lanes.

        Args:
            inputs: By name, (N, ...) prepared observations.
            state: (N, state_size) the hidden state.

        Returns:
            The policy's parameters (N, policy_size), the values (N,) and the new state.
        """

    def unroll(self, inputs: Inputs, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        """Run `step` over T steps, for learning.

        Args:
            inputs: By name, (T, N, ...) prepared observations.
            state: (N, state_size) the hidden state before the first step.
            starts: (T, N) whether an episode starts at the step, which zeroes the state.

        Returns:
            The policy's parameters (T, N, policy_size) and the values (T, N).
        """
        all_logits = []
        values = []
        for t, start in enumerate(starts):
            now = {name: tensor[t] for name, tensor in inputs.items()}
            logits, value, state = self.step(now, state * ~start[:, None])
            all_logits.append(logits)
            values.append(value)
        return torch.stack(all_logits), torch.stack(values)


class ActorCritic(Network):
    """A network of an encoder, a recurrent core and heads, which can run as native code.

    A subclass sets `rnn`, and writes `encode` and `heads`.

    Attributes:
        rnn: The core.
        observations_repeat: Set it if they often do. Training then encodes each distinct one once.
    """

    rnn: Core
    observations_repeat = False

    @property
    def state_size(self) -> int:  # type: ignore[override]
        return self.rnn.state_size

    @abstractmethod
    def encode(self, inputs: Inputs) -> Tensor:
        """Turn observations into the core's inputs.

        Args:
            inputs: By name, (B, ...) prepared observations.

        Returns:
            (B, D) features.
        """

    @abstractmethod
    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Turn the core's outputs into a policy and values.

        Args:
            memory: (B, H) the core's outputs.
            inputs: What `encode` was given, for a connection that skips the core.

        Returns:
            The policy's parameters (B, policy_size) and the values (B, 1).
        """

    def step(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return backend().step(self, inputs, state)

    def step_by_parts(self, inputs: Inputs, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Do `step`: `encode`, the core, and `heads`.

        Args:
            inputs: By name, (N, ...) prepared observations.
            state: (N, state_size) the hidden state.

        Returns:
            What `step` does.
        """
        memory, state = self.rnn.step(self.encode(inputs), state)
        logits, value = self.heads(memory, inputs)
        return logits, value[:, 0], state

    def unroll(self, inputs: Inputs, state: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
        return self.unroll_heads(self.unroll_core(inputs, state, starts), inputs)

    def unroll_core(self, inputs: Inputs, state: Tensor, starts: Tensor) -> Tensor:
        """Do the first half of `unroll`: the encoder and the core.

        Args:
            inputs: By name, (T, N, ...) prepared observations.
            state: (N, state_size) the hidden state before the first step.
            starts: (T, N) whether an episode starts at the step.

        Returns:
            (T, N, H) the core's outputs.
        """
        flat = _flattened(inputs)
        rows = None
        distinct = backend().distinct_rows(flat.values()) if self.observations_repeat else None
        if distinct:
            firsts, rows = distinct
            flat = {name: tensor.index_select(0, firsts) for name, tensor in flat.items()}
        if type(self.rnn) is Core:
            return backend().unroll_core(self.rnn, self.encode, flat, state, starts, rows)
        features = self.encode(flat) if rows is None else self.encode(flat)[rows]
        return self.rnn.unroll(features.unflatten(0, starts.shape), state, starts)

    def unroll_heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """Do the second half of `unroll`.

        Args:
            memory: (T, N, H) the core's outputs.
            inputs: By name, (T, N, ...) prepared observations.

        Returns:
            The policy's parameters (T, N, policy_size) and the values (T, N).
        """
        logits, value = backend().by_rows(self.heads, memory.flatten(0, 1), _flattened(inputs))
        return logits.unflatten(0, memory.shape[:2]), value.reshape(memory.shape[:2])


def with_actions(network: Network, inputs: dict[str, Tensor], actions: Tensor) -> dict[str, Tensor]:
    """The inputs for `network.unroll`, given the (T, N, ...) actions of the same steps."""
    return inputs | {TAKEN: actions} if network.remembers_actions else inputs


def _device_of(network: Network) -> torch.device:
    return next(network.parameters()).device


def _flattened(inputs: Inputs) -> dict[str, Tensor]:
    return {name: tensor.flatten(0, 1) for name, tensor in inputs.items()}


@contextmanager
def eval_mode(network: nn.Module) -> Iterator[None]:
    """Within, dropout is off and batch norm stands still. Each layer then gets its mode back."""
    modes = {layer: layer.training for layer in network.modules()}
    network.eval()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode


@contextmanager
def generators_kept(device: torch.device) -> Iterator[None]:
    """Undo any draws from the global generators of torch, NumPy and Python."""
    of_numpy = np.random.get_state()
    of_python = random.getstate()
    of_cuda = torch.cuda.get_rng_state(device) if device.type == "cuda" else None
    try:
        with own_torch_stream():
            yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)
        if of_cuda is not None:
            torch.cuda.set_rng_state(of_cuda, device)


def spare_copy(network: M) -> M:
    """A copy whose counters and statistics a test may change; itself if it cannot be copied."""
    attributes = (value for layer in network.modules() for value in vars(layer).values())
    # Torch refuses to copy a tensor that has a gradient function, such as a pruned weight.
    known = {id(x): x.detach() for x in attributes if isinstance(x, Tensor) and not x.is_leaf}
    try:
        return copy.deepcopy(network, known)
    except (TypeError, RuntimeError):  # it holds an open file, a lock or the like
        return network
