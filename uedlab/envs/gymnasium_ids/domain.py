"""A Gymnasium id, or a user's env factory, behind the domain contract."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np

from uedlab.envs.boxes import BoxDomain
from uedlab.envs.gymnasium_ids.adapter import Adapter, Parameters
from uedlab.envs.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.simulators import SimulatorEnv
from uedlab.envs.vector import Levels
from uedlab.util.errors import UserError
from uedlab.util.settings import Settings

_HINTS = {"solved": "Give --solved_return."} | dict.fromkeys(
    ("mutate", "make_design_env", "from_unit"), "Give --level_ranges."
)


class GymnasiumDomain(BoxDomain):
    dense_rewards = True
    hints = _HINTS

    def __init__(
        self,
        env_id: str,
        settings: Settings,
        make: Callable[..., Any] | None = None,
        apply: Callable[..., None] | None = None,
    ) -> None:
        super().__init__(env_id, settings)
        options = settings.of(GymnasiumSettings)
        # A run's arguments, ranges and threshold are its training id's; others are played plain.
        if settings.get("env_name", env_id) != env_id:
            options = GymnasiumSettings()
        ranges, fixed = options.ranges, options.keywords
        if both := sorted(ranges.keys() & fixed.keys()):
            raise UserError(f"--env_kwargs and --level_ranges both set {', '.join(both)}.")
        self.names = list(ranges)
        self.low, self.high = np.array(list(ranges.values()), float).reshape(-1, 2).T
        self._whole = [all(isinstance(bound, int) for bound in pair) for pair in ranges.values()]

        limit = options.max_episode_steps
        make = make or partial(
            gymnasium.make, env_id, max_episode_steps=limit, disable_env_checker=True
        )
        make = partial(make, **fixed)
        middle = self.parameters_of((self.low + self.high) / 2)
        self._make_simulator = partial(Adapter, make, apply, self.parameters_of, middle, limit)
        try:
            with closing(self._make_simulator()) as example:
                threshold = getattr(example.spec, "reward_threshold", None)
        except UserError:
            raise
        except Exception as error:  # the environment's own code may raise anything
            given = f" with {fixed | middle}" if fixed or middle else ""
            raise UserError(f"cannot make {env_id}{given}: {error}") from error
        self._threshold = threshold if options.solved_return is None else options.solved_return

    def parameters_of(self, level: np.ndarray) -> Parameters:
        columns = zip(self.names, level.tolist(), self._whole, strict=False)
        return {name: round(value) if whole else value for name, value, whole in columns}

    def reset_seed(self, level: np.ndarray) -> int:
        return int(level[-1])

    def make_env(self, num_lanes: int) -> SimulatorEnv:
        return SimulatorEnv(num_lanes, self._make_simulator, self.settings)

    def has(self, part: str) -> bool:
        return self._threshold is not None if part == "solved" else super().has(part)

    def solved(self, returns: np.ndarray) -> np.ndarray:
        return super().solved(returns) if self._threshold is None else returns >= self._threshold

    def edit_sizes(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return np.maximum(super().edit_sizes(shape, rng), self._whole)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        return super().metrics(np.where([*self._whole, False], levels.round(), levels))
