"""What policy-gradient learners share: the total loss, the optimiser step and statistics."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from uedlab.algos.auxiliary import AuxiliaryLoss, Outputs
from uedlab.algos.batch import Batch
from uedlab.algos.fused_step import FusedStep, can_fuse
from uedlab.algos.optimizers import Optimizer
from uedlab.algos.popart import PopArt
from uedlab.algos.rollout import Rollout
from uedlab.arguments import LearnerSettings
from uedlab.envs.vector import VectorEnv
from uedlab.models.network import Network
from uedlab.util.errors import Diverged, UserError
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.state import Stateful


class Learner(Stateful, ABC):
    """Trains one network. A subclass says which minibatches it takes and what their loss is.

    Args:
        network: The network to train.
        settings: The learning flags, as the section with which the learner was registered.
        ranks: The processes whose gradients are averaged.
    """

    saved = ("popart", "auxiliary_optimizers")

    def __init__(self, network: Network, settings: LearnerSettings, ranks: Ranks = ALONE) -> None:
        self.network = network
        self.settings = settings
        self.ranks = ranks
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
        if not decay:
            return self.settings.lr
        return self.settings.lr * min(1, (1 - self.progress) / decay)

    @property
    def _optimizers(self) -> list[Optimizer]:
        """The network's, and then those of the auxiliary losses' own layers."""
        return [self.optimizer, *self.auxiliary_optimizers.values()]

    def add_loss(self, loss: AuxiliaryLoss) -> None:
        """Add a term to every minibatch's loss from now on.

        Args:
            loss: The term. Its name must be new to this learner.
        """
        if loss.name in (*self.auxiliary, "pg", "value"):
            raise UserError(f"the agent already has a loss named {loss.name!r}.")
        self.auxiliary[loss.name] = loss.to(self.network.device)
        shared = set(self.network.parameters())
        weights = [weight for weight in loss.parameters() if weight not in shared]
        if weights:
            self.auxiliary_optimizers[loss.name] = Optimizer(weights, self.settings)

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
        gathered = {}
        for name, loss in self.auxiliary.items():
            targets = loss.targets(envs.get(name, env))
            if targets is not None:
                gathered[name] = np.array(targets)
        return gathered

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
        batch = Batch.of(rollout, self.network, self.ranks)
        # Both do the same. The first traces `_objective`, and runs it as native code.
        step = FusedStep(self) if can_fuse(self) else self.step
        logged: dict[str, list[float]] = {}
        for minibatch in self.minibatches(batch, rng):
            for name, value in step(minibatch).items():
                logged.setdefault(name, []).append(value)

        stats = {name: sum(values) / len(values) for name, values in logged.items()}
        variance = float(rollout.targets.var())
        if variance > 0:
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
        batch = self._prepared(self._rescaled(batch))
        outputs = Outputs.of(self.network, batch)
        loss, terms = self._objective(batch, outputs)
        return self.descend(loss, terms)

    def _rescaled(self, batch: Batch) -> Batch:
        """With PopArt, move its moments, and put the batch's values in the critic's units."""
        if not self.popart:
            return batch
        self.popart.update(batch.targets)
        targets = self.popart.normalize(batch.targets)
        return replace(batch, targets=targets, old_values=self.popart.normalize(batch.old_values))

    def _prepared(self, batch: Batch) -> Batch:
        for auxiliary in self.auxiliary.values():
            batch = auxiliary._prepared(batch)
        return batch

    def _objective(self, batch: Batch, outputs: Outputs) -> tuple[Tensor, dict[str, Tensor]]:
        """The whole loss, and its terms to log."""
        settings = self.settings
        log_probs, entropies = self.network.distribution.evaluate(outputs.logits, batch.actions)
        terms = {**self.losses(batch, log_probs, outputs.values), "dist_entropy": entropies.mean()}
        loss = (
            settings.policy_loss_coef * terms["pg_loss"]
            + settings.value_loss_coef * terms["value_loss"]
            - settings.entropy_coef * terms["dist_entropy"]
        )
        for name, auxiliary in self.auxiliary.items():
            term = auxiliary.loss(batch, outputs)
            if term is not None:
                terms[f"{name}_loss"] = term
                loss = loss + auxiliary.coef * term
        return loss, terms

    def descend(self, loss: Tensor, terms: dict[str, Tensor]) -> dict[str, float]:
        """Take one optimiser step down a loss, with the gradient clipped.

        Args:
            loss: The scalar to lower.
            terms: Scalars to log, by name.

        Returns:
            The terms' values, and `grad_norm`.
        """
        optimizers = self._optimizers
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()

        loss = loss.detach()
        terms = {name: term.detach() for name, term in terms.items()}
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
