"""What policy-gradient learners share: batches, the optimiser step and statistics."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.optimizers import Optimizer
from uedlab.algos.popart import PopArt
from uedlab.algos.recall import Recall, can_recall
from uedlab.algos.rollout import Rollout
from uedlab.arguments import LearnerSettings
from uedlab.models.network import Network
from uedlab.util.errors import Diverged
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.state import Stateful

# A network to be pulled towards, and the weight of KL(its policy || ours) in the loss.
Imitation = tuple[Network, float]


@dataclass
class Batch:
    """Tensors indexed [step][lane], but for `state`, the lanes' memory before the first step."""

    inputs: dict[str, Tensor]
    state: Tensor
    starts: Tensor
    actions: Tensor
    old_log_probs: Tensor
    old_values: Tensor
    targets: Tensor
    advantages: Tensor
    answers: Tensor | None = None

    @classmethod
    def of(cls, rollout: Rollout, network: Network, ranks: Ranks = ALONE) -> "Batch":
        own = ranks.own(rollout.starts.shape[1])
        arrays = rollout.starts, rollout.actions, rollout.policies, rollout.values, rollout.targets
        starts, actions, policies, values, targets = (
            torch.as_tensor(array[:, own], device=network.device) for array in arrays
        )
        log_probs, _ = network.distribution.evaluate(policies, actions)
        per_step = starts, actions, log_probs, values, targets, targets - values
        return cls(rollout.inputs, rollout.first_state, *per_step, rollout.answers)

    def split(self, parts: int, rng: np.random.Generator) -> Iterator["Batch"]:
        """Shuffled minibatches: whole lanes if there is memory, else single steps."""
        if parts == 1:
            yield self
            return
        batch = self
        if self.state.shape[1] == 0:
            batch = self._mapped(lambda tensor: tensor.flatten(0, 1)[None])
            batch.state = self.state.new_zeros(self.starts.numel(), 0)
        order = torch.as_tensor(rng.permutation(len(batch.state)), device=self.state.device)
        for lanes in order.split(max(len(order) // parts, 1)):
            part = batch._mapped(partial(torch.index_select, dim=1, index=lanes))
            yield replace(part, state=batch.state[lanes])

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        inputs = {name: change(tensor) for name, tensor in self.inputs.items()}
        per_step = (self.starts, self.actions, self.old_log_probs, self.old_values, self.targets)
        changed = Batch(inputs, self.state, *map(change, (*per_step, self.advantages)))
        return replace(changed, answers=None if self.answers is None else change(self.answers))


class Learner(Stateful, ABC):
    """Trains one network. A subclass says which minibatches it takes and what their loss is."""

    saved = ("popart", "recall")
    saved_optionally = ("recall",)

    def __init__(
        self,
        network: Network,
        settings: LearnerSettings,
        ranks: Ranks = ALONE,
        questions: np.ndarray | None = None,
    ) -> None:
        """`questions` are the weights of the rollouts' answers in the recall loss."""
        self.network, self.settings, self.ranks = network, settings, ranks
        self.optimizer = Optimizer(network.parameters(), settings)
        self.popart = PopArt(network.value_layer, ranks=ranks) if settings.use_popart else None
        self.recall: Recall | None = None
        if questions is not None and can_recall(network):
            self.recall = Recall(network, questions, settings)
        # The share of the budget that is spent. The training loop keeps it current.
        self.progress = 0.0

    def true_values(self, outputs: Tensor) -> np.ndarray:
        """The critic's outputs in the units of the rewards."""
        values = outputs.cpu().numpy()
        return self.popart.denormalize(values) if self.popart else values

    @abstractmethod
    def minibatches(self, batch: Batch, rng: np.random.Generator) -> Iterator[Batch]: ...

    @abstractmethod
    def losses(self, batch: Batch, log_probs: Tensor, values: Tensor) -> dict[str, Tensor]:
        """`pg_loss`, `value_loss`, and any statistics to log."""

    @property
    def lr(self) -> float:
        decay = self.settings.lr_decay_fraction
        return self.settings.lr * (min(1, (1 - self.progress) / decay) if decay else 1)

    def update(
        self, rollout: Rollout, rng: np.random.Generator, imitate: Imitation | None = None
    ) -> dict[str, float]:
        """Learn from one rollout. Returns statistics, averaged over the minibatches."""
        parts = self.minibatches(Batch.of(rollout, self.network, self.ranks), rng)
        steps = [self.step(part, imitate) for part in parts]
        stats = {name: sum(step[name] for step in steps) / len(steps) for name in steps[0]}
        if (variance := float(rollout.targets.var())) > 0:
            unexplained = float((rollout.targets - rollout.values).var())
            stats["explained_variance"] = 1 - unexplained / variance
        return {**stats, "lr": self.lr}

    def step(self, batch: Batch, imitate: Imitation | None = None) -> dict[str, float]:
        settings, network = self.settings, self.network
        if self.popart:
            self.popart.update(batch.targets)
            targets, old_values = map(self.popart.normalize, (batch.targets, batch.old_values))
            batch = replace(batch, targets=targets, old_values=old_values)
        policies, values, recall_loss = self._unroll(batch)
        log_probs, entropies = network.distribution.evaluate(policies, batch.actions)
        terms = {**self.losses(batch, log_probs, values), "dist_entropy": entropies.mean()}
        loss = (
            settings.policy_loss_coef * terms["pg_loss"]
            + settings.value_loss_coef * terms["value_loss"]
            - settings.entropy_coef * terms["dist_entropy"]
        )
        if recall_loss is not None:
            terms["recall_loss"], loss = recall_loss, loss + settings.recall_coef * recall_loss
        if imitate:
            other, weight = imitate
            with torch.no_grad():
                wanted, _ = other.unroll(batch.inputs, torch.zeros_like(batch.state), batch.starts)
            terms["cloning_loss"] = network.distribution.kl(wanted, policies).mean()
            loss = loss + weight * terms["cloning_loss"]
        return self.descend(loss, terms)

    def _unroll(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        if self.recall and batch.answers is not None:
            return self.recall.unroll(batch.inputs, batch.state, batch.starts, batch.answers)
        return *self.network.unroll(batch.inputs, batch.state, batch.starts), None

    def descend(self, loss: Tensor, terms: dict[str, Tensor]) -> dict[str, float]:
        """One clipped optimiser step. Returns the terms' values and the gradient's norm."""
        settings, network = self.settings, self.network
        optimizers = [self.optimizer, *([self.recall.optimizer] if self.recall else [])]
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        loss, terms = loss.detach(), {name: term.detach() for name, term in terms.items()}
        gradients = [gradient for optimizer in optimizers for gradient in optimizer.gradients()]
        self.ranks.average([*gradients, loss, *terms.values()])
        limit = settings.max_grad_norm if settings.max_grad_norm > 0 else math.inf
        terms["grad_norm"] = torch.nn.utils.clip_grad_norm_(network.parameters(), limit)
        stats = {name: term.item() for name, term in terms.items()}
        if not math.isfinite(loss.item() + stats["grad_norm"]):
            raise Diverged("the loss or its gradient is not finite")
        for optimizer in optimizers:
            optimizer.step(self.lr)
        return stats
