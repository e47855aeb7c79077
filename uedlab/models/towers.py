"""Separate actor and critic over any mix of vectors, images and text."""

import math
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from torch import Tensor, nn

from uedlab.arguments import NetworkSettings
from uedlab.models.core import Core, orthogonal_linear
from uedlab.models.distributions import Distribution, ScaledGaussian
from uedlab.models.inputs import (
    Utf8,
    bounds_of,
    centre_and_scale,
    height_axis,
    holds_bytes,
    is_image,
    text_of,
    words_of,
)
from uedlab.models.mlp import flat_features, flat_size, flat_tensors
from uedlab.models.network import ActorCritic, Inputs
from uedlab.native import is_recording
from uedlab.util.sections import Settings

_IMAGE_FEATURES = 128
_TEXT_FEATURES = 32
_BUCKETS = 4096
# The input that holds all vectors, side by side.
FLAT = ""


class Towers(ActorCritic):
    """Features -> core -> for the policy and for the value, two tanh layers of 64.

    On the walker's observations this is the papers' network, student and teacher alike.
    """

    width = 64
    depth = 2
    activation: type[nn.Module] = nn.Tanh

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        self.distribution, parts = self._fitted_distribution(), self._plain_parts(settings).items()
        self._encoded = [
            name for name, part in parts if isinstance(part, Utf8) or self._is_image(part)
        ]
        self._flat = {name: part for name, part in parts if name not in self._encoded}
        self.encoders = nn.ModuleList()
        features = flat_size(self._flat)
        for space in (observation_space[name] for name in self._encoded):
            self.encoders.append(
                _TextEncoder() if isinstance(space, Utf8) else self._image_encoder(space)
            )
            features += _TEXT_FEATURES if isinstance(space, Utf8) else _IMAGE_FEATURES
        self._build(features, settings.of(NetworkSettings))

    def _plain_parts(self, settings: Settings) -> Mapping[str, spaces.Space]:
        return self.observation_space.spaces

    def _build(self, features: int, shape: NetworkSettings) -> None:
        self.rnn = self._make_core(features, shape)
        self.actor: nn.Module = self._tower(self.distribution.head(self.width))
        self.critic: nn.Module = self._tower(orthogonal_linear(self.width, 1))

    def _make_core(self, features: int, shape: NetworkSettings) -> Any:
        return Core(shape.core, features, shape.recurrent_hidden_size)

    def _fitted_distribution(self) -> Distribution:
        return self.distribution

    def _is_image(self, space: spaces.Space) -> bool:
        return is_image(space)

    def _image_encoder(self, space: spaces.Space) -> nn.Module:
        assert space.shape
        return _ImageEncoder(space.shape, 0, 128, 128)

    def _tower(self, head: nn.Module, first: int = 0, depth: int = 0) -> nn.Module:
        layers: list[nn.Module] = []
        for inputs in (first or self.rnn.output_size, *[self.width] * ((depth or self.depth) - 1)):
            layers += orthogonal_linear(inputs, self.width), self.activation()
        return nn.Sequential(*layers, head)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        flat = {FLAT: flat_features(self._flat, observations)} if self._flat else {}
        return flat | {
            name: (_word_ids if isinstance(self.observation_space[name], Utf8) else np.asarray)(
                observations[name]
            )
            for name in self._encoded
        }

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        texts = [n for n in self._encoded if isinstance(self.observation_space[n], Utf8)]
        if texts:
            raise NotImplementedError(f"it splits the text {texts[0]!r} into words in Python")
        flat = {FLAT: flat_tensors(self._flat, observations)} if self._flat else {}
        return flat | {name: observations[name] for name in self._encoded}

    def encode(self, inputs: Inputs) -> Tensor:
        pairs = zip(self.encoders, self._encoded, strict=True)
        parts = [inputs[FLAT]] if self._flat else []
        return torch.cat([*parts, *(encoder(inputs[name]) for encoder, name in pairs)], dim=1)

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return self.actor(memory), self.critic(memory)


