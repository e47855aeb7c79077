"""A grid world's dynamics and the student's view, for all lanes at once."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

from uedlab.envs.grid.pictures import picture
from uedlab.envs.grid.search import UNREACHABLE, shortest_way
from uedlab.envs.grid.sight import hide
from uedlab.envs.grid.world import (
    COMMON_CELLS,
    DX,
    DY,
    FLOOR,
    GOES_ON,
    LEFT,
    RIGHT,
    START,
    WALL,
    WON,
    World,
    empty_rooms,
)
from uedlab.envs.snapshots import packed, unpack
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.jit import jit

VIEW = 5
X, Y, HEADING, STEPS, RUNNING = range(5)  # the columns of `agents`
_SEEN_WALL = COMMON_CELLS[WALL].channels[0]


def image_space(side: int) -> spaces.Box:
    return spaces.Box(0, 255, (side, side, 3), np.uint8)


class GridEnv(VectorEnv):
    """The agent sees an `image` of 5 x 5 cells and its `direction`. A win pays `goal_reward`.

    Args:
        num_lanes: How many levels are played side by side.
        world: The cells and the step rule.
        size: The levels' usual side, outer wall included.
        max_steps: The step limit.
        opaque: Whether walls hide what is behind them.
    """

    saved: ClassVar[tuple[str, ...]] = ("grids", "agents", "phases")
    saves_episodes = True
    restores = True

    def __init__(
        self, num_lanes: int, world: World, size: int, max_steps: int, opaque: bool = False
    ) -> None:
        super().__init__(num_lanes)
        self.world = world
        self.max_steps = max_steps
        self.opaque = opaque
        self.action_space = spaces.Discrete(world.num_actions)
        self.observation_space = spaces.Dict(
            image=image_space(VIEW), direction=spaces.Box(0, 3, (1,), np.uint8)
        )
        self.grids = empty_rooms(num_lanes, size)
        self.agents = np.zeros((num_lanes, 5), np.int64)
        self.phases = np.zeros(num_lanes, np.int64)
        self._all_lanes = np.arange(num_lanes)
        # Where each lane's agent has been. It is for pictures alone, and is not saved.
        self._trails = np.zeros(self.grids.shape, bool)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        lanes = np.asarray(lanes)
        if levels.shape[1:] != self.grids.shape[1:]:
            if len(lanes) < self.num_lanes and self.agents[:, RUNNING].any():
                raise ValueError("mazes that run side by side must have the same size")
            self.grids = np.full((self.num_lanes, *levels.shape[1:]), WALL, np.uint8)
            self.agents[:] = 0
        _load(self.grids, self.agents, self.phases, lanes, levels, len(self.world.channels))
        self._fitted_trails()[lanes] = False
        return self._observe(lanes)

    def step(self, actions: np.ndarray) -> Step:
        lanes = self.num_lanes
        state = (self.grids, self.agents, self.phases, self._fitted_trails())
        outcome = np.zeros(lanes), np.zeros(lanes, bool), np.zeros(lanes, bool)
        if not _advance(*state, self.world.effects, actions, self.max_steps, *outcome):
            last = self.world.num_actions - 1
            raise ValueError(f"give one action, from 0 to {last}, for each lane")
        return Step(self._observe(self._all_lanes), *outcome)

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        return packed([self.grids, self.agents, self.phases], lanes)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        unpack(snapshots, [self.grids, self.agents, self.phases], lanes)
        self._fitted_trails()[lanes] = False
        return self._observe(lanes)

    def render(self, lane: int) -> np.ndarray:
        """The level as it is now, with the agent's view and its trail."""
        level = self._with_agents(lanes := np.array([lane]))[0]
        x, y, heading = self.agents[lane, :3]
        across, along = np.nonzero(self._observe(lanes)["image"][0].any(axis=2))
        ahead = VIEW - 1 - along
        right = across - VIEW // 2
        dx = DX[heading]
        dy = DY[heading]
        view = np.pad(np.zeros(level.shape, bool), VIEW)
        view[VIEW + y + ahead * dy + right * dx, VIEW + x + ahead * dx - right * dy] = True
        trail = np.argwhere(self._fitted_trails()[lane] & (level == FLOOR))
        return picture(self.world, level, view[VIEW:-VIEW, VIEW:-VIEW], trail)

    def _fitted_trails(self) -> np.ndarray:
        if self._trails.shape != self.grids.shape:
            self._trails = np.zeros(self.grids.shape, bool)
        return self._trails

    def oracle(self, lane: int) -> int | None:
        """The first action of a shortest way to win."""
        pose = *self.agents[lane, [Y, X, HEADING]].tolist(), self.phases.item(lane)
        _, first = shortest_way(self.grids[lane], self.world.effects, *pose)
        return None if first == UNREACHABLE else first

    def _observe(self, lanes: np.ndarray) -> Observations:
        image = np.empty((len(lanes), VIEW, VIEW, 3), np.uint8)
        direction = np.empty((len(lanes), 1), np.uint8)
        # Numba compiles no code for a branch on None.
        is_clear = np.empty((VIEW, VIEW), bool) if self.opaque else None
        state = self.grids, self.agents, self.phases
        _views(*state, self.world.sights, lanes, is_clear, image, direction)
        return {"image": image, "direction": direction}

    def _with_agents(self, lanes: np.ndarray) -> Levels:
        grids = self.world.appearances[self.phases[lanes, None, None], self.grids[lanes]]
        agents = self.agents[lanes]
        grids[np.arange(len(lanes)), agents[:, Y], agents[:, X]] = START + agents[:, HEADING]
        return grids


