"""The teacher's maze editor, with dcd's orders and wall budgets."""

import numpy as np

from uedlab.envs.grid.design import GridDesignEnv
from uedlab.envs.multigrid.cells import MAZE
from uedlab.envs.multigrid.ids import Task
from uedlab.envs.multigrid.placing import apply_design, wall_budgets


class MazeDesignEnv(GridDesignEnv):
    def __init__(self, num_lanes: int, task: Task) -> None:
        super().__init__(num_lanes, MAZE, task.size, task.walls)
        self.task, self._budgets = task, np.zeros(num_lanes, np.int64)

    def _place(self, actions: np.ndarray) -> None:
        self._budgets = np.where(self._steps == 0, wall_budgets(self.task, actions), self._budgets)
        apply_design(
            self.task, self._grids, actions[:, None], self._steps, self._budgets, self._chances
        )
