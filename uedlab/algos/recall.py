"""An auxiliary loss: the student's memory must answer yes/no questions about its episode.

A sparse reward says little about what is worth remembering; these answers say it at every step.
They are targets only. The student never reads them, and the head is not part of the policy.
"""

from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uedlab.algos.optimizers import Optimizer
from uedlab.arguments import LearnerSettings
from uedlab.models.layers import orthogonal_linear
from uedlab.models.network import ActorCritic, Network
from uedlab.util.state import Stateful


def can_recall(network: Network) -> TypeGuard[ActorCritic]:
    """Whether it has a core whose outputs the usual `unroll` reads."""
    return type(network).unroll is ActorCritic.unroll and network.state_size > 0


class Recall(Stateful):
    """One linear layer on the core's output, with an optimiser of its own."""

    saved = ("head", "optimizer")

    def __init__(
        self, network: ActorCritic, weights: np.ndarray, settings: LearnerSettings
    ) -> None:
        self._network = network
        self._weights = torch.tensor(weights, dtype=torch.float32, device=network.device)
        self.head = orthogonal_linear(network.rnn.output_size, len(weights), 0.1).to(network.device)
        self.optimizer = Optimizer(self.head.parameters(), settings)

    def unroll(
        self, inputs: dict[str, Tensor], state: Tensor, starts: Tensor, answers: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The network's `unroll`, and the weighted cross-entropy of its answers."""
        memory = self._network.unroll_core(inputs, state, starts)
        logits = self.head(memory)
        each = functional.binary_cross_entropy_with_logits(
            logits, answers.float(), reduction="none"
        )
        return *self._network.unroll_heads(memory, inputs), (each @ self._weights).mean()
