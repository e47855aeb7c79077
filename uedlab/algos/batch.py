"""A rollout as tensors, and its minibatches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.rollout import Rollout
from uedlab.models.network import Network, with_actions
from uedlab.util.ranks import ALONE, Ranks


@dataclass
class Batch:
    """T steps of N lanes to learn from. Without a recurrent core, a minibatch has T = 1.

    Attributes:
        inputs: By name, (T, N, ...) observations as the network reads them.
        hidden_state: (N, state_size) before the first step.
        starts: (T, N) whether an episode starts at the step.
        actions: (T, N, ...) the actions taken.
        old_log_probs: (T, N) their log-probabilities while acting.
        old_values: (T, N) the values while acting.
        targets: (T, N) value targets.
        advantages: (T, N) advantages.
        extras: By the name of an auxiliary loss, (T, N, ...) what its `targets` gave.
    """

    inputs: dict[str, Tensor]
    hidden_state: Tensor
    starts: Tensor
    actions: Tensor
    old_log_probs: Tensor
    old_values: Tensor
    targets: Tensor
    advantages: Tensor
    extras: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, rollout: Rollout, network: Network, ranks: Ranks = ALONE) -> "Batch":
        """Turn a rollout into tensors.

        Args:
            rollout: The steps.
            network: The network that acted. The tensors go to its device.
            ranks: The processes that share the lanes.

        Returns:
            The lanes of this process.
        """
        own = ranks.own(rollout.starts.shape[1])

        def as_tensor(array: np.ndarray) -> Tensor:
            """Not every device has doubles."""
            narrow = array.astype(np.float32) if array.dtype == np.float64 else array
            return torch.as_tensor(narrow, device=network.device)

        arrays = rollout.starts, rollout.actions, rollout.logits, rollout.values, rollout.targets
        starts, actions, logits, values, targets = (as_tensor(array[:, own]) for array in arrays)
        log_probs, _ = network.distribution.evaluate(logits, actions)
        per_step = starts, actions, log_probs, values, targets, targets - values
        extras = {name: as_tensor(array) for name, array in rollout.extras.items()}
        inputs = with_actions(network, rollout.inputs, actions)
        return cls(inputs, rollout.first_hidden_state, *per_step, extras)

    def split(self, parts: int, rng: np.random.Generator) -> Iterator["Batch"]:
        """Shuffle it and cut it up: by whole lanes if there is a hidden state, or else by steps.

        Args:
            parts: How many minibatches.
            rng: The source of the shuffle.

        Yields:
            The minibatches.
        """
        if parts == 1:
            yield self
            return
        batch, state = self, self.hidden_state
        if state.shape[1] == 0:
            batch = self._mapped(lambda tensor: tensor.flatten(0, 1)[None])
            state = state.new_zeros(self.starts.numel(), 0)
        order = torch.as_tensor(rng.permutation(len(state)), device=state.device)
        for lanes in order.split(max(len(order) // parts, 1)):
            part = batch._mapped(partial(torch.index_select, dim=1, index=lanes))
            yield replace(part, hidden_state=state[lanes])

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        inputs, extras = (
            {k: change(v) for k, v in one.items()} for one in (self.inputs, self.extras)
        )
        names = ("starts", "actions", "old_log_probs", "old_values", "targets", "advantages")
        per_step = {name: change(getattr(self, name)) for name in names}
        return Batch(inputs, self.hidden_state, **per_step, extras=extras)
