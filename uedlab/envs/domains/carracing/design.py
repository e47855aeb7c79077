"""The teacher's track editor: control points, then perhaps the start, then perhaps the goal."""

import numpy as np
from gymnasium import spaces

from uedlab.envs.domains.carracing import curves
from uedlab.envs.domains.carracing.curves import GOAL, GRID, START, UNSET
from uedlab.envs.domains.carracing.manifest import CarSettings
from uedlab.envs.vector import DesignEnv, Levels, Observations, Step

NOISE_SIZE = 4
NUM_CELL_ACTIONS = 1 + GRID**2
_POINTS_BEFORE_SKIPPING = 4


class TrackDesignEnv(DesignEnv):
    """A categorical action is 0 to skip or 1 + a cell, and at the goal step a bin. A continuous
    one is x and y in [0, 1], then 1 to skip, then the goal bin.

    `allowed` marks the categorical actions that are open, and `at_goal` the goal step.
    """

    def __init__(self, num_lanes: int, options: CarSettings) -> None:
        super().__init__(num_lanes)
        self._options = options
        size = options.num_control_points
        bins = options.num_goal_bins
        self.num_steps = size + options.choose_start_pos + options.sparse_rewards
        self._width = max(NUM_CELL_ACTIONS, bins)
        self.action_space = spaces.Box(0, np.array([1, 1, 1, bins - 1], np.float32))
        if options.use_categorical_adv:
            self.action_space = spaces.Discrete(self._width)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 1, (1, GRID, GRID)),
            time_step=spaces.Box(0, 1, (self.num_steps + 1,)),
            random_z=spaces.Box(0, 1, (NOISE_SIZE,)),
            goal_bin=spaces.Box(0, 1, (bins + 1,)),
            allowed=spaces.Box(0, 1, (self._width,), bool),
            at_goal=spaces.Box(0, 1, (1,), bool),
        )
        self._levels = np.full((num_lanes, 2 * size + 2), UNSET)
        self._used = np.zeros((num_lanes, GRID, GRID), bool)
        self._steps = np.full(num_lanes, self.num_steps)
        self._noise = np.zeros((num_lanes, self.num_steps + 1, NOISE_SIZE), np.float32)

    def blank(self, count: int, rng: np.random.Generator) -> Levels:
        return rng.random((count, *self._noise.shape[1:]), np.float32)

    def designed(self) -> Levels:
        return self._levels.copy()

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self._levels[lanes] = UNSET
        self._used[lanes] = False
        self._steps[lanes] = 0
        self._noise[lanes] = levels
        return self._observe(lanes)

    def step(self, actions: np.ndarray) -> Step:
        running = self._steps < self.num_steps
        for lane in np.flatnonzero(running).tolist():
            self._apply(lane, actions[lane])
        self._steps += running
        finished = running & (self._steps == self.num_steps)
        observations = self._observe(np.arange(self.num_lanes))
        return Step(observations, np.zeros(self.num_lanes), finished, np.zeros_like(finished))

    def _apply(self, lane: int, action: np.ndarray) -> None:
        level = self._levels[lane]
        step = self._steps[lane]
        options = self._options
        if options.use_categorical_adv:
            row, column = divmod(int(action - 1) % GRID**2, GRID)
            cell = np.array([column, row])
            skips = action == 0
            goal = action
        else:
            cell = (GRID * action[:2]).round().clip(0, GRID - 1).astype(int)
            skips = action[2] > 0.5
            goal = action[3]
        if self._at_goal(step):
            level[GOAL] = min(int(goal), options.num_goal_bins - 1)
        elif step == options.num_control_points:
            level[START] = curves.bearings(
                curves.cell_points(cell) - curves.control_points(level).mean(0)
            )
        elif not (skips and self._may_skip(step)):
            level[2 * step : 2 * step + 2] = curves.cell_points(cell)
            self._used[lane, cell[0], cell[1]] = True

    def _at_goal(self, steps: np.ndarray) -> np.ndarray:
        return (steps == self.num_steps - 1) & self._options.sparse_rewards

    def _may_skip(self, steps: np.ndarray) -> np.ndarray:
        placing = steps < self._options.num_control_points
        return placing & (steps >= _POINTS_BEFORE_SKIPPING) & self._options.use_skip

    def _observe(self, lanes: np.ndarray) -> Observations:
        steps = self._steps[lanes]
        used = self._used[lanes]
        bins = self._options.num_goal_bins
        placing = steps < self._options.num_control_points
        at_goal = self._at_goal(steps)
        allowed = np.zeros((len(lanes), self._width), bool)
        allowed[:, 0] = self._may_skip(steps)
        allowed[:, 1:NUM_CELL_ACTIONS] = ~(
            used.transpose(0, 2, 1).reshape(len(lanes), -1) & placing[:, None]
        )
        allowed[at_goal] = np.arange(self._width) < bins
        return {
            "image": used[:, None].astype(np.float32),
            "time_step": np.eye(self.num_steps + 1, dtype=np.float32)[steps],
            "random_z": self._noise[lanes, steps],
            # UNSET picks the last row.
            "goal_bin": np.eye(bins + 1, dtype=np.float32)[self._levels[lanes, GOAL].astype(int)],
            "allowed": allowed,
            "at_goal": at_goal[:, None],
        }
