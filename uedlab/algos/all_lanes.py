"""One rank's env, shown as the env of all ranks."""

import numpy as np

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.util.ranks import Ranks


class AllLanes(Wrapper):
    """Lanes, actions, rewards and flags are those of all ranks; observations only this rank's.

    So monitors, normalisers and samplers see on every rank what one process would see.
    """

    def __init__(self, env: VectorEnv, ranks: Ranks) -> None:
        super().__init__(env)
        self._ranks, self.num_lanes = ranks, env.num_lanes * ranks.size

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        own, local = self._ranks.own_among(lanes, self.num_lanes)
        return self.env.reset(local, levels[own]) if len(local) else {}

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions[self._ranks.own(self.num_lanes)])
        rewards, terminated, truncated = self._ranks.joined(np.column_stack(step[1:])).T
        return Step(step.observations, rewards, terminated > 0, truncated > 0)
