"""A Gymnasium id, or a user's env factory, behind the domain contract."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np

from uedlab.config.sections import Settings
from uedlab.envs.boxes import BoxDomain
from uedlab.envs.conversion import Conversion
from uedlab.envs.gymnasium_ids.adapter import Adapter, Parameters
from uedlab.envs.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.gymnasium_ids.preflight import mild_actions, try_out
from uedlab.envs.simulators import SimulatorEnv
from uedlab.envs.vector import Levels, Observations
from uedlab.models.fitting import holds_bytes, is_far_from_unit, is_unusual_image
from uedlab.models.inputs import is_image
from uedlab.util.errors import SimulatorFailed, UserError, warn

_HINTS = {
    "solved": "Give --solved_return, or set info['is_success'] in each episode."
} | dict.fromkeys(("mutate", "make_design_env", "from_unit"), "Give --level_ranges.")
# Grids such as MiniGrid's declare bytes, but hold small codes.
_LARGEST_CODE = 32
_MOST_PROBED_STEPS = 5000


class GymnasiumDomain(BoxDomain):
    dense_rewards = True
    hints = _HINTS
    conversion: Conversion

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
                self.conversion = example.conversion
        except UserError:
            raise
        except Exception as error:  # the environment's own code may raise anything
            given = f" with {fixed | middle}" if fixed or middle else ""
            raise UserError(f"cannot make {env_id}{given}: {error}") from error
        self._threshold = threshold if options.solved_return is None else options.solved_return
        self._return_decides = options.solved_return is not None

    def parameters_of(self, level: np.ndarray) -> Parameters:
        columns = zip(self.names, level.tolist(), self._whole, strict=False)
        return {name: round(value) if whole else value for name, value, whole in columns}

    def reset_seed(self, level: np.ndarray) -> int:
        return int(level[-1])

    def make_env(self, num_lanes: int) -> SimulatorEnv:
        return SimulatorEnv(num_lanes, self._make_simulator, self.settings)

    def has(self, part: str) -> bool:
        if part == "solved":
            return self._threshold is not None or self._reports_success
        return super().has(part)

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """`--solved_return` outranks `info["is_success"]`, which outranks the env's threshold."""
        by_return = np.full(len(returns), np.nan)
        if self._threshold is not None:
            by_return[:] = self.solved(returns)
        if reported is None or self._return_decides:
            return by_return
        return np.where(np.isnan(reported), by_return, reported)

    def try_out(self) -> None:
        """Refuse what cannot be played, and warn of what would be learned badly."""
        try_out(self)
        if self.settings.get("network") in ("towers", "mlp") and self._unusual:
            warn(
                f"--network {self.settings['network']} is not made for {self._unusual}, and may "
                "learn nothing. --network fitted_towers is."
            )

    def suitable_network(self) -> str:
        """The name of the default network for this environment's spaces."""
        return "fitted_towers" if self._unusual else "towers"

    @cached_property
    def _unusual(self) -> str | None:
        """What `towers` would learn badly here, if anything."""
        if is_far_from_unit(self.conversion.action_space):
            return f"the actions {self.conversion.action_space}"
        parts = self.conversion.observation_space.items()
        for name, part in parts:
            if is_unusual_image(part):
                return f"the image {name!r}, {part.dtype} of shape {part.shape}"
        if names := [name for name, part in parts if holds_bytes(part) and not is_image(part)]:
            with self._probe() as (_, first):
                for name in names:
                    if first[name].max() > _LARGEST_CODE:
                        return f"{name!r}, which holds an image's values from 0 to 255"
        return None

    @cached_property
    def _reports_success(self) -> bool:
        with self._probe() as (env, _):
            for action in mild_actions(env.action_space, _MOST_PROBED_STEPS):
                done, verdicts = env.step(action[None]).done, env.reported_successes()
                if (speaks := verdicts is not None and not np.isnan(verdicts[0])) or done[0]:
                    break
        return speaks

    @contextmanager
    def _probe(self) -> Iterator[tuple[SimulatorEnv, Observations]]:
        """One lane, reset to the middle of the ranges."""
        level = np.append((self.low + self.high) / 2, 0)
        with closing(self.make_env(1)) as env:
            try:
                yield env, env.reset(np.arange(1), level[None])
            except SimulatorFailed as error:
                raise UserError(f"cannot play {self.env_id}: {error}") from None

    def solved(self, returns: np.ndarray) -> np.ndarray:
        return super().solved(returns) if self._threshold is None else returns >= self._threshold

    def edit_sizes(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return np.maximum(super().edit_sizes(shape, rng), self._whole)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        return super().metrics(np.where([*self._whole, False], levels.round(), levels))
