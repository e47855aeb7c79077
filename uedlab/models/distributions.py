"""Action distributions. They hold no state: a network's policy output is their parameters."""

from typing import Protocol

import numpy as np
from gymnasium import spaces
from numba import njit
from torch import Tensor

from uedlab.util.errors import UserError


class Distribution(Protocol):
    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """One action per row. NumPy draws it, so that a seed means the same on every device."""

    def mode(self, parameters: np.ndarray) -> np.ndarray: ...

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities and the entropies."""

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        """KL(parameters || others), per row."""


class Categorical:
    """Parameters are logits."""

    def sample(self, parameters: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return _invert_softmax(parameters, rng.random(len(parameters)))

    def mode(self, parameters: np.ndarray) -> np.ndarray:
        return parameters.argmax(axis=-1)

    def evaluate(self, parameters: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        # With actions on the first axis, torch vectorises over the batch, not over a few logits.
        log_probs = parameters.movedim(-1, 0).contiguous().log_softmax(0)
        return log_probs.gather(0, actions[None])[0], -(log_probs.exp() * log_probs).sum(0)

    def kl(self, parameters: Tensor, others: Tensor) -> Tensor:
        log_probs = parameters.log_softmax(-1)
        return (log_probs.exp() * (log_probs - others.log_softmax(-1))).sum(-1)


@njit(cache=True)
def _invert_softmax(logits: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    rows, choices = logits.shape
    actions = np.zeros(rows, np.int64)
    cumulative = np.empty(choices)
    for row in range(rows):
        largest, total = logits[row, 0], 0.0
        for choice in range(choices):
            largest = max(largest, logits[row, choice])
        for choice in range(choices):
            total += np.exp(logits[row, choice] - largest)
            cumulative[choice] = total
        for choice in range(choices - 1):
            actions[row] += cumulative[choice] <= uniforms[row] * total
    return actions


def distribution_for(space: spaces.Space) -> tuple[Distribution, int]:
    """The distribution over an action space, and how many parameters it takes."""
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return Categorical(), int(space.n)
    raise UserError(f"the action space {space} is not supported; use Discrete(n).")
