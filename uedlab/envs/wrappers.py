"""Wrappers for any vector env."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from gymnasium import spaces

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.util.errors import UserError
from uedlab.util.summaries import RunningMoments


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
        is_late = self.env.late_starts() if self.resets_together else None
        if is_late is not None:  # a step that was only a reset is no part of the episode
            self.lengths[is_late] = 0
        return step


class Watch(Wrapper):
    """Hands `show` lane 0's picture after each reset, and each `stride` steps. It saves nothing."""

    def __init__(
        self, env: VectorEnv, show: Callable[[np.ndarray], object], stride: int = 1
    ) -> None:
        super().__init__(env)
        if type(env).render is VectorEnv.render:
            raise UserError("this environment cannot draw itself: it has no `render`.")
        self._show = show
        self._stride = stride
        self._steps = 0
        # A checkpoint is then the same with and without it.
        self.state_dict = env.state_dict  # type: ignore[method-assign]
        self.load_state_dict = env.load_state_dict  # type: ignore[method-assign]

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        observations = self.env.reset(lanes, levels)
        if 0 in lanes:
            self._draw()
        return observations

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self._steps += 1
        if self._steps % self._stride == 0 or step.done[0]:
            self._draw()
        return step

    def _draw(self) -> None:
        picture = self.env.render(0)
        if picture is not None:
            self._show(picture)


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
        self.gamma = gamma
        self.clip = clip
        self.moments = RunningMoments()
        self.discounted = np.zeros(env.num_lanes)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self.discounted[lanes] = 0
        return self.env.reset(lanes, levels)

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self.discounted *= self.gamma
        self.discounted += step.rewards
        # `mean`, `var` and `clip` would each cost more than a compiled env's step.
        mean = float(np.add.reduce(self.discounted)) / self.num_lanes
        deviations = self.discounted - mean
        variance = float(deviations.dot(deviations)) / self.num_lanes
        self.moments.add(self.num_lanes, mean, variance)
        scaled = np.minimum(np.maximum(step.rewards / self.moments.scale, -self.clip), self.clip)
        return Step(step.observations, scaled, step.terminated, step.truncated)


class ScaleRewards(Wrapper):
    """Divides rewards by the size of the largest so far, if that is above 1.

    It suits rare rewards. `NormalizeReturns` would shrink those as they become common, and a win
    would then seem worse than the critic had come to expect.

    Args:
        env: The env to wrap.
    """

    saved = ("largest",)

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.largest = 1.0

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self.largest = max(self.largest, float(abs(step.rewards).max()))
        if self.largest == 1:
            return step
        return Step(step.observations, step.rewards / self.largest, step.terminated, step.truncated)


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


class FrameStack(Wrapper):
    """Joins the latest values of one observation, oldest first.

    An episode starts with its first frame repeated, so nothing of the one before shows.

    Args:
        env: The env to wrap.
        count: How many frames.
        name: The observation, which must be a Box.
        axis: The axis of one frame along which they are joined.
    """

    saved = ("frames",)

    def __init__(self, env: VectorEnv, count: int, name: str, axis: int = -1) -> None:
        super().__init__(env)
        frame = env.observation_space[name]
        if not isinstance(frame, spaces.Box):
            raise TypeError(f"only a Box observation can be stacked, and {name!r} is {frame}")
        self._name = name
        self._axis = axis % len(frame.shape) + 1  # the lanes' axis comes first
        low = np.concatenate([frame.low] * count, axis)
        high = np.concatenate([frame.high] * count, axis)
        stacked = spaces.Box(low, high, dtype=low.dtype.type)
        self.observation_space = spaces.Dict({**env.observation_space, name: stacked})
        self.frames = np.zeros((count, env.num_lanes, *frame.shape), frame.dtype)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        observations = self.env.reset(lanes, levels)
        self.frames[:, lanes] = observations[self._name]
        return {**observations, self._name: np.concatenate(self.frames[:, lanes], self._axis)}

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        for older, newer in pairwise(self.frames):  # one overlapping move would copy twice
            older[:] = newer
        self.frames[-1] = step.observations[self._name]
        stacked = np.concatenate(self.frames, self._axis)
        return step._replace(observations={**step.observations, self._name: stacked})
