"""Stretching an image whose values fill only a sliver of what its space allows."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.models.inputs import ROUND_OFF, bounds_of, centre_and_scale, height_axis
from uedlab.util.ranks import Ranks

# A channel is faint if the convolutions would see it vary by less than this share of its size.
_FAINT = 0.1
# After this many images a faint channel stays stretched, since the student has begun to rely on it.
_SETTLED = 4096
_LARGEST_INPUT = 10.0
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class Contrast(nn.Module):
    """Maps each faint channel of an image from the values that it has had onto -1 to 1.

    Args:
        space: The image's. Every axis but its height and width is one of channels.

    Attributes:
        count: How many images it has seen, as far as that matters.
    """

    def __init__(self, space: spaces.Box) -> None:
        super().__init__()
        axis = height_axis(space)
        assert axis is not None
        self._sides = axis, axis + 1
        self._precision = np.result_type(space.dtype, np.float32)
        self._is_bounded = bool(np.isfinite(bounds_of(space)).all())
        self._centre, self._scale = centre_and_scale(space)
        channels = [1 if place in self._sides else size for place, size in enumerate(space.shape)]
        # For each channel: the images seen, the lowest value, the highest, and whether it is
        # stretched.
        self._state = np.zeros((4, *channels))
        self._derive()

    def forward(self, images: Any, usual: Any) -> Any:
        """Replace the faint channels.

        Args:
            images: (N, ...) an array or a tensor, as the env gave it.
            usual: The same, as the image's encoder would otherwise get it.

        Returns:
            What the encoder is to get.
        """
        if self._terms is None:
            return usual
        is_tensor = isinstance(images, Tensor)
        terms: Any = map(torch.tensor, self._terms) if is_tensor else self._terms
        is_stretched, middle, half_width, centre, scale = terms
        images = images.to(middle.dtype) if is_tensor else images
        inputs = ((images - middle) / half_width).clip(-_LARGEST_INPUT, _LARGEST_INPUT)
        # The encoder undoes this last step.
        stretched = centre + scale * inputs
        if is_tensor:
            return torch.where(is_stretched, stretched.float(), usual.float())
        return np.where(is_stretched, stretched.astype(np.float32, copy=False), usual)

    def update(self, images: np.ndarray, ranks: Ranks) -> None:
        """Take in (N, ...) images, from every rank."""
        if self._is_plain:
            return
        count, low, high, is_stretched = self._state
        lowest = images.min(axis=0).min(axis=self._sides, keepdims=True)
        highest = images.max(axis=0).max(axis=self._sides, keepdims=True)
        summary = np.stack([np.full(count.shape, len(images)), lowest, highest], dtype=float)
        by_rank = ranks.joined(summary[None])
        low[:] = np.minimum(by_rank[:, 1].min(axis=0), low if self.count else np.inf)
        high[:] = np.maximum(by_rank[:, 2].max(axis=0), high if self.count else -np.inf)
        stays = (is_stretched > 0) & (count >= _SETTLED)
        count += by_rank[:, 0].sum(axis=0)
        is_stretched[:] = stays | (self._varies() & self._is_faint())
        self._derive()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._state)

    def set_extra_state(self, state: Tensor) -> None:
        self._state = state.cpu().numpy().reshape(self._state.shape).copy()
        self._derive()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        """A stored student without this state learned with nothing stretched, and goes on so."""
        never = torch.zeros(self._state.shape)
        never[0] = -1
        state_dict.setdefault(prefix + "_extra_state", never)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _varies(self) -> np.ndarray:
        """Whether each channel has varied by more than round-off."""
        _, low, high, _ = self._state
        size = np.maximum(abs(low), abs(high))
        # Round-off scatters around 0, so tiny values of one sign are a signal.
        is_around_zero = (low < 0) & (high > 0) & (size < ROUND_OFF)
        return (high - low > 2 * np.spacing(size.astype(self._precision))) & ~is_around_zero

    def _is_faint(self) -> np.ndarray:
        ends = self._state[1:3]
        seen = ends if self._is_bounded else np.arcsinh(ends)
        low, high = (seen - self._centre) / self._scale
        size = np.maximum(np.maximum(abs(low), abs(high)), 1)
        is_faint = (high - low < _FAINT * size).all(axis=self._sides, keepdims=True)
        return is_faint | (abs(ends).max(axis=0) > _LARGEST_FLOAT32)

    def _derive(self) -> None:
        count, low, high, is_stretched = self._state
        is_off = count.min() < 0
        # A range only grows, so an image that has been clear in every channel needs no more looks.
        self._is_plain = is_off or not (is_stretched.any() or self._is_faint().any())
        self.count = _SETTLED if self._is_plain else int(count.min())
        self._terms = None
        if is_stretched.any():
            middle = low / 2 + high / 2
            half_width = np.where(is_stretched, high / 2 - low / 2, 1)
            terms = middle, half_width, self._centre, self._scale
            self._terms = [is_stretched > 0, *(term.astype(self._precision) for term in terms)]
