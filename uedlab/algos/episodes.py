"""What a sampler is told about play. Plain NumPy, so any training loop can fill it in."""

from collections.abc import Callable, Iterable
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
    # That value if the rollout cut the episode off, whether bootstrapped or not.
    cut_off_value: float = 0.0
    gae_lambda: float = 0.95

    @classmethod
    def of(
        cls, rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float = 0.95
    ) -> "Trace":
        """For a finished episode from another training loop. It works out GAE's targets."""
        from uedlab.algos.returns import TERMINATED, value_targets  # numba is slow to import

        rewards, values = np.asarray(rewards, np.float32), np.asarray(values, np.float32)
        if rewards.ndim != 1 or rewards.shape != values.shape or not len(rewards):
            raise ValueError("give one reward and one value for each step")
        ends = np.zeros((len(rewards), 1), np.uint8)
        ends[-1] = TERMINATED
        columns = rewards[:, None], values[:, None], ends, np.zeros(ends.shape, np.float32)
        targets = value_targets(*columns, gamma, gae_lambda)[:, 0]
        return cls(rewards, values, targets, gamma, gae_lambda=gae_lambda)

    @property
    def td_errors(self) -> np.ndarray:
        return self.td_errors_ending_on(self.final_value)

    def td_errors_ending_on(self, value: float) -> np.ndarray:
        following = np.append(self.values[1:], value)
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


def on_first_copies(
    episodes: Iterable[Episode], key: Callable[[np.ndarray], bytes]
) -> list[list[Episode]]:
    """Each level's episodes in the first lane that played it."""
    by_level: dict[bytes, list[Episode]] = {}
    for episode in episodes:
        group = by_level.setdefault(key(episode.level), [])
        if not group or group[0].lane == episode.lane:
            group.append(episode)
    return list(by_level.values())
