"""Action distributions. They hold no state: a network's policy output is their parameters."""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import add
from typing import Protocol

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.functional import logsigmoid

from uedlab.models.core import orthogonal_linear
from uedlab.models.inputs import bounds_of, centre_and_scale
from uedlab.native import backend
from uedlab.util.errors import UserError

# Whole numbers with more values than this are drawn from a bell curve, not picked from a list.
_MOST_CHOICES = 32
# Wider draws are often clipped, which pulls the mean past the best action and onto a bound.
_LOG_STD_IN_BOX = -1.0
# In place of a masked action's minus infinity, which times its chance of 0 would be NaN.
LEAST_LOG_PROB = -1e30
_EDGE = 1e-6


class Distribution(Protocol):
    """How a network's outputs become actions."""

    # How many parameters it takes.
    size: int

    def head(self, inputs: int) -> nn.Module:
        """A new last layer that outputs the parameters."""

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One action per row. NumPy draws it, so that a seed means the same on every device."""

    def mode(self, parameters: np.ndarray) -> np.ndarray: ...

    def mode_tensor(self, parameters: Tensor) -> Tensor:
        """`mode` in torch, for an exported file: (N, numbers in an action), not yet rounded."""

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the entropies."""

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        """KL(parameters || others), per row."""


class Categorical:
    """Parameters are logits. One of minus infinity masks its action."""

    def __init__(self, size: int) -> None:
        self.size = size

    def head(self, inputs: int) -> nn.Module:
        return orthogonal_linear(inputs, self.size, gain=0.01)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return backend().draw_choices(parameters, rng.random(len(parameters)))

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        return parameters.argmax(axis=-1)

    def mode_tensor(self, parameters: Tensor) -> Tensor:
        return parameters.argmax(dim=1, keepdim=True)

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        log_probs = backend().log_softmax(parameters).clamp(min=LEAST_LOG_PROB)
        chosen = log_probs.gather(-1, actions[..., None].long())[..., 0]
        return chosen, -(log_probs.exp() * log_probs).sum(-1)

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        own, theirs = (x.log_softmax(-1).clamp(min=LEAST_LOG_PROB) for x in (parameters, others))
        return (own.exp() * (own - theirs)).sum(-1)


class MultiCategorical:
    """Independent choices, each counted from its `start`. Parameters are their logits, joined."""

    def __init__(self, sizes: np.ndarray, start: np.ndarray) -> None:
        self._start = start.astype(np.int64)
        self.size = int(sizes.sum())
        ends = sizes.ravel().cumsum().tolist()
        self._parts = [
            (Categorical(end - first), slice(first, end)) for first, end in pairwise([0, *ends])
        ]

    def head(self, inputs: int) -> nn.Module:
        return orthogonal_linear(inputs, self.size, gain=0.01)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._joined([part.sample(parameters[:, span], rng) for part, span in self._parts])

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        return self._joined([part.mode(parameters[:, span]) for part, span in self._parts])

    def mode_tensor(self, parameters: Tensor) -> Tensor:
        picks = [part.mode_tensor(parameters[:, span]) for part, span in self._parts]
        return torch.cat(picks, dim=1) + torch.tensor(self._start.ravel())

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        start = torch.as_tensor(self._start.ravel(), device=actions.device)
        picks = actions.long().reshape(*parameters.shape[:-1], -1) - start
        each = [
            part.evaluate(parameters[..., span], picks[..., index])
            for index, (part, span) in enumerate(self._parts)
        ]
        log_probs, entropies = zip(*each, strict=True)
        return reduce(add, log_probs), reduce(add, entropies)

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        each = [part.kl(parameters[..., span], others[..., span]) for part, span in self._parts]
        return torch.stack(each).sum(0)

    def _joined(self, picks: list[np.ndarray]) -> np.ndarray:
        return np.stack(picks, axis=1).reshape(-1, *self._start.shape) + self._start


