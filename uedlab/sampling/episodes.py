"""What a sampler is told about play. Plain NumPy, so any training loop can fill it in."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(slots=True)
class Trace:
    """An episode of T steps, as the learner saw it while acting.

    Attributes:
        rewards: (T,) after any normalisation or clipping.
        values: (T,) the critic's estimates.
        targets: (T,) the value targets, so that `targets - values` are the advantages.
        gamma: The discount.
        logits: (T, P) the policy's output: logits, or for a Box the distribution's parameters.
        final_value: The value after the last step, if the episode's end is bootstrapped.
        cut_off_value: That value if the rollout cut the episode off, bootstrapped or not.
        gae_lambda: GAE's lambda.
        actions: (T, ...) the actions taken.
        observations: By name, (T + 1, ...) observations as the env gave them, the last one
            included. Training records them for any score that is not built in.
    """

    rewards: np.ndarray
    values: np.ndarray
    targets: np.ndarray
    gamma: float
    logits: np.ndarray | None = None
    final_value: float = 0.0
    cut_off_value: float = 0.0
    gae_lambda: float = 0.95
    actions: np.ndarray | None = None
    observations: dict[str, np.ndarray] | None = None

    @classmethod
    def of(
        cls, rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float = 0.95
    ) -> "Trace":
        """The trace of a finished episode from another training loop.

        Args:
            rewards: (T,) rewards.
            values: (T,) the critic's estimates before each step.
            gamma: The discount.
            gae_lambda: GAE's lambda.

        Returns:
            A trace with GAE's targets.
        """
        rewards, values = np.asarray(rewards, np.float32), np.asarray(values, np.float32)
        if rewards.ndim != 1 or rewards.shape != values.shape or not len(rewards):
            raise ValueError("give one reward and one value for each step")
        targets = episode_targets(rewards, values, 0.0, gamma, gae_lambda)
        return cls(rewards, values, targets, gamma, gae_lambda=gae_lambda)

    @property
    def td_errors(self) -> np.ndarray:
        """(T,) one-step temporal-difference errors."""
        return self.td_errors_ending_on(self.final_value)

    def td_errors_ending_on(self, value: float) -> np.ndarray:
        """Work out the one-step temporal-difference errors with another final value.

        Args:
            value: The value of what follows the last step.

        Returns:
            (T,) errors.
        """
        following = np.append(self.values[1:], value)
        return self.rewards + self.gamma * following - self.values


def episode_targets(
    rewards: np.ndarray, values: np.ndarray, following: float, gamma: float, gae_lambda: float
) -> np.ndarray:
    """GAE's targets for one episode, after whose last step the value is `following`."""
    targets, advantage = [], 0.0
    for reward, value in zip(rewards[::-1].tolist(), values[::-1].tolist(), strict=True):
        advantage = reward + gamma * following - value + gamma * gae_lambda * advantage
        targets.append(advantage + (following := value))
    return np.array(targets[::-1], np.float32)


@dataclass(slots=True)
class Episode:
    """One play of a level.

    Attributes:
        level: The level.
        total_reward: The undiscounted return, before any normalisation or clipping.
        length: Its steps.
        solved: Whether it was a success.
        finished: False if the rollout ended first.
        trace: Its steps. None where episodes are carried and no score reads them.
        lane: The lane that played it.
        last_step: The step of the rollout at which it ended.
        level_id: The id that the sampler gave with the level. Without one, the sampler looks the
            level up by its content.
        judged: False if there was no success test, so that `solved` is a guess from the return.
    """

    level: np.ndarray
    total_reward: float
    length: int
    solved: bool
    finished: bool = True
    trace: Trace | None = None
    lane: int = 0
    last_step: int = 0
    level_id: int | None = None
    judged: bool = True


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
