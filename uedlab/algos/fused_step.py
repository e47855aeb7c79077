"""`Learner.step` as native code: the same objective and optimisers, with no autograd.

The objective is traced at most once for an update. That is sound only if no code can change it
meanwhile, so every other learner takes its steps in torch.
"""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import torch
from torch import Tensor

from uedlab.algos.auxiliary import Outputs, has_features
from uedlab.algos.batch import PER_STEP, Batch, origin_of
from uedlab.algos.optimizers import Optimizer, clipping_factor
from uedlab.native import Steps, backend, is_ours
from uedlab.util.errors import Diverged

_EXTRA = "extras:"
# A user's subclass or instance must leave these alone. It may have its own `losses`.
_OF_THE_LEARNER = ("minibatches", "step", "_objective", "descend", "_rescaled", "_prepared")


def can_fuse(learner: Any) -> bool:
    """Whether all the code that an update runs is ours, or only works out its result."""
    network = learner.network
    if not (backend().has_native_gradients and learner.ranks.size == 1 and has_features(network)):
        return False
    methods = [getattr(learner, name) for name in _OF_THE_LEARNER]
    methods += [type(learner).lr.fget, network.distribution.evaluate]
    methods += [
        method for loss in learner.auxiliary.values() for method in (loss.loss, loss._prepared)
    ]
    are_usual = all(type(optimizer) is Optimizer for optimizer in learner._optimizers)
    if not (torch.is_grad_enabled() and are_usual and all(map(is_ours, methods))):
        return False
    names = [field.name for field in fields(Batch)]
    return backend().is_formula(learner, "losses", names)


class FusedStep:
    """Called with the minibatches of one update, the largest first, in place of `learner.step`."""

    def __init__(self, learner: Any) -> None:
        self._learner = learner
        self._is_new = True
        self._gradient: Any = None
        # The batch that the latest minibatch came from, and its tensors as native code takes them.
        self._whole: Batch | None = None
        self._steps: Any = None

    def __call__(self, batch: Batch) -> dict[str, float]:
        learner = self._learner
        if self._is_new:
            self._start(batch)
        if not self._gradient:
            return learner.step(batch)

        whole, picks = origin_of(learner._rescaled(batch))
        loss, terms = self._gradient(self._steps_of(whole), picks)
        of_network, *of_losses = self._descents
        norm = of_network.norm()
        if not math.isfinite(loss + norm):
            raise Diverged("the loss or its gradient is not finite")
        lr = learner.lr
        of_network.step(lr, clipping_factor(norm, learner.settings.max_grad_norm))
        for descent in of_losses:
            descent.step(lr)
        return terms | {"grad_norm": norm}

    def _start(self, batch: Batch) -> None:
        learner = self._learner
        self._is_new = False
        whole, picks = origin_of(batch)
        steps = self._steps_of(whole)
        rows = whole.starts.numel()
        if picks is not None:
            rows = len(picks) * (len(whole.starts) if learner.network.state_size else 1)
        losses = list(learner.auxiliary.values())
        # Our losses read only the settings. A user's may read numbers that change, like `progress`.
        constants = (type(learner), learner.settings) if is_ours(learner.losses) else None
        gradient = backend().fused_gradient(
            learner.network, losses, self._objective, steps, rows, constants
        )
        weights = {weight for optimizer in learner._optimizers for weight in optimizer.parameters}
        if gradient and weights.issuperset(gradient.grads):
            for weight in weights:
                weight.grad = gradient.grads.get(weight)
            self._descents = [optimizer.fused() for optimizer in learner._optimizers]
            self._gradient = gradient

    def _steps_of(self, whole: Batch) -> Steps:
        if whole is not self._whole:
            batch = self._learner._prepared(whole)
            columns = {name: getattr(batch, name) for name in PER_STEP}
            columns |= {_EXTRA + name: tensor for name, tensor in batch.extras.items()}
            self._steps = Steps(batch.inputs, batch.hidden_state, batch.starts, columns)
            self._whole = whole
        return self._steps

    def _objective(
        self, columns: Mapping[str, Any], *outputs: Any
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """`Learner._objective`, with its inputs laid flat."""
        per_step = {name: columns[name] for name in PER_STEP}
        extras = {k.removeprefix(_EXTRA): v for k, v in columns.items() if k not in PER_STEP}
        unread: Any = None  # a loss that reads these stays in torch
        batch = Batch(unread, unread, **per_step, extras=extras)
        return self._learner._objective(batch, Outputs(*outputs))
