"""One maze id behind the domain contract."""

import copy
from dataclasses import replace

import numpy as np

from uedlab.arguments import LevelSettings
from uedlab.envs.domains.multigrid import placing
from uedlab.envs.domains.multigrid.cells import MAZE
from uedlab.envs.domains.multigrid.families import FAMILIES
from uedlab.envs.domains.multigrid.ids import TASKS, Task
from uedlab.envs.domains.multigrid.manifest import MazeSettings
from uedlab.envs.domains.multigrid.metrics import level_metrics, shortest_paths
from uedlab.envs.domains.multigrid.placing import apply_design, wall_budgets
from uedlab.envs.grid.design import GridDesignEnv
from uedlab.envs.grid.domain import GridDomain
from uedlab.envs.grid.edits import reoriented
from uedlab.envs.grid.env import GridEnv, image_space
from uedlab.envs.grid.recall import RecallGridEnv
from uedlab.envs.grid.search import UNREACHABLE
from uedlab.envs.grid.world import START
from uedlab.envs.vector import Levels, Observations
from uedlab.util.sections import Settings
from uedlab.util.seeding import stream

# Enough for a path of about 48 moves in a 15 x 15 maze.
_WINDING_EDITS = 600


class MazeEnv(GridEnv):
    def __init__(self, num_lanes: int, task: Task, fully_observed: bool = False) -> None:
        super().__init__(num_lanes, MAZE, task.size, task.max_steps, task.opaque)
        self.task = task
        self.fully_observed = fully_observed
        if fully_observed:
            self.observation_space["full_obs"] = image_space(task.size)

    def _observe(self, lanes: np.ndarray) -> Observations:
        observations = super()._observe(lanes)
        if self.fully_observed:
            observations["full_obs"] = MAZE.images(self._with_agents(lanes))
        return observations


class RecallMazeEnv(RecallGridEnv, MazeEnv):
    """The same, with the recall loss's questions."""


class MazeDesignEnv(GridDesignEnv):
    def __init__(self, num_lanes: int, task: Task) -> None:
        super().__init__(num_lanes, MAZE, task.size, task.walls)
        self.task = task
        self._budgets = np.zeros(num_lanes, np.int64)

    def _place(self, actions: np.ndarray) -> None:
        self._budgets = np.where(self._steps == 0, wall_budgets(self.task, actions), self._budgets)
        apply_design(
            self.task, self._grids, actions[:, None], self._steps, self._budgets, self._chances
        )


class MazeDomain(GridDomain):
    world = MAZE

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings)
        self.task = TASKS[env_id]
        self._options = settings.of(MazeSettings)
        self._direct = settings.of(LevelSettings).use_reset_random_dr
        self._winding_share = self._options.winding_share

    @property
    def max_steps(self) -> int:  # type: ignore[override]
        return self.task.max_steps

    def make_env(self, num_lanes: int) -> MazeEnv:
        return MazeEnv(num_lanes, self.task, self._options.fully_observed)

    def make_recall_env(self, num_lanes: int) -> RecallMazeEnv:
        return RecallMazeEnv(num_lanes, self.task, self._options.fully_observed)

    def make_design_env(self, num_lanes: int) -> MazeDesignEnv:
        return MazeDesignEnv(num_lanes, self.task)

    def has(self, part: str) -> bool:
        return self.task.family == "design" if part == "make_design_env" else super().has(part)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        task = self.task
        if task.family != "design":
            levels = [FAMILIES[task.family](task, rng) for _ in range(count)]
            return np.array(levels, np.uint8).reshape(count, task.size, task.size)
        if task.fixed:
            return placing.direct_levels(task, 1, stream(0, self.env_id)).repeat(count, axis=0)
        place = placing.direct_levels if self._direct else placing.random_designs
        placed = place(task, count, rng)
        return self._wind_some(placed, rng) if self._winding_share else placed

    def _wind_some(self, levels: Levels, rng: np.random.Generator) -> Levels:
        chosen = (rng.random(len(levels)) < self._winding_share) & self.solvable(levels)
        if chosen.any():
            goal_share = self._options.goal_move_prob
            levels[chosen] = placing.lengthened(levels[chosen], _WINDING_EDITS, goal_share, rng)
        return levels

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        if self._options.reorient_children:
            levels = reoriented(levels, rng)
        if self._options.maze_edits == "toggle":
            return placing.toggled(levels, num_edits, self._options.goal_move_prob, rng)
        if self._options.maze_edits == "lengthen":
            return placing.lengthened(levels, num_edits, self._options.goal_move_prob, rng)
        if self._options.maze_edits == "mixed":
            return placing.mixed(levels, num_edits, rng)
        return placing.overwritten(levels, num_edits, self.task.edits, rng)

    def reload(self, levels: Levels, rng: np.random.Generator) -> Levels:
        if not self._options.redraw_start_direction:
            return levels
        headings = rng.integers(4, size=(len(levels), 1, 1), dtype=np.uint8)
        return np.where(levels >= START, START + headings, levels)

    def key(self, level: np.ndarray) -> bytes:
        if self._options.redraw_start_direction:
            level = np.minimum(level, START)
        return level.tobytes()

    def solvable(self, levels: Levels) -> np.ndarray:
        return shortest_paths(levels) != UNREACHABLE

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        return level_metrics(levels)

    def for_testing(self) -> "MazeDomain":
        """The generator's own levels, however winding the training ones were."""
        domain = copy.copy(self)
        domain._winding_share = 0.0
        return domain

    def rules_for(self, level: np.ndarray) -> "MazeDomain":
        """See-through walls, and two steps for each cell."""
        domain = copy.copy(self)
        domain.task = replace(
            self.task, size=max(level.shape), max_steps=2 * level.size, opaque=False
        )
        return domain
