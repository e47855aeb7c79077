"""The maze's vector env."""

import numpy as np

from uedlab.envs.grid.env import GridEnv, image_space
from uedlab.envs.grid.recall import RecallGridEnv
from uedlab.envs.multigrid.cells import MAZE
from uedlab.envs.multigrid.ids import Task
from uedlab.envs.vector import Observations


class MazeEnv(GridEnv):
    def __init__(self, num_lanes: int, task: Task, fully_observed: bool = False) -> None:
        super().__init__(num_lanes, MAZE, task.size, task.max_steps, task.opaque)
        self.task, self.fully_observed = task, fully_observed
        if fully_observed:
            self.observation_space["full_obs"] = image_space(task.size)

    def _observe(self, lanes: np.ndarray) -> Observations:
        observations = super()._observe(lanes)
        if self.fully_observed:
            observations["full_obs"] = MAZE.images(self._with_agents(lanes))
        return observations


class RecallMazeEnv(RecallGridEnv, MazeEnv):
    """The same, with the recall loss's questions."""
