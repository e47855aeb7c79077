"""Labelled steps, and the supervised passes over them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.agent import Agent


@dataclass
class Examples:
    """Whole episodes, end to end. A step of weight 0 only feeds the hidden state."""

    inputs: dict[str, Tensor]
    actions: Tensor
    weights: Tensor
    starts: Tensor

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        inputs = {name: torch.cat([one.inputs[name] for one in parts]) for name in parts[0].inputs}
        rest = zip(*((one.actions, one.weights, one.starts) for one in parts), strict=True)
        return cls(inputs, *map(torch.cat, rest))

    def at(self, steps: Any, device: torch.device | None = None) -> "Examples":
        inputs = {name: tensor[steps].to(device) for name, tensor in self.inputs.items()}
        return Examples(
            inputs, *(one[steps].to(device) for one in (self.actions, self.weights, self.starts))
        )

    def minibatches(
        self, size: int, recurrent: bool, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Shuffled step numbers, (T, lanes), with -1 for padding."""
        if not recurrent:
            steps = rng.permutation(np.flatnonzero(self.weights.numpy()))
            yield from (steps[None, first : first + size] for first in range(0, len(steps), size))
            return
        firsts = np.flatnonzero(self.starts.numpy())
        lengths = np.diff(firsts, append=len(self))
        # Whole episodes are packed into lanes as long as the longest one.
        lanes, used = [np.full(longest := lengths.max(), -1)], 0
        for episode in rng.permutation(len(firsts)):
            if used + lengths[episode] > longest:
                lanes.append(np.full(longest, -1))
                used = 0
            lanes[-1][used : used + lengths[episode]] = firsts[episode] + np.arange(
                lengths[episode]
            )
            used += lengths[episode]
        width = max(size // longest, 1)
        yield from (np.stack(lanes[i : i + width], axis=1) for i in range(0, len(lanes), width))


def one_pass(
    agent: Agent, parts: Iterable[Examples], batch_size: int, learn: bool = True
) -> dict[str, float]:
    """Minimise the weighted negative log-likelihood of the actions. Returns means over steps."""
    network, learner = agent.network, agent.learner
    sums: dict[str, float] = {}
    total = 0.0
    for part in parts:
        for steps in part.minibatches(batch_size, network.state_size > 0, agent.rng):
            batch = part.at(torch.as_tensor(steps), network.device)
            weights = batch.weights * torch.as_tensor(steps >= 0, device=network.device)
            if not (mass := weights.sum().item()):
                continue
            with torch.set_grad_enabled(learn):
                logits, _ = network.unroll(
                    batch.inputs, network.initial_state(steps.shape[1]), batch.starts
                )
                log_probs, entropies = network.distribution.evaluate(logits, batch.actions)
                terms = {
                    "cloning_loss": -(weights * log_probs).sum() / mass,
                    "dist_entropy": (weights * entropies).sum() / mass,
                }
                loss = terms["cloning_loss"] - learner.settings.entropy_coef * terms["dist_entropy"]
            stats = (
                learner.descend(loss, terms) if learn else {k: v.item() for k, v in terms.items()}
            )
            sums = {name: sums.get(name, 0) + mass * value for name, value in stats.items()}
            total += mass
            agent.trained_steps += int(weights.count_nonzero()) * learn
    return {name: value / total for name, value in sums.items()}


def actions_tensor(actions: np.ndarray) -> Tensor:
    return torch.tensor(actions, dtype=torch.float32 if actions.dtype.kind == "f" else torch.int64)
