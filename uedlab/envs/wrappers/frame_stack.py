"""Recent observations as one."""

from itertools import pairwise

import numpy as np
from gymnasium import spaces

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper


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
        self._name, self._axis = name, axis % len(frame.shape) + 1
        low, high = (np.concatenate([bound] * count, axis) for bound in (frame.low, frame.high))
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
