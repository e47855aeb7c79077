"""Proximal policy optimisation (Schulman et al., 2017)."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uedlab.algos.learner import Batch, Learner


class PPO(Learner):
    def minibatches(self, batch: Batch, rng: np.random.Generator) -> Iterator[Batch]:
        raw = batch.advantages
        batch = replace(batch, advantages=(raw - raw.mean()) / (raw.std() + 1e-5))
        for _ in range(self.settings.ppo_epoch):
            yield from batch.split(self.settings.num_mini_batch, rng)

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
