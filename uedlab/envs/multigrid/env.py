"""Maze dynamics and the student's view, for all lanes at once."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numba import njit

from uedlab.envs.multigrid.cells import (
    CHANNELS,
    DX,
    DY,
    FLOOR,
    GOAL,
    LAVA,
    START,
    WALL,
    empty_rooms,
    whole_grid_images,
)
from uedlab.envs.multigrid.ids import Task
from uedlab.envs.multigrid.metrics import first_action
from uedlab.envs.multigrid.pictures import picture
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv

LEFT, RIGHT, FORWARD = 0, 1, 2
NUM_ACTIONS = 7
VIEW = 5
X, Y, HEADING, STEPS, RUNNING = range(5)  # the columns of `agents`


def image_space(side: int) -> spaces.Box:
    return spaces.Box(0, 255, (side, side, 3), np.uint8)


class MazeEnv(VectorEnv):
    saved: ClassVar[tuple[str, ...]] = ("grids", "agents")
    saves_episodes = True

    def __init__(self, num_lanes: int, task: Task, fully_observed: bool = False) -> None:
        super().__init__(num_lanes)
        self.task, self.fully_observed = task, fully_observed
        self.action_space = spaces.Discrete(NUM_ACTIONS)
        self.observation_space = spaces.Dict(
            image=image_space(VIEW), direction=spaces.Box(0, 3, (1,), np.uint8)
        )
        if fully_observed:
            self.observation_space["full_obs"] = image_space(task.size)
        self.grids = empty_rooms(num_lanes, task.size)
        self.agents = np.zeros((num_lanes, 5), np.int64)
        self._all_lanes = np.arange(num_lanes)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        lanes = np.asarray(lanes)
        if levels.shape[1:] != self.grids.shape[1:]:
            if len(lanes) < self.num_lanes and self.agents[:, RUNNING].any():
                raise ValueError("mazes that run side by side must have the same size")
            self.grids = np.full((self.num_lanes, *levels.shape[1:]), WALL, np.uint8)
            self.agents[:] = 0
        _load(self.grids, self.agents, lanes, levels)
        return self._observe(lanes)

    def step(self, actions: np.ndarray) -> Step:
        lanes = self.num_lanes
        outcome = np.zeros(lanes), np.zeros(lanes, bool), np.zeros(lanes, bool)
        _advance(self.grids, self.agents, actions, self.task.max_steps, *outcome)
        return Step(self._observe(self._all_lanes), *outcome)

    def render(self, lane: int) -> np.ndarray:
        return picture(self._with_agents(np.array([lane]))[0])

    def oracle(self, lane: int) -> int | None:
        """The first action of a shortest way to the goal."""
        return first_action(self._with_agents(np.array([lane]))[0])

    def _observe(self, lanes: np.ndarray) -> Observations:
        image = np.empty((len(lanes), VIEW, VIEW, 3), np.uint8)
        direction = np.empty((len(lanes), 1), np.uint8)
        # Numba compiles no code for a branch on None.
        visible = np.empty((VIEW, VIEW), bool) if self.task.opaque else None
        _views(self.grids, self.agents, lanes, visible, image, direction)
        observations = {"image": image, "direction": direction}
        if self.fully_observed:
            observations["full_obs"] = whole_grid_images(self._with_agents(lanes))
        return observations

    def _with_agents(self, lanes: np.ndarray) -> Levels:
        grids, agents = self.grids[lanes], self.agents[lanes]
        grids[np.arange(len(lanes)), agents[:, Y], agents[:, X]] = START + agents[:, HEADING]
        return grids


@njit(cache=True)
def _load(grids: np.ndarray, agents: np.ndarray, lanes: np.ndarray, levels: Levels) -> None:
    if len(lanes) != len(levels):
        raise ValueError("give one level for each lane")
    for index, lane in enumerate(lanes):
        if not 0 <= lane < len(grids):
            raise ValueError("there is no such lane")
        starts = 0
        for y in range(grids.shape[1]):
            for x in range(grids.shape[2]):
                cell = levels[index, y, x]
                if cell >= START:
                    agents[lane, X], agents[lane, Y] = x, y
                    agents[lane, HEADING] = (cell - START) % 4
                    agents[lane, STEPS], agents[lane, RUNNING] = 0, 1
                    starts, cell = starts + 1, FLOOR
                grids[lane, y, x] = cell
        if starts != 1:
            raise ValueError("a maze needs exactly one start")


@njit(cache=True, inline="always")
def _cell(grids: np.ndarray, lane: int, x: int, y: int) -> int:
    inside = 0 <= y < grids.shape[1] and 0 <= x < grids.shape[2]
    return grids[lane, y, x] if inside else WALL


@njit(cache=True)
def goal_reward(steps: int, max_steps: int) -> float:
    return 1 - 0.9 * steps / max_steps


@njit(cache=True)
def _advance(
    grids: np.ndarray,
    agents: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> None:
    lanes = len(agents)
    are_valid = len(actions) == lanes
    for action in actions:
        are_valid &= 0 <= action < NUM_ACTIONS
    if not are_valid:
        raise ValueError("give one action, from 0 to 6, for each lane")
    for lane in range(lanes):
        if not agents[lane, RUNNING]:
            continue
        agents[lane, STEPS] += 1
        heading = agents[lane, HEADING]
        if actions[lane] == LEFT:
            agents[lane, HEADING] = (heading + 3) % 4
        elif actions[lane] == RIGHT:
            agents[lane, HEADING] = (heading + 1) % 4
        elif actions[lane] == FORWARD:
            x, y = agents[lane, X] + DX[heading], agents[lane, Y] + DY[heading]
            ahead = _cell(grids, lane, x, y)
            if ahead != WALL:
                agents[lane, X], agents[lane, Y] = x, y
            if ahead == GOAL:
                rewards[lane] = goal_reward(agents[lane, STEPS], max_steps)
            terminated[lane] = ahead in (GOAL, LAVA)
        truncated[lane] = agents[lane, STEPS] >= max_steps and not terminated[lane]
        agents[lane, RUNNING] = not (terminated[lane] or truncated[lane])


@njit(cache=True)
def _views(
    grids: np.ndarray,
    agents: np.ndarray,
    lanes: np.ndarray,
    visible: np.ndarray | None,
    images: np.ndarray,
    directions: np.ndarray,
) -> None:
    """`images[., i, j]` runs left to right in i and far to near in j; the agent is at [2, 4].

    Walls are opaque if there is room to work out what is `visible`.
    """
    for index in range(len(lanes)):
        lane = lanes[index]
        x, y, heading = agents[lane, X], agents[lane, Y], agents[lane, HEADING]
        dx, dy = DX[heading], DY[heading]
        directions[index, 0] = heading
        for i in range(VIEW):
            for j in range(VIEW):
                ahead, right = VIEW - 1 - j, i - VIEW // 2
                cell = _cell(grids, lane, x + ahead * dx - right * dy, y + ahead * dy + right * dx)
                for channel in range(3):
                    images[index, i, j, channel] = CHANNELS[
                        cell if ahead or right else FLOOR, channel
                    ]
        if visible is not None:
            _hide(images[index], visible)


@njit(cache=True)
def _hide(image: np.ndarray, visible: np.ndarray) -> None:
    """Zero the cells that lie behind walls."""
    visible[:], wall = False, CHANNELS[WALL, 0]
    visible[VIEW // 2, VIEW - 1] = True
    for j in range(VIEW - 1, -1, -1):
        for i in range(VIEW - 1):
            visible[i + 1, j] |= visible[i, j] and image[i, j, 0] != wall
        for i in range(VIEW - 1, 0, -1):
            visible[i - 1, j] |= visible[i, j] and image[i, j, 0] != wall
        for i in range(VIEW):
            if j > 0 and visible[i, j] and image[i, j, 0] != wall:
                visible[max(i - 1, 0) : i + 2, j - 1] = True
            for channel in range(3):
                image[i, j, channel] *= visible[i, j]
