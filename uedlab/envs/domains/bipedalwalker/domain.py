"""One walker id behind the domain contract."""

import copy
from contextlib import closing
from functools import partial

import numpy as np

from uedlab.envs.boxes import BoxDomain
from uedlab.envs.domains.bipedalwalker.batched.env import BatchedWalkerEnv
from uedlab.envs.domains.bipedalwalker.ids import DEFAULTS, FULL, NAMES, TASKS
from uedlab.envs.domains.bipedalwalker.manifest import WalkerSettings
from uedlab.envs.domains.bipedalwalker.simulator import WalkerSimulator
from uedlab.envs.domains.bipedalwalker.terrain import in_order, overview
from uedlab.envs.simulators import SimulatorEnv
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.envs.wrappers import StallLimit
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

_EDIT_SIZES = np.array([0.6, 0.4, 0.4, 0.2, 0.2, 0.2, 0.2, 1])
_SOLVED_ABOVE = 230


class WalkerDomain(BoxDomain):
    return_bounds = (-200, 350)
    success_is_a_high_score = is_slow_to_test = True

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings)
        self.task = TASKS[env_id]
        options = settings.of(WalkerSettings)
        self.physics = options.physics
        self.max_stall_steps = options.max_stall_steps
        self.names = NAMES[: len(self.task.ranges)]
        self.low, self.high = np.reshape(self.task.ranges, (-1, 2)).T
        self.cube.nominal[:] = 0  # flat ground

    @property
    def defaults(self) -> np.ndarray:
        return np.array(DEFAULTS[: len(self.names)], float)

    def make_env(self, num_lanes: int) -> VectorEnv:
        env = self._simulate(num_lanes)
        return StallLimit(env, self.max_stall_steps) if self.max_stall_steps else env

    def _simulate(self, num_lanes: int) -> VectorEnv:
        if self.physics == "batched":
            return BatchedWalkerEnv(num_lanes, self.task)
        make = partial(WalkerSimulator, self.task)
        return SimulatorEnv(num_lanes, make, self.settings)

    def for_testing(self) -> "WalkerDomain":
        """Every score comes from real Box2D, and from whole episodes."""
        domain = copy.copy(self)
        domain.physics = "box2d"
        domain.max_stall_steps = None
        return domain

    def edit_sizes(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        sizes = np.tile(_EDIT_SIZES[: shape[1]], (shape[0], 1))
        sizes[:, 0] *= rng.random(shape[0])
        return sizes

    def edit_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The full ranges, on the easy ids too."""
        low, high = np.transpose(FULL[: len(self.names)])
        return low, high

    def solved(self, returns: np.ndarray) -> np.ndarray:
        return returns > _SOLVED_ABOVE

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        ordered = np.array([in_order(level[:-1].tolist()) for level in levels])
        return {f"track_{name}": ordered[:, index] for index, name in enumerate(self.names)}

    def picture(self, level: np.ndarray) -> np.ndarray:
        with closing(WalkerSimulator(self.task)) as simulator:
            simulator.reset(level)
            return overview(simulator.course.layout)

    def from_text(self, text: str) -> np.ndarray:
        level = super().from_text(text)
        for name, value, (_, high) in zip(self.names, level, FULL, strict=False):
            if not 0 <= value <= high:
                raise UserError(f"{name} is {value:g}; it must be from 0 to {high}.")
        return level
