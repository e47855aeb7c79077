"""What policy-gradient learners share: the total loss, the optimiser step and statistics."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from uedlab.algos.auxiliary import AuxiliaryLoss, Outputs
from uedlab.algos.batch import Batch
from uedlab.algos.optimizers import Optimizer
from uedlab.algos.rollout import Rollout
from uedlab.arguments import LearnerSettings
from uedlab.envs.vector import VectorEnv
from uedlab.models.network import Network
from uedlab.util.errors import Diverged, UserError
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.state import Stateful

Values = TypeVar("Values", Tensor, np.ndarray)
_SMALLEST_DEBIAS, _SMALLEST_VARIANCE = 1e-5, 0.01


class PopArt(Stateful):
    """Running moments of the targets. `layer` is the critic's last, rescaled as they move."""

    saved = ("first", "second", "debias")

    def __init__(self, layer: nn.Linear, beta: float = 0.99999, ranks: Ranks = ALONE) -> None:
        self._layer, self._beta, self._ranks = layer, beta, ranks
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
        old_mean, old_std, share = self.mean, self.std, 1 - self._beta
        self._ranks.average([first := targets.mean(), second := targets.square().mean()])
        self.first += share * (first.item() - self.first)
        self.second += share * (second.item() - self.second)
        self.debias += share * (1 - self.debias)
        self._layer.weight.mul_(old_std / self.std)
        self._layer.bias.mul_(old_std).add_(old_mean - self.mean).div_(self.std)

    def normalize(self, values: Values) -> Values:
        return (values - self.mean) / self.std

    def denormalize(self, values: Values) -> Values:
        return values * self.std + self.mean