class Gaussian:
    """Parameters are means, then log deviations. Samples are neither squashed nor clipped."""

    first_log_std = 0.0

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self.size = 2 * math.prod(shape)
        # An action is `centre + scale * x`, where x is in the parameters' units.
        self.centre = np.zeros(shape)
        self.scale = np.ones(shape)

    def head(self, inputs: int) -> nn.Module:
        return _GaussianHead(inputs, self.size // 2, self.first_log_std)

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means = parameters[:, : self.size // 2]
        logs = parameters[:, self.size // 2 :]
        drawn = means + np.exp(logs) * rng.standard_normal(means.shape, np.float32)
        return drawn.reshape(-1, *self._shape)

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        return parameters[:, : self.size // 2].reshape(-1, *self._shape)

    def mode_tensor(self, parameters: Tensor) -> Tensor:
        centre, scale = (torch.tensor(x.ravel()).to(parameters) for x in (self.centre, self.scale))
        return centre + scale * parameters[:, : self.size // 2]

    def in_units(self, actions: Tensor) -> Tensor:
        """Actions in the units of the parameters."""
        actions = actions if actions.is_floating_point() else actions.float()
        centre, scale = (torch.as_tensor(x).to(actions) for x in (self.centre, self.scale))
        return (actions - centre) / scale

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        means, logs = parameters.chunk(2, dim=-1)
        errors = (actions.reshape(means.shape) - means) / logs.exp()
        count = means.shape[-1]
        spread = logs.sum(-1) + count * math.log(2 * math.pi) / 2
        return errors.square().sum(-1) * -0.5 - spread, spread + count / 2

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        return torch.distributions.kl_divergence(_normal(parameters), _normal(others)).sum(-1)


class ScaledGaussian(Gaussian):
    """A Gaussian whose parameters are in units that put the box's bounds at -1 and 1.

    Actions are in the box's own units. Log-probabilities and entropies are in the scaled ones.
    """

    first_log_std = _LOG_STD_IN_BOX

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space.shape or ())
        dtype = np.result_type(space.dtype, np.float32)
        self.centre, self.scale = (part.astype(dtype) for part in centre_and_scale(space))

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.centre + self.scale * super().sample(parameters, rng)

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * super().mode(parameters)

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        return super().evaluate(parameters, self.in_units(actions).to(parameters))


class RoundedLogistic(Gaussian):
    """Whole numbers in a box: a logistic draw, scaled to the box, rounded and clipped.

    Log-probabilities are exact. Entropies and divergences are those of the Gaussian with the same
    parameters, which this curve is made to resemble.
    """

    first_log_std = _LOG_STD_IN_BOX

    def __init__(self, space: spaces.Box) -> None:
        super().__init__(space.shape)
        self._low, self._high = (end.astype(float).ravel() for end in (space.low, space.high))
        self.centre, self.scale = (part.ravel() for part in centre_and_scale(space))
        # A logistic curve of this scale has a deviation of 1.
        self._spread = self.scale * 3**0.5 / math.pi

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        means, logs = np.split(parameters, 2, axis=1)
        return self._rounded(means, self._spread * np.exp(logs) * rng.logistic(size=means.shape))

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        return self._rounded(parameters[:, : self.size // 2], 0)

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        constants = self._low, self._high, self.centre, self.scale, self._spread
        low, high, centre, scale, spread = torch.as_tensor(np.stack(constants)).to(parameters)
        means, logs = parameters.chunk(2, dim=-1)
        actions = actions.reshape(means.shape).to(means)
        step = 1 / (spread * logs.exp())
        middle = (actions - centre - scale * means) * step
        # The mass between half a step below and above, or all that lies beyond a bound.
        has_above = actions < high
        has_below = actions > low
        log_probs = (
            has_above * logsigmoid(middle + step / 2)
            + has_below * logsigmoid(step / 2 - middle)
            + (has_above & has_below) * (-(-step).expm1()).log()
        )
        return log_probs.sum(-1), _normal(parameters).entropy().sum(-1)

    def _rounded(self, means: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        whole = np.rint(self.centre + self.scale * means + noise).clip(self._low, self._high)
        return whole.astype(np.int64).reshape(-1, *self._shape)


def _normal(parameters: Tensor) -> torch.distributions.Normal:
    means, logs = parameters.chunk(2, dim=-1)
    return torch.distributions.Normal(means, logs.exp(), validate_args=False)


class _GaussianHead(nn.Module):
    """The log deviations are free parameters, the same in every state."""

    def __init__(self, inputs: int, outputs: int, log_std: float = 0.0) -> None:
        super().__init__()
        self.mean = orthogonal_linear(inputs, outputs, gain=1)
        self.log_std = nn.Parameter(torch.full((outputs,), log_std))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([self.mean(features), self.log_std.expand(features.shape[0], -1)], dim=1)


def distribution_for(space: spaces.Space) -> Distribution:
    """The distribution that suits an action space."""
    if isinstance(space, spaces.Discrete):
        if space.start == 0:
            return Categorical(int(space.n))
        return MultiCategorical(np.array(space.n), np.array(space.start))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(space.nvec, space.start)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return Gaussian(space.shape)
    if isinstance(space, spaces.Box):
        low, high = bounds_of(space)
        counts = high - low + 1
        if counts.max() <= _MOST_CHOICES:
            return MultiCategorical(counts.astype(np.int64), low)
        return RoundedLogistic(space)
    raise UserError(f"the action space {space} is not Discrete, MultiDiscrete or a Box.")


class Beta:
    """Alphas, then betas, are 1 + softplus of the parameters. A draw is stretched over the box.

    As in dcd, it is scored in [0, 1], and the entropy is a mean over the dimensions.
    """

    def __init__(self, space: spaces.Box) -> None:
        self._low = space.low
        self._span = space.high - space.low
        self.size = 2 * len(space.low)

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
        beta = _beta(parameters)
        shares = ((actions - low) / span).clamp(_EDGE, 1 - _EDGE)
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
        self._count = count
        self._beta = Beta(spaces.Box(0, 1, (count,)))
        self._choices = MultiCategorical(np.array(sizes), np.zeros(len(sizes), np.int64))
        self._first = np.s_[..., : 2 * count]
        self._rest = np.s_[..., 2 * count :]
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
