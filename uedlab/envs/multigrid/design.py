"""The teacher's maze editor as a vector env."""

import numpy as np
from gymnasium import spaces

from uedlab.envs.multigrid.cells import empty_rooms, whole_grid_images
from uedlab.envs.multigrid.env import image_space
from uedlab.envs.multigrid.ids import Task
from uedlab.envs.multigrid.pictures import picture
from uedlab.envs.multigrid.placing import NUM_CHANCES, apply_design, wall_budgets
from uedlab.envs.vector import DesignEnv, Levels, Observations, Step

NOISE_SIZE = 50


class MazeDesignEnv(DesignEnv):
    """An action names an interior cell. A blank is the seed of all that is random in a design."""

    def __init__(self, num_lanes: int, task: Task) -> None:
        super().__init__(num_lanes)
        self.task, self.num_steps = task, task.walls + 2
        self._num_cells = (task.size - 2) ** 2
        self.action_space = spaces.Discrete(self._num_cells)
        self.observation_space = spaces.Dict(
            image=image_space(task.size),
            time_step=spaces.Box(0, self.num_steps, (1,), np.int64),
            random_z=spaces.Box(0, 1, (NOISE_SIZE,), np.float32),
        )
        self._grids = empty_rooms(num_lanes, task.size)
        self._steps = np.full(num_lanes, self.num_steps)
        self._budgets = np.zeros(num_lanes, np.int64)
        self._chances = np.zeros((num_lanes, NUM_CHANCES))
        self._noise = np.zeros((num_lanes, self.num_steps + 1, NOISE_SIZE), np.float32)

    def blank(self, count: int, rng: np.random.Generator) -> Levels:
        return rng.integers(2**63, size=(count, 1))

    def designed(self) -> Levels:
        return self._grids.copy()

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self._grids[lanes], self._steps[lanes] = empty_rooms(1, self.task.size), 0
        for lane, seed in zip(lanes, levels, strict=True):
            rng = np.random.default_rng(seed)
            self._chances[lane] = rng.random(NUM_CHANCES)
            self._noise[lane] = rng.random(self._noise.shape[1:], np.float32)
        return self._observe(lanes)

    def step(self, actions: np.ndarray) -> Step:
        if len(actions) != self.num_lanes or actions.min() < 0 or actions.max() >= self._num_cells:
            raise ValueError(f"give one action, from 0 to {self._num_cells - 1}, for each lane")
        running = self._steps < self.num_steps
        self._budgets = np.where(self._steps == 0, wall_budgets(self.task, actions), self._budgets)
        apply_design(
            self.task, self._grids, actions[:, None], self._steps, self._budgets, self._chances
        )
        self._steps += running
        finished = running & (self._steps == self.num_steps)
        observations = self._observe(np.arange(self.num_lanes))
        return Step(observations, np.zeros(self.num_lanes), finished, np.zeros_like(finished))

    def render(self, lane: int) -> np.ndarray:
        return picture(self._grids[lane])

    def _observe(self, lanes: np.ndarray) -> Observations:
        return {
            "image": whole_grid_images(self._grids[lanes]),
            "time_step": self._steps[lanes, None],
            "random_z": self._noise[lanes, self._steps[lanes]],
        }