class Learner(Stateful, ABC):
    """Trains one network. A subclass says which minibatches it takes and what their loss is.

    Args:
        network: The network to train.
        settings: The learning flags, as the section with which the learner was registered.
        ranks: The processes whose gradients are averaged.
    """

    saved = ("popart", "auxiliary_optimizers")

    def __init__(self, network: Network, settings: LearnerSettings, ranks: Ranks = ALONE) -> None:
        self.network, self.settings, self.ranks = network, settings, ranks
        self.optimizer = Optimizer(network.parameters(), settings)
        self.popart = PopArt(network.value_layer, ranks=ranks) if settings.use_popart else None
        self.auxiliary: dict[str, AuxiliaryLoss] = {}
        self.auxiliary_optimizers: dict[str, Optimizer] = {}
        # The share of the budget that is spent. The training loop keeps it current.
        self.progress = 0.0

    @abstractmethod
    def minibatches(self, batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
        """Cut a rollout into the minibatches of one update.

        Args:
            batch: The whole rollout.
            rng: The source of any shuffling.

        Yields:
            Minibatches, each of which gets one optimiser step.
        """

    @abstractmethod
    def losses(self, batch: Batch, log_probs: Tensor, values: Tensor) -> dict[str, Tensor]:
        """A minibatch's losses.

        Args:
            batch: The minibatch.
            log_probs: (T, N) the actions' log-probabilities now.
            values: (T, N) the critic's outputs now.

        Returns:
            The scalars `pg_loss` and `value_loss`, and any others to log.
        """

    @property
    def lr(self) -> float:
        """The learning rate now."""
        decay = self.settings.lr_decay_fraction
        return self.settings.lr * (min(1, (1 - self.progress) / decay) if decay else 1)

    def add_loss(self, loss: AuxiliaryLoss) -> None:
        """Add a term to every minibatch's loss from now on.

        Args:
            loss: The term. Its name must be new to this learner.
        """
        if loss.name in (*self.auxiliary, "pg", "value"):
            raise UserError(f"the agent already has a loss named {loss.name!r}.")
        self.auxiliary[loss.name] = loss.to(self.network.device)
        shared = set(self.network.parameters())
        if own := [one for one in loss.parameters() if one not in shared]:
            self.auxiliary_optimizers[loss.name] = Optimizer(own, self.settings)

    def auxiliary_targets(
        self, env: VectorEnv, wrapped: Mapping[str, VectorEnv] | None = None
    ) -> dict[str, np.ndarray]:
        """Gather what the auxiliary losses want recorded before a step.

        Args:
            env: The domain's own env.
            wrapped: By a loss's name, what it gets in place of `env`.

        Returns:
            By the loss's name, (N, ...) targets.
        """
        envs = wrapped or {}
        each = ((name, loss.targets(envs.get(name, env))) for name, loss in self.auxiliary.items())
        return {name: np.array(targets) for name, targets in each if targets is not None}

    def true_values(self, outputs: np.ndarray) -> np.ndarray:
        """Undo PopArt's scaling, if it is on.

        Args:
            outputs: The critic's outputs, in any shape.

        Returns:
            The same in the units of the rewards.
        """
        return self.popart.denormalize(outputs) if self.popart else outputs

    def update(self, rollout: Rollout, rng: np.random.Generator) -> dict[str, float]:
        """Learn from one rollout.

        Args:
            rollout: The steps to learn from.
            rng: The source of any shuffling.

        Returns:
            Losses and statistics by name, averaged over the minibatches.
        """
        each: dict[str, list[float]] = {}
        for part in self.minibatches(Batch.of(rollout, self.network, self.ranks), rng):
            for name, value in self.step(part).items():
                each.setdefault(name, []).append(value)
        stats = {name: sum(values) / len(values) for name, values in each.items()}
        if (variance := float(rollout.targets.var())) > 0:
            unexplained = float((rollout.targets - rollout.values).var())
            stats["explained_variance"] = 1 - unexplained / variance
        return {**stats, "lr": self.lr}

    def step(self, batch: Batch) -> dict[str, float]:
        """Take one optimiser step.

        Args:
            batch: A minibatch.

        Returns:
            Its losses and statistics by name.
        """
        if self.popart:
            self.popart.update(batch.targets)
            targets, old_values = map(self.popart.normalize, (batch.targets, batch.old_values))
            batch = replace(batch, targets=targets, old_values=old_values)
        outputs = Outputs.of(self.network, batch)
        loss, terms = self._objective(batch, outputs)
        for name, auxiliary in self.auxiliary.items():
            if (term := auxiliary.loss(batch, outputs)) is not None:
                terms[f"{name}_loss"], loss = term, loss + auxiliary.coef * term
        return self.descend(loss, terms)

    def _objective(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss without auxiliary terms, and what to log of it."""
        settings = self.settings
        log_probs, entropies = self.network.distribution.evaluate(outputs.logits, batch.actions)
        terms = {**self.losses(batch, log_probs, outputs.values), "dist_entropy": entropies.mean()}
        loss = (
            settings.policy_loss_coef * terms["pg_loss"]
            + settings.value_loss_coef * terms["value_loss"]
            - settings.entropy_coef * terms["dist_entropy"]
        )
        return loss, terms

    def descend(self, loss: Tensor, terms: dict[str, Tensor]) -> dict[str, float]:
        """Take one optimiser step down a loss, with the gradient clipped.

        Args:
            loss: The scalar to lower.
            terms: Scalars to log, by name.

        Returns:
            The terms' values, and `grad_norm`.
        """
        optimizers = [self.optimizer, *self.auxiliary_optimizers.values()]
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        loss, terms = loss.detach(), {name: term.detach() for name, term in terms.items()}
        gradients = [gradient for optimizer in optimizers for gradient in optimizer.gradients()]
        self.ranks.average([*gradients, loss, *terms.values()])
        terms["grad_norm"] = self.optimizer.clip(self.settings.max_grad_norm)
        stats = {name: term.item() for name, term in terms.items()}
        if not math.isfinite(loss.item() + stats["grad_norm"]):
            raise Diverged("the loss or its gradient is not finite")
        for optimizer in optimizers:
            optimizer.step(self.lr)
        return stats

    def state_dict(self) -> dict[str, Any]:
        layers = nn.ModuleDict(self.auxiliary).state_dict()
        return {**super().state_dict(), "auxiliary": dict(layers)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        nn.ModuleDict(self.auxiliary).load_state_dict(state["auxiliary"])
