"""Rescaled rewards. Put a `Monitor` inside these to keep the true returns."""

import numpy as np

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.util.moments import RunningMoments


class NormalizeReturns(Wrapper):
    """Divides rewards by the running deviation of the lanes' discounted reward sums.

    Args:
        env: The env to wrap.
        gamma: The discount of those sums.
        clip: The largest size of a rescaled reward.
    """

    saved = ("moments", "discounted")

    def __init__(self, env: VectorEnv, gamma: float = 0.99, clip: float = 10.0) -> None:
        super().__init__(env)
        self.gamma, self.clip = gamma, clip
        self.moments = RunningMoments()
        self.discounted = np.zeros(env.num_lanes)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self.discounted[lanes] = 0
        return self.env.reset(lanes, levels)

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self.discounted = self.gamma * self.discounted + step.rewards
        self.moments.update(self.discounted)
        return step._replace(
            rewards=(step.rewards / self.moments.scale).clip(-self.clip, self.clip)
        )


class ClipRewards(Wrapper):
    """Limits the size of rewards.

    Args:
        env: The env to wrap.
        bound: The largest size.
    """

    def __init__(self, env: VectorEnv, bound: float) -> None:
        super().__init__(env)
        self.bound = bound

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        return step._replace(rewards=step.rewards.clip(-self.bound, self.bound))
