"""A Gymnasium id, or a user's env factory, behind the domain contract."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from typing import Any

import gymnasium
import numpy as np

from uedlab.arguments import NetworkSettings
from uedlab.envs.adapters.gymnasium_ids.adapter import Adapter, Parameters
from uedlab.envs.adapters.gymnasium_ids.arguments import DictArguments, with_dicts
from uedlab.envs.adapters.gymnasium_ids.copies import share_a_container
from uedlab.envs.adapters.gymnasium_ids.levels import GymnasiumLevels
from uedlab.envs.adapters.gymnasium_ids.long_episodes import gives_verdict, shows_limit
from uedlab.envs.adapters.gymnasium_ids.plain import PlainSingleEnv
from uedlab.envs.adapters.gymnasium_ids.preflight import normaliser_problem, try_out
from uedlab.envs.adapters.gymnasium_ids.registration import registered_id, result_of
from uedlab.envs.adapters.gymnasium_ids.step_limit import USUAL_LIMIT, layers_of
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import checked_picture
from uedlab.envs.findings import once_per_run
from uedlab.envs.random_play import trial_length
from uedlab.envs.saved_simulators import CHECKED_STEPS, plays_on_alike
from uedlab.envs.simulators import Simulator, SimulatorEnv
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.models.inputs import holds_bytes, is_far_from_unit, is_image, is_unusual_image
from uedlab.util.causes import cause_of
from uedlab.util.credentials import masked
from uedlab.util.env_values import SAFETY_NET
from uedlab.util.errors import SimulatorFailed, UserError, warn
from uedlab.util.sections import Settings
from uedlab.util.workers import InProcess, Worker, call_all, forks_are_risky, hangs_if_forked

# Grids such as MiniGrid's declare bytes, but hold small codes.
_LARGEST_CODE = 32
# A larger copy takes longer than playing an episode's actions again, and leaves room for few.
_LARGEST_COPY = 2**17
_USE_APPLY = (
    "To vary what the constructor does not take, give `uedlab.register_env(id, make, apply)` a "
    "function `apply(env, **level)` that sets it."
)


class _Painter:
    def __init__(self, make: Callable[[], Simulator]) -> None:
        self._make = make

    def draws(self, level: np.ndarray) -> bool:
        with closing(self._make()) as simulator:
            simulator.reset(level)
            return simulator.render() is not None

    def close(self) -> None:
        pass


def can_draw(make: Callable[[], Simulator], level: np.ndarray, is_apart: bool) -> bool:
    """Best tried apart, since a renderer with no display may abort its process."""
    kind: Any = Worker if is_apart else InProcess
    with closing(kind(partial(_Painter, make))) as worker:
        try:
            return call_all([(worker, "draws", (level,))])[0]
        except SimulatorFailed:
            return False


class _Lanes(SimulatorEnv):
    """Looks for the step limit only once it is played, so that loading a policy moves nothing."""

    def __init__(self, num_lanes: int, domain: "GymnasiumDomain") -> None:
        super().__init__(num_lanes, domain.make_simulator, domain.simulator_settings())
        self._domain = domain

    @property
    def restores(self) -> bool:  # type: ignore[override]
        return self._domain.copy_bytes is not None

    @property
    def copy_bytes(self) -> int:  # type: ignore[override]
        return self._domain.copy_bytes or 0

    def _maker_for_play(self) -> Callable[[], Simulator]:
        return partial(self._domain.make_simulator, self._domain.fallback_limit)


class GymnasiumDomain(GymnasiumLevels):
    """One simulator for each lane."""

    adapter: type[Adapter] = Adapter
    conversion: Conversion
    how_to_set_one_lane = (
        "Set values on `env.unwrapped` itself, not on its class, on a module or in an object that "
        "all envs were given."
    )

    def __init__(
        self,
        env_id: str,
        settings: Settings,
        make: Callable[..., Any] | None = None,
        apply: Callable[..., None] | None = None,
        draw: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(env_id, settings)
        options = self.options
        fixed = self._fixed_arguments()
        self._draw = draw
        limit = options.max_episode_steps
        is_made_by_id = make is None
        make = make or partial(
            gymnasium.make, env_id, max_episode_steps=limit, disable_env_checker=True
        )
        middle = self.parameters_of(self.example_level(0))
        try:
            spec = gymnasium.registry.get(registered_id(env_id)) if is_made_by_id else None
            dotted = [name for name in [*fixed, *([] if apply else self.names)] if "." in name]
            self.arguments = DictArguments(make, fixed if apply else fixed | middle, dotted, spec)
            make = partial(self.arguments.around(make), **fixed)
            apply = apply and with_dicts(apply, self.names)
            self.make_simulator = partial(
                self.adapter, make, apply, self.parameters_of, middle, limit
            )
            self._plain_functions = make, apply
            with closing(self.make_simulator()) as example:
                threshold = getattr(example.spec, "reward_threshold", None)
                self.conversion = example.conversion
                self.is_minigrid = _is_minigrid(example.env)
                self._has_limit = example.has_limit
                self._normalisers = [normaliser_problem(example.env, too) for too in (False, True)]
                own = (type(layer) for layer in layers_of(example.env))
                names = [
                    kind.__name__ for kind in own if not kind.__module__.startswith("gymnasium.")
                ]
                entry_point = str(getattr(example.spec, "entry_point", None))
                is_built_in = is_made_by_id and entry_point.startswith("gymnasium.envs.")
                # Gymnasium's own envs count no steps, and leave that to `TimeLimit`.
                self._may_hide_a_limit = bool(names or apply) or not is_built_in
                self.suspects = ", ".join(["`apply`", *names] if apply else names or [env_id])
        except UserError:
            raise
        except Exception as error:  # the environment's own code may raise anything
            given = f" with {masked(fixed | middle)}" if fixed or middle else ""
            problem = f"cannot make {env_id}{given}: {cause_of(error)}"
            if "unexpected keyword argument" in str(error) and not apply:
                problem = f"{problem.rstrip('.')}. {_USE_APPLY}"
            raise UserError(problem) from error
        if options.solved_return is None:
            self.threshold = threshold

    def _fixed_arguments(self) -> Parameters:
        """`--env_kwargs`, as the constructor gets them."""
        return self.options.keywords

    def make_env(self, num_lanes: int) -> SimulatorEnv:
        return _Lanes(num_lanes, self)

    @cached_property
    @once_per_run
    def copy_bytes(self) -> int | None:
        """The room for a copy of an episode, if a check shows that a copy plays on as it should.

        It is 0 if only a replay of the episode's actions does, and None if neither does.
        """
        levels = self.generate(2, np.random.default_rng(0))
        make = partial(self.make_simulator, self.fallback_limit)
        for room in dict.fromkeys([self._room_for_a_copy(levels[0]), 0]):
            with closing(SimulatorEnv(2, make, self.simulator_settings())) as env:
                env.copy_bytes = room
                if plays_on_alike(env, levels, trial_length(self, CHECKED_STEPS)):
                    return room
        return None

    def _room_for_a_copy(self, level: np.ndarray) -> int:
        with closing(self.make_simulator()) as simulator, closing(self.make_simulator()) as other:
            try:
                simulator.reset(level)
                if share_a_container([*layers_of(simulator.env)], [*layers_of(other.env)]):
                    return 0
                size = len(simulator.save())
            except Exception:  # an attribute that cannot be copied may raise anything
                return 0
        # It grows with the episode's actions, and perhaps with a history that the env keeps.
        action: Any = self.conversion.action_space
        actions_size = 4 * USUAL_LIMIT * action.dtype.itemsize * math.prod(action.shape)
        return 2 * size + actions_size if size <= _LARGEST_COPY else 0

    def make_unlimited_env(self) -> VectorEnv:
        """An env with no limit of ours. Its two lanes run in workers wherever training's would."""
        make = partial(self.make_simulator, SAFETY_NET)
        return SimulatorEnv(2, make, self.simulator_settings(), False)

    def make_env_in_one_process(self) -> VectorEnv:
        """An env of two lanes that have all in common that the lanes of one worker have."""
        return SimulatorEnv(2, self.make_simulator, Settings({"num_workers": 1}), False)

    def simulator_settings(self) -> Settings:
        """The run's, but with no workers for an env that would hang in one."""
        if self._can_work_apart():
            return self.settings
        return Settings({**self.settings, "num_workers": 1})

    def _can_work_apart(self) -> bool:
        return not (forks_are_risky() and self._hangs_if_forked)

    @cached_property
    @once_per_run
    def _hangs_if_forked(self) -> bool:
        with closing(self.make_simulator()) as example:
            return hangs_if_forked(example.env, *self._plain_functions)

    def plain_player(self) -> PlainSingleEnv:
        """The hook of `require_same_play`."""
        return PlainSingleEnv(self, *self._plain_functions)

    @property
    def plays_env_as_it_is(self) -> bool:
        """False where the adapter changes the env on purpose, and is checked in its own way."""
        return self.adapter is Adapter

    @cached_property
    @once_per_run
    def fallback_limit(self) -> int:
        """Where to end episodes if the env declares no limit: nowhere near, if it applies one."""
        if self._has_limit:
            return SAFETY_NET
        if not self._may_hide_a_limit:
            return USUAL_LIMIT
        with closing(self.make_unlimited_env()) as env:
            return SAFETY_NET if shows_limit(self, env) else USUAL_LIMIT

    @property
    def success_is_a_high_score(self) -> bool:  # type: ignore[override]
        """Gymnasium's threshold marks a well trained policy, not a solvable level."""
        return self.has_own_threshold and self.dense_rewards and not self._reports_success

    def for_testing(self) -> "GymnasiumDomain":
        self._refuse_normalisers(rewards_too=False)
        return self

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.threshold is not None or self._reports_success
        if part == "picture":
            return self._draw is not None or self._can_draw
        return super().has(part)

    def picture(self, level: np.ndarray) -> np.ndarray:
        """By the user's `draw`, or else the environment's own picture after a reset."""
        if self._draw:
            return checked_picture(
                result_of(self._draw, "draw", self._as_given(self.parameters_of(level)))
            )
        self._example.reset(level)
        picture = self._example.render()
        return np.full((8, 8, 3), 255, np.uint8) if picture is None else picture.astype(np.uint8)

    def _as_given(self, parameters: Parameters) -> Any:
        """A level as a user's functions know it."""
        return parameters

    @cached_property
    def _example(self) -> Any:
        return self.make_simulator()

    @cached_property
    @once_per_run
    def _can_draw(self) -> bool:
        return can_draw(self.make_simulator, self.example_level(0), self._can_work_apart())

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker gets the domain without the env that it keeps open, or its caches."""
        return {k: v for k, v in vars(self).items() if k not in ("_example", "_generated")}

    def try_out(self) -> None:
        """Refuse what cannot be played as written, and warn of what would be learned badly."""
        self._refuse_normalisers(rewards_too=True)
        try_out(self)
        if self._draw:
            self.picture(self.example_level(0))
        if self.options.layout_edits and self.adapter is Adapter:
            warn(f"--layout_edits has no effect on {self.env_id}.")
        network = self.settings.of(NetworkSettings).network
        if network in ("towers", "mlp") and self._unusual:
            warn(
                f"--network {network} is not made for {self._unusual}, and may "
                "learn nothing. --network general is."
            )

    def suitable_network(self) -> str:
        """The name of the default network for this environment's spaces."""
        if self.is_minigrid:
            with self._probe() as (_, first):
                grids = [part for part in first.values() if part.ndim > 3 and part.shape[-1] == 3]
            if grids and all(
                grid.dtype == np.uint8 and grid.max() <= _LARGEST_CODE for grid in grids
            ):
                return "cells"
        return "general"

    def suitable_recipe(self) -> str:
        """For `Manifest.choose_recipe`."""
        return "minigrid" if self.is_minigrid else "gym"

    @cached_property
    @once_per_run
    def _unusual(self) -> str | None:
        """What `towers` would learn badly here, if anything."""
        if is_far_from_unit(self.conversion.action_space):
            return f"the actions {self.conversion.action_space}"
        parts = self.conversion.observation_space.items()
        for name, part in parts:
            if is_unusual_image(part):
                return f"the image {name!r}, {part.dtype} of shape {part.shape}"
        names = [name for name, part in parts if holds_bytes(part) and not is_image(part)]
        if names:
            with self._probe() as (_, first):
                for name in names:
                    if first[name].max() > _LARGEST_CODE:
                        return f"{name!r}, which holds an image's values from 0 to 255"
        return None

    @cached_property
    @once_per_run
    def _reports_success(self) -> bool:
        return gives_verdict(self)

    @contextmanager
    def _probe(self) -> Iterator[tuple[SimulatorEnv, Observations]]:
        """One lane, reset to the middle of the ranges."""
        level = self.example_level(0)
        with closing(self.make_env(1)) as env:
            try:
                yield env, env.reset(np.arange(1), level[None])
            except SimulatorFailed as error:
                raise UserError(f"cannot play {self.env_id}: {error}") from None


def _is_minigrid(env: Any) -> bool:
    """An env can be one only if the package has been imported."""
    base = getattr(sys.modules.get("minigrid.minigrid_env"), "MiniGridEnv", ())
    return isinstance(getattr(env, "unwrapped", env), base)
