"""A step limit for envs that have none."""

import numpy as np

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper


class TimeLimit(Wrapper):
    """Truncates after `max_steps`, unless that step terminates.

    Args:
        env: The env to wrap.
        max_steps: The longest episode.
    """

    saved = ("steps_left",)

    def __init__(self, env: VectorEnv, max_steps: int) -> None:
        super().__init__(env)
        self.max_steps = max_steps
        self.steps_left = np.zeros(env.num_lanes, np.int64)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self.steps_left[lanes] = self.max_steps
        return self.env.reset(lanes, levels)

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        # The inner env plays on after our limit, but the lane must look idle.
        running = self.steps_left > 0
        self.steps_left = np.where(running & ~step.done, self.steps_left - 1, 0)
        terminated = running & step.terminated
        truncated = running & ~terminated & (self.steps_left == 0)
        return Step(step.observations, step.rewards * running, terminated, truncated)