@jit
def _load(
    grids: np.ndarray,
    agents: np.ndarray,
    phases: np.ndarray,
    lanes: np.ndarray,
    levels: Levels,
    num_codes: int,
) -> None:
    if len(lanes) != len(levels):
        raise ValueError("give one level for each lane")
    for index, lane in enumerate(lanes):
        if not 0 <= lane < len(grids):
            raise ValueError("there is no such lane")
        starts = phases[lane] = 0
        for y in range(grids.shape[1]):
            for x in range(grids.shape[2]):
                cell = levels[index, y, x]
                if not 0 <= cell < num_codes:
                    raise ValueError("a level has a cell code that its world lacks")
                if START <= cell < START + 4:
                    agents[lane, X] = x
                    agents[lane, Y] = y
                    agents[lane, HEADING] = cell - START
                    agents[lane, STEPS] = 0
                    agents[lane, RUNNING] = 1
                    starts += 1
                    cell = FLOOR
                grids[lane, y, x] = cell
        if starts != 1:
            raise ValueError("a maze needs exactly one start")


@jit(inline="always")
def _cell(grids: np.ndarray, lane: int, x: int, y: int) -> int:
    inside = 0 <= y < grids.shape[1] and 0 <= x < grids.shape[2]
    return grids[lane, y, x] if inside else WALL


@jit
def goal_reward(steps: int, max_steps: int) -> float:
    return 1 - 0.9 * steps / max_steps


@jit
def _advance(
    grids: np.ndarray,
    agents: np.ndarray,
    phases: np.ndarray,
    trails: np.ndarray,
    effects: np.ndarray,
    actions: np.ndarray,
    max_steps: int,
    rewards: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
) -> bool:
    """False, with nothing changed, unless the actions are valid."""
    lanes = len(agents)
    are_valid = len(actions) == lanes
    for action in actions:
        are_valid &= 0 <= action < effects.shape[1] and action == int(action)
    if not are_valid:
        return False
    for lane in range(lanes):
        if not agents[lane, RUNNING]:
            continue
        agents[lane, STEPS] += 1
        trails[lane, agents[lane, Y], agents[lane, X]] = True
        action = int(actions[lane])
        heading = agents[lane, HEADING]
        phase = phases[lane]
        ahead = _cell(grids, lane, agents[lane, X] + DX[heading], agents[lane, Y] + DY[heading])
        moves = effects[phase, action, ahead, 0]
        ending = effects[phase, action, ahead, 2]
        agents[lane, X] += moves * DX[heading]
        agents[lane, Y] += moves * DY[heading]
        agents[lane, HEADING] = (heading + 3 * (action == LEFT) + (action == RIGHT)) & 3
        phases[lane] = effects[phase, action, ahead, 1]
        terminated[lane] = ending != GOES_ON
        if ending == WON:
            rewards[lane] = goal_reward(agents[lane, STEPS], max_steps)
        truncated[lane] = agents[lane, STEPS] >= max_steps and not terminated[lane]
        agents[lane, RUNNING] = not (terminated[lane] or truncated[lane])
    return True


@jit
def _views(
    grids: np.ndarray,
    agents: np.ndarray,
    phases: np.ndarray,
    sights: np.ndarray,
    lanes: np.ndarray,
    is_clear: np.ndarray | None,
    images: np.ndarray,
    directions: np.ndarray,
) -> None:
    """`images[., i, j]` runs left to right in i and far to near in j; the agent is at [2, 4].

    Walls are opaque if there is room to work out which cells are clear.
    """
    for index in range(len(lanes)):
        lane = lanes[index]
        x = agents[lane, X]
        y = agents[lane, Y]
        heading = agents[lane, HEADING]
        dx = DX[heading]
        dy = DY[heading]
        phase = phases[lane]
        directions[index, 0] = heading
        for i in range(VIEW):
            for j in range(VIEW):
                ahead = VIEW - 1 - j
                right = i - VIEW // 2
                cell = _cell(grids, lane, x + ahead * dx - right * dy, y + ahead * dy + right * dx)
                underfoot = 0 if ahead or right else 1
                for channel in range(3):
                    images[index, i, j, channel] = sights[phase, underfoot, cell, channel]
                if is_clear is not None:
                    is_clear[i, j] = images[index, i, j, 0] != _SEEN_WALL
        if is_clear is not None:
            hide(images[index], is_clear)
