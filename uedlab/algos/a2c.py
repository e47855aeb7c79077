"""Synchronous advantage actor-critic (Mnih et al., 2016): one gradient step per rollout."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor
from torch.nn import functional

from uedlab.algos.batch import Batch
from uedlab.algos.learner import Learner


class A2C(Learner):
    """One step on each rollout, with raw advantages. Subclass it for a variant."""

    def minibatches(self, batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
        yield batch

    def losses(self, batch: Batch, log_probs: Tensor, values: Tensor) -> dict[str, Tensor]:
        return {
            "pg_loss": -(log_probs * batch.advantages).mean(),
            "value_loss": functional.mse_loss(values, batch.targets),
        }
