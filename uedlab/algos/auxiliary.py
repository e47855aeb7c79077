"""The hook for losses beside the policy gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from uedlab.algos.batch import Batch
from uedlab.envs.vector import VectorEnv
from uedlab.models.network import ActorCritic, Network


class Outputs(NamedTuple):
    """What the network gave for a minibatch, with gradients.

    Attributes:
        logits: (T, N, policy_size) logits, or for a Box the distribution's parameters.
        values: (T, N) the critic's outputs.
        features: (T, N, `network.rnn.output_size`) what the heads read. None unless the network
            is an `ActorCritic` with the usual `unroll`.
    """

    logits: Tensor
    values: Tensor
    features: Tensor | None

    @classmethod
    def of(cls, network: Network, batch: Batch) -> "Outputs":
        """Unroll a network over a minibatch.

        Args:
            network: The network.
            batch: The minibatch.

        Returns:
            Its outputs.
        """
        if not has_features(network):
            return cls(*network.unroll(batch.inputs, batch.hidden_state, batch.starts), None)
        features = network.unroll_core(batch.inputs, batch.hidden_state, batch.starts)
        return cls(*network.unroll_heads(features, batch.inputs), features)


def has_features(network: Network) -> TypeGuard[ActorCritic]:
    """Whether the network gives its core's outputs, which auxiliary losses read."""
    return type(network).unroll is ActorCritic.unroll


class AuxiliaryLoss(nn.Module, ABC):
    """A term that is added to an agent's loss in every minibatch. Give it to `agent.add_loss`.

    Any layers of its own are trained beside the network, with the same kind of optimiser, and are
    saved in checkpoints. They are not part of the policy.

    Args:
        name: The logs get the column `<role>_<name>_loss`, such as `agent_recall_loss`.
        coef: The term's weight.
    """

    def __init__(self, name: str, coef: float = 1.0) -> None:
        super().__init__()
        self.name = name
        self.coef = coef

    def targets(self, env: VectorEnv) -> np.ndarray | None:
        """Anything to record before each step of a rollout.

        Args:
            env: The domain's own env.

        Returns:
            (N, ...) values, which `loss` finds in `batch.extras[name]`. None records nothing.
        """
        return None

    def _prepared(self, batch: Batch) -> Batch:
        """The batch, with more `extras` for whatever `loss` needs from neighbouring steps."""
        return batch

    @abstractmethod
    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        """Work out the term for one minibatch.

        Args:
            batch: The minibatch.
            outputs: What the network gave for it.

        Returns:
            A scalar, before the term's weight, or None to leave it out of this minibatch.
        """


class Cloning(AuxiliaryLoss):
    """KL(another network's policy || the agent's own), whenever `model` gives that network."""

    def __init__(self, model: Callable[[], Network | None], coef: float) -> None:
        super().__init__("cloning", coef)
        self._model = model

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        model = self._model()
        if model is None:
            return None
        with torch.no_grad():
            wanted, _ = model.unroll(
                batch.inputs, torch.zeros_like(batch.hidden_state), batch.starts
            )
        return model.distribution.kl(wanted, outputs.logits).mean()
