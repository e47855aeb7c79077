"""What a sampler is told about play. Plain NumPy, so any training loop can fill it in."""

from dataclasses import dataclass

import numpy as np


@dataclass(slots=True)
class Trace:
    """An episode step by step, as the learner saw it while acting."""

    rewards: np.ndarray
    values: np.ndarray
    # The value targets R_t, so that `targets - values` are the advantages.
    targets: np.ndarray
    gamma: float
    # The policy's output at each step; only the policy-based scores read it.
    logits: np.ndarray | None = None
    # The value after the last step, if the episode's end is bootstrapped.
    final_value: float = 0.0

    @property
    def td_errors(self) -> np.ndarray:
        following = np.append(self.values[1:], self.final_value)
        return self.rewards + self.gamma * following - self.values


@dataclass(slots=True)
class Episode:
    level: np.ndarray
    # The undiscounted return, before any normalisation or clipping.
    total_reward: float
    length: int
    solved: bool
    # False if the rollout ended first.
    finished: bool = True
    # None where episodes run across rollouts.
    trace: Trace | None = None
    lane: int = 0
    # The step of the rollout at which it ended.
    last_step: int = 0
