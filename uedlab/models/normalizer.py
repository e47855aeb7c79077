"""`--normalize_observations`: running statistics of the observations that are measurements."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from uedlab.util.ranks import ALONE, Ranks

_CLIP, _TINY = 10.0, 1e-12


class Normalizer(nn.Module):
    """Standardises each number of some observations. Only `update` changes it.

    A number that has only ever been -1, 0 or 1 is left alone: it is a flag, and a rare one would
    otherwise drown the rest.

    Args:
        parts: The spaces of those observations, by name.

    Attributes:
        count: How many rows it has seen.
    """

    def __init__(self, parts: Mapping[str, spaces.Space]) -> None:
        super().__init__()
        self._shapes = {name: part.shape or () for name, part in parts.items()}
        sizes = [math.prod(shape) for shape in self._shapes.values()]
        self._starts = np.cumsum(sizes)[:-1]
        self.set_extra_state(torch.zeros(4, sum(sizes), dtype=torch.float64))

    def forward(self, observations: Mapping[str, Any]) -> dict[str, Any]:
        """By name, (N, ...) arrays or tensors, of which its own come back as float32."""
        scaled = dict(observations)
        for name, (mean, factor) in self._terms.items():
            rows = observations[name]
            if isinstance(rows, Tensor):
                centred = (rows - torch.tensor(mean).to(rows.device)).float()
                scaled[name] = (centred * torch.tensor(factor)).clamp(-_CLIP, _CLIP)
            else:
                own = np.multiply(rows - mean, factor, dtype=np.float32)
                scaled[name] = np.minimum(np.maximum(own, -_CLIP, out=own), _CLIP, out=own)
        return scaled

    def update(self, observations: Mapping[str, np.ndarray], ranks: Ranks = ALONE) -> None:
        """Take in (N, ...) observations by name, from every rank."""
        parts = [observations[name].reshape(len(observations[name]), -1) for name in self._shapes]
        rows = ranks.joined(np.concatenate(parts, axis=1, dtype=float))
        count, mean, variance, is_measure = self._moments
        count += len(rows)
        share, shift = len(rows) / count, rows.mean(axis=0) - mean
        mean += share * shift
        variance += share * (rows.var(axis=0) - variance + (1 - share) * shift**2)
        is_measure[(rows != np.sign(rows)).any(axis=0)] = 1
        self._derive()

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._moments)

    def set_extra_state(self, state: Tensor) -> None:
        self._moments = state.cpu().numpy().copy()
        self._derive()

    def _derive(self) -> None:
        count, mean, variance, is_measure = self._moments
        self.count = int(count[0])
        # A number that has not yet varied has only its size to give it a scale.
        deviation = np.where(variance > _TINY * mean**2, variance**0.5, abs(mean) + _TINY)
        means = np.split((is_measure * mean).astype(np.float32), self._starts)
        factors = np.split(np.where(is_measure, 1 / deviation, 1).astype(np.float32), self._starts)
        self._terms = {
            name: (centre.reshape(shape), factor.reshape(shape))
            for (name, shape), centre, factor in zip(
                self._shapes.items(), means, factors, strict=True
            )
        }
