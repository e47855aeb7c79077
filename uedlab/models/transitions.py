"""A recurrent model that predicts the next observation, for scores based on its error."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from uedlab.models.mlp import flat_features, flat_size
from uedlab.util.errors import Diverged, UserError
from uedlab.util.ranks import ALONE, Ranks

_WIDTH = 128
# Larger images are averaged down, or the linear layers would have tens of millions of weights.
_LARGEST_SIDE = 16
_STEPS_PER_CHUNK = 4096


class _ImagePart(nn.Module):
    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        self.channels_last = space.shape[2] <= space.shape[0]
        channels, *sides = np.roll(space.shape, self.channels_last).tolist()
        self.sides = [min(side, _LARGEST_SIDE) for side in sides]
        # Bytes are pixels, but a picture as small as an agent's view of a grid holds cell codes.
        self.scale = 1
        if space.dtype == np.uint8:
            self.scale = 10 if max(sides) < _LARGEST_SIDE else 255
        cells = 64 * math.prod(self.sides)
        self.encode = nn.Sequential(
            *(nn.Conv2d(channels, 32, 3, padding=1), nn.ReLU()),
            *(nn.Conv2d(32, 64, 3, padding=1), nn.ReLU()),
            *(nn.Flatten(), nn.Linear(cells, _WIDTH), nn.ReLU()),
        )
        self.decode = nn.Sequential(
            *(nn.Linear(_WIDTH, cells), nn.ReLU(), nn.Unflatten(1, (64, *self.sides))),
            *(nn.Conv2d(64, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, channels, 3, padding=1)),
        )
        self.size = _WIDTH

    def read(self, rows: np.ndarray) -> Tensor:
        images = torch.tensor(rows, dtype=torch.float32) / self.scale
        images = images.movedim(3, 1) if self.channels_last else images
        return functional.adaptive_avg_pool2d(images, (self.sides[0], self.sides[1]))

    def errors(self, features: Tensor, wanted: Tensor) -> Tensor:
        return (self.decode(features) - wanted).abs().flatten(1)


class _VectorPart(nn.Module):
    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        self.space = space
        self.size = flat_size({"": space})
        self.encode = nn.Identity()
        self.decode = nn.Linear(_WIDTH, self.size)

    def read(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(flat_features({"": self.space}, {"": rows}))

    def errors(self, features: Tensor, wanted: Tensor) -> Tensor:
        return (self.decode(features) - wanted).square()


def _part_for(space: spaces.Space) -> nn.Module:
    if isinstance(space, spaces.Box) and len(space.shape) == 3:
        return _ImagePart(space)
    return _VectorPart(space)


class TransitionModel(nn.Module):
    """An LSTM that predicts each next observation from the present one and the action.

    Its error is absolute for images, which are Boxes of three dimensions, and squared for all
    else. It has its own optimiser, whose state is part of `state_dict`.

    Args:
        observation_space: A vector env's observations.
        action_space: Its actions. A discrete action enters as its index.
        ranks: The processes that each hold the model, as `arena.ranks`. They all give `learn` the
            same episodes, share out the work, and average the gradients.
    """

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, ranks: Ranks = ALONE
    ) -> None:
        super().__init__()
        self._ranks = ranks
        self._names = list(observation_space)
        self._parts: list[Any] = [_part_for(space) for space in observation_space.values()]
        self.parts = nn.ModuleList(self._parts)
        inputs = sum(part.size for part in self._parts) + math.prod(action_space.shape or ())
        self.lstm = nn.LSTM(inputs, _WIDTH)
        self.optimizer = torch.optim.AdamW(self.parameters(), 1e-4, weight_decay=1e-5)

    def learn(self, traces: Sequence[Any]) -> np.ndarray:
        """Measure the error on some episodes, then take one gradient step on their mean error.

        Args:
            traces: Each episode's `Trace`, with `observations` and `actions`.

        Returns:
            (episodes,) each one's mean error before the step, and 0 for one under two steps.
        """
        if any(trace is None or trace.observations is None for trace in traces):
            raise UserError("these traces have no observations: set `reads_observations = True`.")
        errors = np.zeros(len(traces))
        lengths = np.array([len(trace.actions) for trace in traces], np.int64)
        self.optimizer.zero_grad()
        ranks = self._ranks
        chunks = list(_chunks(lengths))
        for chunk in chunks[ranks.rank :: ranks.size]:
            chunk_errors = self._errors([traces[index] for index in chunk])
            # Times the ranks, since their gradients are averaged and not summed.
            (chunk_errors.sum() * ranks.size / (lengths >= 2).sum()).backward()
            errors[chunk] = chunk_errors.tolist()
        if chunks and ranks.size > 1:
            gradients = []
            for weight in self.parameters():
                if weight.grad is None:  # this rank had no chunk
                    weight.grad = torch.zeros_like(weight)
                gradients.append(weight.grad)
            ranks.average(gradients)
            errors = ranks.joined(errors[None]).sum(axis=0)
        if not np.isfinite(errors).all():
            raise Diverged("the transition model's error is not finite")
        nn.utils.clip_grad_norm_(self.parameters(), 0.5)
        self.optimizer.step()
        return errors

    def get_extra_state(self) -> dict[str, Any]:
        return self.optimizer.state_dict()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state)

    def _errors(self, traces: Sequence[Any]) -> Tensor:
        """(episodes,) each one's mean error."""
        device = next(self.parameters()).device
        lengths = [len(trace.actions) for trace in traces]
        observations = []
        for name, part in zip(self._names, self._parts, strict=True):
            rows = np.concatenate([trace.observations[name] for trace in traces])
            observations.append(part.read(rows).to(device))
        # Each episode has one more observation than steps. These rows are all but those last ones.
        last_rows = np.cumsum(np.add(lengths, 1)) - 1
        present = torch.as_tensor(np.delete(np.arange(last_rows[-1] + 1), last_rows))

        parts = list(zip(self._parts, observations, strict=True))
        actions = np.concatenate([trace.actions for trace in traces]).reshape(len(present), -1)
        columns = [part.encode(rows[present]) for part, rows in parts]
        columns.append(torch.tensor(actions, dtype=torch.float32, device=device))
        episodes = torch.cat(columns, dim=1).split(lengths)
        outputs, _ = self.lstm(rnn.pad_sequence(list(episodes)))
        features = torch.cat([outputs[:length, index] for index, length in enumerate(lengths)])

        errors = [part.errors(features, rows[present + 1]) for part, rows in parts]
        step_errors = torch.cat(errors, dim=1).mean(dim=1)
        return torch.stack([episode.mean() for episode in step_errors.split(lengths)])


def _chunks(lengths: np.ndarray) -> Iterator[np.ndarray]:
    """The episodes of two steps or more, longest first, in groups that need little padding."""
    order = np.argsort(-lengths, kind="stable")[: (lengths >= 2).sum()]
    while len(order):
        chunk, order = np.split(order, [max(_STEPS_PER_CHUNK // lengths[order[0]], 1)])
        yield chunk
