"""Each lane's episode so far."""

import numpy as np

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper


class Monitor(Wrapper):
    """Keeps each lane's return and length, which stand until the lane is reset.

    Args:
        env: The env to wrap.

    Attributes:
        returns: (lanes,) undiscounted returns.
        lengths: (lanes,) steps.
    """

    saved = ("returns", "lengths", "running")

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.returns = np.zeros(env.num_lanes)
        self.lengths = np.zeros(env.num_lanes, np.int64)
        self.running = np.zeros(env.num_lanes, bool)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self.returns[lanes] = self.lengths[lanes] = 0
        self.running[lanes] = True
        return self.env.reset(lanes, levels)

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self.returns += step.rewards
        self.lengths += self.running
        self.running &= ~step.done
        return step
