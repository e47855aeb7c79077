"""PopArt (van Hasselt et al., 2016): the critic predicts its targets in standard units."""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.state import Stateful

Values = TypeVar("Values", Tensor, np.ndarray)
_SMALLEST_DEBIAS = 1e-5
_SMALLEST_VARIANCE = 0.01


class PopArt(Stateful):
    """Running moments of the targets. `layer` is the critic's last, rescaled as they move."""

    saved = ("first", "second", "debias")

    def __init__(self, layer: nn.Linear, beta: float = 0.99999, ranks: Ranks = ALONE) -> None:
        self._layer = layer
        self._beta = beta
        self._ranks = ranks
        self.first = self.second = self.debias = 0.0

    @property
    def mean(self) -> float:
        return self.first / max(self.debias, _SMALLEST_DEBIAS)

    @property
    def std(self) -> float:
        variance = self.second / max(self.debias, _SMALLEST_DEBIAS) - self.mean**2
        return max(variance, _SMALLEST_VARIANCE) ** 0.5

    @torch.no_grad()
    def update(self, targets: Tensor) -> None:
        """Denormalised predictions are the same after this as before."""
        old_mean = self.mean
        old_std = self.std
        share = 1 - self._beta
        first = targets.mean()
        second = targets.square().mean()
        self._ranks.average([first, second])
        self.first += share * (first.item() - self.first)
        self.second += share * (second.item() - self.second)
        self.debias += share * (1 - self.debias)
        self._layer.weight.mul_(old_std / self.std)
        self._layer.bias.mul_(old_std).add_(old_mean - self.mean).div_(self.std)

    def normalize(self, values: Values) -> Values:
        return (values - self.mean) / self.std

    def denormalize(self, values: Values) -> Values:
        return values * self.std + self.mean
