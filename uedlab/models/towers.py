"""Separate actor and critic over any mix of vectors, images and text."""

import zlib
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.arguments import NetworkSettings
from uedlab.models.core import Core
from uedlab.models.inputs import Utf8, is_image, text_of, words_of
from uedlab.models.layers import orthogonal_linear
from uedlab.models.mlp import flat_features, flat_size
from uedlab.models.network import ActorCritic, Inputs
from uedlab.util.settings import Settings

_WIDTH, _IMAGE_FEATURES, _TEXT_FEATURES = 64, 128, 32
_MOST_WORDS, _BUCKETS = 32, 4096
_FLAT = ""


class Towers(ActorCritic):
    """Features -> core -> for the policy and for the value, two tanh layers of 64.

    On the walker's observations this is the papers' network, student and teacher alike.
    """

    def __init__(
        self, observation_space: spaces.Dict, action_space: spaces.Space, settings: Settings
    ) -> None:
        super().__init__(observation_space, action_space, settings)
        parts = observation_space.items()
        self._encoded = [name for name, part in parts if isinstance(part, Utf8) or is_image(part)]
        self._flat = {name: part for name, part in parts if name not in self._encoded}
        self.encoders = nn.ModuleList()
        features = flat_size(self._flat)
        for space in (observation_space[name] for name in self._encoded):
            self.encoders.append(
                _TextEncoder() if isinstance(space, Utf8) else _ImageEncoder(space)
            )
            features += _TEXT_FEATURES if isinstance(space, Utf8) else _IMAGE_FEATURES
        shape = settings.of(NetworkSettings)
        self.rnn = Core(shape.core, features, shape.recurrent_hidden_size)
        self.actor = self._tower(self.distribution.head(_WIDTH))
        self.critic = self._tower(orthogonal_linear(_WIDTH, 1))

    def _tower(self, head: nn.Module) -> nn.Module:
        first, second = (orthogonal_linear(n, _WIDTH) for n in (self.rnn.output_size, _WIDTH))
        return nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), head)

    def prepare(self, observations: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        flat = {_FLAT: flat_features(self._flat, observations)} if self._flat else {}
        return flat | {
            name: (_word_ids if isinstance(self.observation_space[name], Utf8) else np.asarray)(
                observations[name]
            )
            for name in self._encoded
        }

    def encode(self, inputs: Inputs) -> Tensor:
        pairs = zip(self.encoders, self._encoded, strict=True)
        parts = [inputs[_FLAT]] if self._flat else []
        return torch.cat([*parts, *(encoder(inputs[name]) for encoder, name in pairs)], dim=1)

    def heads(self, memory: Tensor, inputs: Inputs) -> tuple[Tensor, Tensor]:
        return self.actor(memory), self.critic(memory)


class _ImageEncoder(nn.Module):
    """Convolutions of stride 2 until the image is at most 8 wide, then one linear layer."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__()
        assert space.shape
        (height, width, channels), filters = space.shape, 8
        self.layers = nn.Sequential()
        while min(height, width) > 8:
            self.layers.extend([nn.Conv2d(channels, filters, 4, 2, 1), nn.ReLU()])
            height, width, channels, filters = (
                height // 2,
                width // 2,
                filters,
                min(2 * filters, 64),
            )
        linear = orthogonal_linear(height * width * channels, _IMAGE_FEATURES)
        self.layers.extend([nn.Flatten(), linear, nn.ReLU()])

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images.permute(0, 3, 1, 2).float() / 128 - 1)


def _word_ids(texts: np.ndarray) -> np.ndarray:
    """Hashed, so that no vocabulary has to be known. 0 pads."""
    ids = np.zeros((len(texts), _MOST_WORDS), np.int32)
    for row, text in zip(ids, texts, strict=True):
        words = words_of(text_of(text))[:_MOST_WORDS]
        row[: len(words)] = [1 + zlib.crc32(word.encode()) % (_BUCKETS - 1) for word in words]
    return ids


class _TextEncoder(nn.Module):
    """Word embeddings, a convolution over each three neighbours, and the maximum over places."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(_BUCKETS, _TEXT_FEATURES, padding_idx=0)
        self.phrases = nn.Conv1d(_TEXT_FEATURES, _TEXT_FEATURES, 3, padding=1)

    def forward(self, ids: Tensor) -> Tensor:
        return self.phrases(self.words(ids).transpose(1, 2)).amax(dim=2)
