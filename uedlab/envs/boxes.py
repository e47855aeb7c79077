"""Domains whose levels are a box of numbers: a level is its parameters, then a seed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.domain import Domain
from uedlab.envs.vector import DesignEnv, Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.models.inputs import LEVEL, LEVEL_SIZE
from uedlab.sampling.level_space import Cube
from uedlab.sampling.ranges import EDITS_ACROSS, Bounds
from uedlab.util.errors import UserError

_NOISE_SIZE = 10
_NEED_PARAMETERS = ("mutate", "make_design_env", "from_unit")


class BoxDomain(Domain):
    """A domain whose level is numbers in ranges, and then a seed.

    It gives a generator, a mutator, a design env and ALP-GMM's box. A subclass sets the attributes
    and writes `make_env`.

    Attributes:
        names: The names of the P parameters.
        low: (P,) their lowest values.
        high: (P,) their highest values.
    """

    names: Sequence[str]
    low: np.ndarray
    high: np.ndarray
    screenshots_as_csv = True

    @property
    def defaults(self) -> np.ndarray:
        """What a teacher sees for the parameters that it has not set yet."""
        return self.low

    def has(self, part: str) -> bool:
        return super().has(part) and (len(self.names) > 0 or part not in _NEED_PARAMETERS)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return self.from_unit(rng.random((count, len(self.names))), rng)

    def unit_size(self) -> int:
        return len(self.names)

    def from_unit(self, points: np.ndarray, rng: np.random.Generator) -> Levels:
        return with_seeds(self.cube.values(points), rng)

    @cached_property
    def cube(self) -> Cube:
        """The map to and from the unit cube. By default it is linear, about the middle."""
        return Cube([Bounds(low, high) for low, high in zip(self.low, self.high, strict=True)])

    @property
    def is_ordered(self) -> np.ndarray:
        """(P,) the parameters whose ranges can widen: they have width, and are no mere choices."""
        return self.cube.varies

    def parameters_of(self, level: np.ndarray) -> dict[str, Any]:
        """Name a level's values.

        Args:
            level: One level.

        Returns:
            The values that it gives the environment, by name.
        """
        return dict(zip(self.names, level.tolist(), strict=False))

    def edit_sizes(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        """Say how far one edit would move each parameter; by default, a tenth of its range.

        Args:
            shape: (levels, P).
            rng: The only source of randomness that it may use.

        Returns:
            Distances in that shape.
        """
        return np.broadcast_to((self.high - self.low) / EDITS_ACROSS, shape)

    def edit_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the ranges that edits stay in; by default, those of new levels.

        Returns:
            The lowest and the highest values, each (P,).
        """
        return self.low, self.high

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """An edit moves one parameter down, up or not at all. Every child gets a new seed."""
        values = levels[:, :-1].copy()
        rows = np.arange(len(levels))
        low, high = self.edit_bounds()
        for picked in rng.integers(len(self.names), size=(num_edits, len(levels))):
            sizes = self.edit_sizes((len(levels), len(self.names)), rng)[rows, picked]
            moved = values[rows, picked] + rng.integers(-1, 2, len(levels)) * sizes
            # Rounded, so that 0.4 + 0.4 + 0.4 - 0.4 does not fall just short of a threshold.
            values[rows, picked] = moved.round(9).clip(low[picked], high[picked])
        return with_seeds(values, rng)

    def make_design_env(self, num_lanes: int) -> "BoxDesignEnv":
        return BoxDesignEnv(num_lanes, self)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        return {f"level_{name}": levels[:, index] for index, name in enumerate(self.names)}

    def from_text(self, text: str) -> np.ndarray:
        level = super().from_text(text)
        if not (np.isfinite(level).all() and 0 <= level[-1] == int(level[-1]) < 2**32):
            raise UserError("a level is finite numbers, and last a whole seed below 2**32.")
        return level


def with_seeds(values: np.ndarray, rng: np.random.Generator) -> Levels:
    """(n, P + 1) levels from (n, P) values."""
    return np.column_stack([values, rng.integers(2**32, size=len(values))]).astype(float)


class BoxDesignEnv(DesignEnv):
    """Step k sets parameter k: tanh of the action, mapped from [-1, 1] onto its range."""

    def __init__(self, num_lanes: int, domain: BoxDomain) -> None:
        super().__init__(num_lanes)
        self._domain = domain
        self.num_steps = len(domain.names)
        self.action_space = spaces.Box(-np.inf, np.inf, (1,))
        self.observation_space = spaces.Dict(
            parameters=spaces.Box(-np.inf, np.inf, (self.num_steps,)),
            random_z=spaces.Box(0, 1, (_NOISE_SIZE,)),
            time_step=spaces.Box(0, self.num_steps, (1,)),
        )
        self._levels = np.zeros((num_lanes, self.num_steps + 1))
        self._steps = np.full(num_lanes, self.num_steps)
        self._noise = np.zeros((num_lanes, self.num_steps + 1, _NOISE_SIZE), np.float32)

    def blank(self, count: int, rng: np.random.Generator) -> Levels:
        return with_seeds(np.tile(self._domain.defaults, (count, 1)), rng)

    def designed(self) -> Levels:
        return self._levels.copy()

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self._levels[lanes] = levels
        self._steps[lanes] = 0
        for lane, seed in zip(lanes, levels[:, -1], strict=True):
            # A stream apart from the simulator's, which the same seed starts.
            self._noise[lane] = np.random.default_rng([int(seed), 1]).random(self._noise.shape[1:])
        return self._observe(lanes)

    def step(self, actions: np.ndarray) -> Step:
        running = self._steps < self.num_steps
        lanes = np.flatnonzero(running)
        index = self._steps[lanes]
        shares = (np.tanh(actions[lanes, 0].astype(float)) + 1) / 2
        # Through the cube, so that a teacher meets a log scale as the generator does.
        points = np.repeat(shares[:, None], self.num_steps, axis=1)
        self._levels[lanes, index] = self._domain.cube.values(points)[np.arange(len(lanes)), index]
        self._steps += running
        finished = running & (self._steps == self.num_steps)
        observations = self._observe(np.arange(self.num_lanes))
        return Step(observations, np.zeros(self.num_lanes), finished, np.zeros_like(finished))

    def _observe(self, lanes: np.ndarray) -> Observations:
        return {
            "parameters": self._levels[lanes, :-1].astype(np.float32),
            "random_z": self._noise[lanes, self._steps[lanes]],
            "time_step": self._steps[lanes, None].astype(np.float32),
        }


class LevelShown(Wrapper):
    """Adds each lane's parameters, from -1 to 1, as an observation that no space declares."""

    saved = ("shown",)

    def __init__(self, env: VectorEnv, domain: Domain) -> None:
        super().__init__(env)
        if not (isinstance(domain, BoxDomain) and 0 < len(domain.names) <= LEVEL_SIZE):
            raise UserError(
                f"--critic_sees_level needs levels of 1 to {LEVEL_SIZE} ranges, which "
                f"{domain.env_id} lacks."
            )
        self._cube = domain.cube
        self.shown = np.zeros((env.num_lanes, LEVEL_SIZE), np.float32)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self.shown[lanes, : levels.shape[1] - 1] = 2 * self._cube.points(levels[:, :-1]) - 1
        return self.env.reset(lanes, levels) | {LEVEL: self.shown[lanes]}

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        return step._replace(observations=step.observations | {LEVEL: self.shown.copy()})
