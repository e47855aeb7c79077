"""Distributions over bounded actions."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from uedlab.models.distributions import MultiCategorical
from uedlab.models.layers import orthogonal_linear

_EDGE = 1e-6


class Beta:
    """Alphas, then betas, are 1 + softplus of the parameters. A draw is stretched over the box.

    As in dcd, it is scored in [0, 1], and the entropy is a mean over the dimensions.
    """

    def __init__(self, space: spaces.Box) -> None:
        self._low, self._span, self.size = space.low, space.high - space.low, 2 * len(space.low)

    def head(self, inputs: int) -> nn.Module:
        return orthogonal_linear(inputs, self.size)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._stretched(rng.beta(*_shapes(parameters)))

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        """The mean: the true mode jumps to an edge when a shape is near 1."""
        alphas, betas = _shapes(parameters)
        return self._stretched(alphas / (alphas + betas))

    def mode_tensor(self, parameters: Tensor) -> Tensor:
        alphas, betas = (1 + functional.softplus(parameters)).chunk(2, dim=-1)
        low, span = (torch.tensor(x).to(parameters) for x in (self._low, self._span))
        return low + span * alphas / (alphas + betas)

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        low, span = (torch.as_tensor(x).to(actions) for x in (self._low, self._span))
        beta, shares = _beta(parameters), ((actions - low) / span).clamp(_EDGE, 1 - _EDGE)
        return beta.log_prob(shares).sum(-1), beta.entropy().mean(-1)

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        return torch.distributions.kl_divergence(_beta(parameters), _beta(others)).sum(-1)

    def _stretched(self, shares: np.ndarray) -> np.ndarray:
        return (self._low + shares * self._span).astype(np.float32)


def _shapes(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    alphas, betas = np.split(1 + np.logaddexp(0, parameters), 2, axis=1)
    return alphas, betas


def _beta(parameters: Tensor) -> torch.distributions.Beta:
    alphas, betas = (1 + functional.softplus(parameters)).chunk(2, dim=-1)
    return torch.distributions.Beta(alphas, betas, validate_args=False)


class BetaAndChoices:
    """An action is `count` numbers in [0, 1], then one choice of each size."""

    def __init__(self, count: int, sizes: Sequence[int]) -> None:
        self._count, self._beta = count, Beta(spaces.Box(0, 1, (count,)))
        self._choices = MultiCategorical(np.array(sizes), np.zeros(len(sizes), np.int64))
        self._first, self._rest = np.s_[..., : 2 * count], np.s_[..., 2 * count :]
        self.size = self._beta.size + self._choices.size

    def head(self, inputs: int) -> nn.Module:
        return orthogonal_linear(inputs, self.size)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        numbers = self._beta.sample(parameters[self._first], rng)
        return np.hstack(
            [numbers, self._choices.sample(parameters[self._rest], rng)], dtype=np.float32
        )

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        numbers = self._beta.mode(parameters[self._first])
        return np.hstack([numbers, self._choices.mode(parameters[self._rest])], dtype=np.float32)

    def mode_tensor(self, parameters: Tensor) -> Tensor:
        choices = self._choices.mode_tensor(parameters[self._rest]).to(parameters)
        return torch.cat([self._beta.mode_tensor(parameters[self._first]), choices], dim=1)

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        numbers = self._beta.evaluate(parameters[self._first], actions[..., : self._count])
        choices = self._choices.evaluate(parameters[self._rest], actions[..., self._count :].long())
        return numbers[0] + choices[0], numbers[1] + choices[1]

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        numbers = self._beta.kl(parameters[self._first], others[self._first])
        return numbers + self._choices.kl(parameters[self._rest], others[self._rest])