class FittedTowers(Towers):
    """`Towers` for any spaces: it finds images in any layout, and scales by the spaces' bounds."""

    def _fitted_distribution(self) -> Distribution:
        space = self.action_space
        is_float = isinstance(space, spaces.Box) and space.dtype.kind == "f"
        return ScaledGaussian(space) if is_float else self.distribution

    def _is_image(self, space: spaces.Space) -> bool:
        return height_axis(space) is not None

    def _image_encoder(self, space: spaces.Space) -> nn.Module:
        axis = height_axis(space)
        assert space.shape and axis is not None
        return _ImageEncoder(space.shape, axis, *centre_and_scale(space))

    def _stretchable_images(self, settings: Settings) -> dict[str, spaces.Box]:
        # One step of a byte is never too faint to learn from.
        return {
            name: part
            for name, part in self._plain_parts(settings).items()
            if isinstance(part, spaces.Box) and part.dtype.itemsize > 1 and self._is_image(part)
        }

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        scaled = dict(observations)
        for name in self._bytes:
            scaled[name] = scaled[name] / 128 - 1
        for name in self._unbounded:  # nothing says whether they run to 1 or to 255
            with np.errstate(over="ignore"):  # what float32 cannot hold is stretched below
                scaled[name] = np.arcsinh(scaled[name], dtype=np.float32)
        for name in self._encoded:
            if scaled[name].itemsize > 1:  # not every device has every type
                scaled[name] = scaled[name].astype(np.float32, copy=False)
        if self.normalizer:
            scaled |= self.normalizer.stretched(observations, scaled)
        return super().prepare(scaled)

    def prepare_tensors(self, observations: Inputs) -> Inputs:
        scaled = {name: observations[name].float() / 128 - 1 for name in self._bytes}
        scaled |= {name: observations[name].float().asinh() for name in self._unbounded}
        scaled = {**observations, **scaled}
        if self.normalizer:
            scaled |= self.normalizer.stretched(observations, scaled)
        return super().prepare_tensors(scaled)

    @cached_property
    def _bytes(self) -> list[str]:
        return [name for name, part in self._flat.items() if holds_bytes(part)]

    @cached_property
    def _unbounded(self) -> list[str]:
        parts = self.observation_space
        return [name for name in self._encoded if not np.isfinite(bounds_of(parts[name])).all()]


class _ImageEncoder(nn.Module):
    """Convolutions of stride 2 until the image is at most 8 wide, then one linear layer.

    The height is at `axis` and the width follows it. All other axes are channels.
    """

    centre: Tensor
    scale: Tensor

    def __init__(
        self, shape: tuple[int, ...], axis: int, centre: ArrayLike, scale: ArrayLike
    ) -> None:
        super().__init__()
        for name, value in (("centre", centre), ("scale", scale)):
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32), persistent=False)
        self._sides = (axis + 1, axis + 2)
        height, width = shape[axis : axis + 2]
        channels = math.prod(shape) // (height * width)
        filters = 8
        self.layers = nn.Sequential()
        while min(height, width) > 8:
            self.layers.extend([nn.Conv2d(channels, filters, 4, 2, 1), nn.ReLU()])
            height = height // 2
            width = width // 2
            channels = filters
            filters = min(2 * filters, 64)
        linear = orthogonal_linear(height * width * channels, _IMAGE_FEATURES)
        self.layers.extend([nn.Flatten(), linear, nn.ReLU()])

    def forward(self, images: Tensor) -> Tensor:
        scaled = ((images.float() - self.centre) / self.scale).movedim(self._sides, (1, 2))
        return self.layers(scaled.reshape(*scaled.shape[:3], -1).permute(0, 3, 1, 2))


def _word_ids(texts: np.ndarray) -> np.ndarray:
    """Hashed, so that no vocabulary has to be known. 0 pads."""
    ids = np.zeros(texts.shape, np.int32)  # a word has at least one byte
    for row, text in zip(ids, texts, strict=True):
        words = words_of(text_of(text))[: len(row)]
        row[: len(words)] = [1 + zlib.crc32(word.encode()) % (_BUCKETS - 1) for word in words]
    return ids


class _TextEncoder(nn.Module):
    """Word embeddings, a convolution over each three neighbours, and the maximum over places."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_BUCKETS, _TEXT_FEATURES, padding_idx=0)
        self.phrases = nn.Conv1d(_TEXT_FEATURES, _TEXT_FEATURES, 3, padding=1)

    def forward(self, ids: Tensor) -> Tensor:
        if not is_recording():  # padding past the first three places changes nothing
            ids = ids[:, : int((ids > 0).sum(dim=1).max()) + 3]
        return self.phrases(self.words(ids).transpose(1, 2)).amax(dim=2)
