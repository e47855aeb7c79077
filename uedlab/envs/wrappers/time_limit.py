"""Limits on an episode's steps."""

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
        self.steps_left = np.where(running & ~step.done, self._left_after(step), 0)
        terminated = running & step.terminated
        truncated = running & ~terminated & (self.steps_left == 0)
        return Step(step.observations, step.rewards * running, terminated, truncated)

    def _left_after(self, step: Step) -> np.ndarray:
        return self.steps_left - 1


class StallLimit(TimeLimit):
    """Truncates after `max_steps` in a row in which the episode's return reached no new high.

    Args:
        env: The env to wrap. Its rewards must be dense.
        max_steps: The longest stall.
    """

    saved = ("below_best",)

    def __init__(self, env: VectorEnv, max_steps: int) -> None:
        super().__init__(env, max_steps)
        self.below_best = np.zeros(env.num_lanes)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self.below_best[lanes] = 0
        return super().reset(lanes, levels)

    def _left_after(self, step: Step) -> np.ndarray:
        below_best = self.below_best - step.rewards
        self.below_best = np.maximum(below_best, 0)
        return np.where(below_best < 0, self.max_steps, self.steps_left - 1)
