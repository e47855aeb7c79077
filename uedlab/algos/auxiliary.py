"""The hook for losses beside the policy gradient, and those that are built in."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from uedlab.algos.batch import Batch
from uedlab.envs.vector import RecallEnv, VectorEnv
from uedlab.models.distributions import Categorical
from uedlab.models.fusing import compiles_networks, has_hooks
from uedlab.models.kernels.rowwise import by_rows
from uedlab.models.layers import orthogonal_linear
from uedlab.models.network import ActorCritic, Network

# The name under which a collector records which observations are repeats.
REPEATS = "/repeats"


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
        self.name, self.coef = name, coef

    def targets(self, env: VectorEnv) -> np.ndarray | None:
        """Anything to record before each step of a rollout.

        Args:
            env: The domain's own env.

        Returns:
            (N, ...) values, which `loss` finds in `batch.extras[name]`. None records nothing.
        """
        return None

    @abstractmethod
    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        """Work out the term for one minibatch.

        Args:
            batch: The minibatch.
            outputs: What the network gave for it.

        Returns:
            A scalar, before the term's weight, or None to leave it out of this minibatch.
        """


class Recall(AuxiliaryLoss):
    """The student's hidden state must answer yes/no questions about its episode.

    A sparse reward says little about what is worth remembering; these answers say it at every
    step. They are targets only, and the student never reads them.
    """

    question_weights: Tensor

    def __init__(self, network: ActorCritic, question_weights: np.ndarray, coef: float) -> None:
        super().__init__("recall", coef)
        weights = torch.tensor(question_weights, dtype=torch.float32)
        self.register_buffer("question_weights", weights, persistent=False)
        self.head = orthogonal_linear(network.rnn.output_size, len(weights), 0.1)

    def targets(self, env: VectorEnv) -> np.ndarray:
        assert isinstance(env, RecallEnv)
        return env.answers()

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        assert outputs.features is not None
        arguments = outputs.features, batch.extras[self.name]
        if compiles_networks() and not has_hooks(self):
            return by_rows(self._errors, *(one.flatten(0, 1) for one in arguments)).mean()
        return self._errors(*arguments).mean()

    def _errors(self, features: Tensor, answers: Tensor) -> Tensor:
        pair = self.head(features), answers.float()
        each = functional.binary_cross_entropy_with_logits(*pair, reduction="none")
        return each @ self.question_weights


class Familiarity(AuxiliaryLoss):
    """The hidden state must say whether the episode has had this observation before, and whether
    it has had the one that its action leads to.

    It trains the memory that exploring needs. Unlike `Recall`, it needs nothing from the domain.
    """

    def __init__(self, network: ActorCritic, coef: float) -> None:
        super().__init__("familiarity", coef)
        self._by_action = type(network.distribution) is Categorical
        answers = 1 + (network.policy_size if self._by_action else 1)
        self.head = orthogonal_linear(network.rnn.output_size, answers, 0.1)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        if REPEATS not in batch.extras:  # a dataset's steps
            return None
        logits, repeats = self.head(outputs.features), batch.extras[REPEATS].float()
        of_next = logits[:-1]
        if self._by_action:
            of_next = of_next.gather(2, batch.actions[:-1, :, None].long())
        errors = functional.binary_cross_entropy_with_logits
        goes_on = (~batch.starts[1:]).float()
        ahead = errors(of_next[..., 0], repeats[1:], goes_on, reduction="sum") / repeats.numel()
        return errors(logits[..., -1], repeats) + ahead


class Cloning(AuxiliaryLoss):
    """KL(another network's policy || the agent's own), whenever `model` gives that network."""

    def __init__(self, model: Callable[[], Network | None], coef: float) -> None:
        super().__init__("cloning", coef)
        self._model = model

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        if (model := self._model()) is None:
            return None
        with torch.no_grad():
            wanted, _ = model.unroll(
                batch.inputs, torch.zeros_like(batch.hidden_state), batch.starts
            )
        return model.distribution.kl(wanted, outputs.logits).mean()
