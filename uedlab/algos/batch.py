"""A rollout as tensors, and its minibatches."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uedlab.algos.rollout import Rollout
from uedlab.models.network import Network, with_actions
from uedlab.util.ranks import ALONE, Ranks

PER_STEP = ("starts", "actions", "old_log_probs", "old_values", "targets", "advantages")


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

        actions = as_tensor(rollout.actions[:, own])
        values = as_tensor(rollout.values[:, own])
        targets = as_tensor(rollout.targets[:, own])
        log_probs, _ = network.distribution.evaluate(as_tensor(rollout.logits[:, own]), actions)
        return cls(
            inputs=with_actions(network, rollout.inputs, actions),
            hidden_state=rollout.first_hidden_state,
            starts=as_tensor(rollout.starts[:, own]),
            actions=actions,
            old_log_probs=log_probs,
            old_values=values,
            targets=targets,
            advantages=targets - values,
            extras={name: as_tensor(array) for name, array in rollout.extras.items()},
        )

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
        has_state = self.hidden_state.shape[1] > 0
        order = rng.permutation(len(self.hidden_state) if has_state else self.starts.numel())
        size = max(len(order) // parts, 1)
        for first in range(0, len(order), size):
            yield _Part.of_picks(self, order[first : first + size])

    def _picked(self, picks: np.ndarray) -> "Batch":
        """These lanes or, without a hidden state, these steps."""
        state = self.hidden_state
        index = torch.as_tensor(picks, device=state.device)
        has_state = state.shape[1] > 0

        def pick(tensor: Tensor) -> Tensor:
            lanes = tensor if has_state else tensor.flatten(0, 1)[None]
            return lanes.index_select(1, index)

        return Batch(
            inputs={name: pick(tensor) for name, tensor in self.inputs.items()},
            hidden_state=state[index] if has_state else state.new_zeros(len(picks), 0),
            extras={name: pick(tensor) for name, tensor in self.extras.items()},
            **{name: pick(getattr(self, name)) for name in PER_STEP},
        )


class _Part(Batch):
    """A minibatch that is copied out when it is first used. Native code gathers it for itself."""

    @classmethod
    def of_picks(cls, whole: Batch, picks: np.ndarray) -> Batch:
        part = cls.__new__(cls)
        vars(part)["_origin"] = whole, picks
        return part

    def __getattr__(self, name: str) -> Any:
        if "_origin" in vars(self):
            whole, picks = vars(self).pop("_origin")
            vars(self).update(vars(whole._picked(picks)) | vars(self))
        return object.__getattribute__(self, name)


def origin_of(batch: Batch) -> tuple[Batch, np.ndarray | None]:
    """For an untouched minibatch, its whole batch and its picks. Otherwise itself and None."""
    return vars(batch)["_origin"] if vars(batch).keys() == {"_origin"} else (batch, None)
