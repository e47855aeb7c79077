"""The teacher's grid editor as a vector env."""

import numpy as np
from gymnasium import spaces

from uedlab.envs.grid.env import image_space
from uedlab.envs.grid.pictures import picture
from uedlab.envs.grid.world import FLOOR, START, WALL, World, empty_rooms
from uedlab.envs.vector import DesignEnv, Levels, Observations, Step

NOISE_SIZE = 50


class GridDesignEnv(DesignEnv):
    """An action names an interior cell: first for each wall, then for each piece and the start.

    A piece replaces a wall. Aimed at another piece, it goes to a random floor cell. A blank is the
    seed of all that is random in a design.

    Args:
        num_lanes: How many levels are built side by side.
        world: It gives the pieces.
        size: The side, outer wall included.
        walls: How many actions place a wall.
    """

    def __init__(self, num_lanes: int, world: World, size: int, walls: int) -> None:
        super().__init__(num_lanes)
        self.world = world
        self.size = size
        self._codes = np.array([*[WALL] * walls, *world.pieces, START])
        self.num_steps = len(self._codes)
        self._num_cells = (size - 2) ** 2
        self.action_space = spaces.Discrete(self._num_cells)
        self.observation_space = spaces.Dict(
            image=image_space(size),
            time_step=spaces.Box(0, self.num_steps, (1,), np.int64),
            random_z=spaces.Box(0, 1, (NOISE_SIZE,), np.float32),
        )
        self._grids = empty_rooms(num_lanes, size)
        self._steps = np.full(num_lanes, self.num_steps)
        # Uniform numbers: for the heading, a spare, and one for each piece and the start.
        self._chances = np.zeros((num_lanes, len(world.pieces) + 3))
        self._noise = np.zeros((num_lanes, self.num_steps + 1, NOISE_SIZE), np.float32)

    def blank(self, count: int, rng: np.random.Generator) -> Levels:
        return rng.integers(2**63, size=(count, 1))

    def designed(self) -> Levels:
        return self._grids.copy()

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self._grids[lanes] = empty_rooms(1, self.size)
        self._steps[lanes] = 0
        for lane, seed in zip(lanes, levels, strict=True):
            rng = np.random.default_rng(seed)
            self._chances[lane] = rng.random(self._chances.shape[1])
            self._noise[lane] = rng.random(self._noise.shape[1:], np.float32)
        return self._observe(lanes)

    def step(self, actions: np.ndarray) -> Step:
        if len(actions) != self.num_lanes or actions.min() < 0 or actions.max() >= self._num_cells:
            raise ValueError(f"give one action, from 0 to {self._num_cells - 1}, for each lane")
        running = self._steps < self.num_steps
        self._place(actions)
        self._steps += running
        finished = running & (self._steps == self.num_steps)
        observations = self._observe(np.arange(self.num_lanes))
        return Step(observations, np.zeros(self.num_lanes), finished, np.zeros_like(finished))

    def render(self, lane: int) -> np.ndarray:
        return picture(self.world, self._grids[lane])

    def _place(self, actions: np.ndarray) -> None:
        lanes = np.flatnonzero(self._steps < self.num_steps)
        inner = self._grids[:, 1:-1, 1:-1]
        codes = self._codes[self._steps[lanes]]
        codes += (codes == START) * (4 * self._chances[lanes, 0]).astype(np.int64)
        ys, xs = np.divmod(actions[lanes], self.size - 2)
        for row in np.flatnonzero(inner[lanes, ys, xs] > WALL):
            grid = inner[lanes[row]]
            lane = lanes[row]
            free = np.argwhere(grid == (FLOOR if (grid == FLOOR).any() else WALL))
            chance = self._chances[lane, self._steps[lane] - self.num_steps]
            ys[row], xs[row] = free[int(chance * len(free))]
        inner[lanes, ys, xs] = codes

    def _observe(self, lanes: np.ndarray) -> Observations:
        return {
            "image": self.world.images(self._grids[lanes]),
            "time_step": self._steps[lanes, None],
            "random_z": self._noise[lanes, self._steps[lanes]],
        }
