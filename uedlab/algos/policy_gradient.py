"""The two built-in learners: PPO (Schulman et al., 2017) and A2C (Mnih et al., 2016)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uedlab.algos.batch import Batch
from uedlab.algos.learner import Learner


class PPO(Learner):
    """`--ppo_epoch` passes over each rollout, with a clipped ratio. Subclass it for a variant."""

    def minibatches(self, batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
        per_minibatch = self.settings.normalize_advantages == "minibatch"
        if not per_minibatch:
            batch = self._standardized(batch)
        for _ in range(self.settings.ppo_epoch):
            for minibatch in batch.split(self.settings.num_mini_batch, rng):
                yield self._standardized(minibatch) if per_minibatch else minibatch

    def _standardized(self, batch: Batch) -> Batch:
        mean, std = self.ranks.mean_and_std(batch.advantages)
        return replace(batch, advantages=(batch.advantages - mean) / (std + 1e-5))

    def losses(self, batch: Batch, log_probs: Tensor, values: Tensor) -> dict[str, Tensor]:
        clip = self.settings.clip_param
        log_ratio = log_probs - batch.old_log_probs
        ratio = log_ratio.exp()
        clipped_ratio = ratio.clamp(1 - clip, 1 + clip)
        gain = torch.min(ratio * batch.advantages, clipped_ratio * batch.advantages)

        if self.settings.clip_value_loss:
            clipped = batch.old_values + (values - batch.old_values).clamp(-clip, clip)
            errors = torch.max((values - batch.targets) ** 2, (clipped - batch.targets) ** 2)
            value_loss = errors.mean() / 2
        else:
            value_loss = functional.huber_loss(values, batch.targets)

        with torch.no_grad():
            approx_kl = (ratio - 1 - log_ratio).mean()
            clip_fraction = (ratio != clipped_ratio).float().mean()
        return {
            "pg_loss": -gain.mean(),
            "value_loss": value_loss,
            "approx_kl": approx_kl,
            "clip_fraction": clip_fraction,
        }


class A2C(Learner):
    """One step on each rollout, with raw advantages. Subclass it for a variant."""

    def minibatches(self, batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
        yield batch

    def losses(self, batch: Batch, log_probs: Tensor, values: Tensor) -> dict[str, Tensor]:
        return {
            "pg_loss": -(log_probs * batch.advantages).mean(),
            "value_loss": functional.mse_loss(values, batch.targets),
        }
