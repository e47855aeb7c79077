"""A Gymnasium `VectorEnv` as a domain, in any autoreset mode."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from uedlab.envs.adapters.gymnasium_ids.arguments import DictArguments, with_dicts
from uedlab.envs.adapters.gymnasium_ids.levels import GymnasiumLevels
from uedlab.envs.adapters.gymnasium_ids.long_episodes import gives_verdict, shows_limit
from uedlab.envs.adapters.gymnasium_ids.plain import PlainVectorEnv
from uedlab.envs.adapters.gymnasium_ids.preflight import normaliser_problem, try_out
from uedlab.envs.adapters.gymnasium_ids.step_limit import (
    USUAL_LIMIT,
    lanes_of,
    likely_limit,
    limit_to_apply,
)
from uedlab.envs.adapters.gymnasium_ids.vector_lanes import VectorLanes
from uedlab.envs.adapters.old_gym import gymnasium_space
from uedlab.envs.conversion import Conversion
from uedlab.envs.findings import once_per_run
from uedlab.envs.random_play import random_actions
from uedlab.envs.ranges.checks import check_unseeded_ranges
from uedlab.envs.trial_record import random_play
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.envs.wrappers import TimeLimit
from uedlab.models.inputs import Utf8
from uedlab.util.causes import cause_of
from uedlab.util.env_values import SAFETY_NET, require_one_agent
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

# How long a trial waits for an episode to end.
_STEPS_TO_END = 1000


class _Facts(NamedTuple):
    """What a look at a vector env shows, before any step."""

    observation_space: Any
    action_space: Any
    mode: AutoresetMode
    threshold: float | None
    # Why its wrappers cannot be used, if they cannot: in tests, and in training.
    normalisers: list[str | None]
    declared_limit: int
    likely_limit: int
    # Its workers forget a pending autoreset at a `reset` only if they share memory.
    is_piped: bool


class VectorDomain(GymnasiumLevels):
    """What `register_vector_env` registers, and what an id with only a vector form gets."""

    is_slow = False
    plays_env_as_it_is = True
    # Each lane may be a process or a whole simulator, so random play takes its episodes in turns.
    trial_lanes = 2
    conversion: Conversion
    how_to_set_one_lane = (
        "`apply(env, lanes, **values)` must leave the other lanes alone, as in "
        "`env.mass[lanes] = mass`."
    )

    def __init__(
        self,
        env_id: str,
        settings: Settings,
        make: Callable[..., Any],
        apply: Callable[..., None] | None = None,
    ) -> None:
        super().__init__(env_id, settings)
        fixed = self.options.keywords
        dotted = [name for name in fixed if "." in name]
        self.arguments = DictArguments(partial(make, 2), fixed, dotted)
        self._make = self.arguments.around(make)
        self.apply = apply and with_dicts(apply, self.names)
        self.suspects = "`apply`" if apply else env_id
        if self.names and not apply:
            raise UserError(
                f"--level_ranges needs to know how to set one lane of {env_id}. Give "
                "`register_vector_env` an `apply(env, lanes, **values)`."
            )
        self._facts = self._inspect()
        self.own_observations = self._facts.observation_space
        self.own_actions = self._facts.action_space
        self.conversion = Conversion(self.own_observations, self.own_actions)
        self.mode = self._facts.mode
        self._normalisers = self._facts.normalisers
        if self.threshold is None:
            self.threshold = self._facts.threshold
        if any(isinstance(part, Utf8) for part in self.conversion.observation_space.values()):
            raise UserError(f"{env_id} observes text, which only `register_env` can take.")

    @once_per_run
    def _inspect(self) -> _Facts:
        """Normalisers and step limits are sought around the vector env and around its lanes."""
        with ExitStack() as stack:
            env = stack.enter_context(closing(self.opened(2)))
            inner = getattr(env, "unwrapped", env)
            # Lanes in other processes cannot be looked into, so one more is made here.
            lanes = lanes_of(env) or [
                stack.enter_context(closing(make())) for make in getattr(inner, "env_fns", ())[:1]
            ]
            envs = [env, *lanes]
            normalisers = [
                next(filter(None, (normaliser_problem(each, rewards_too) for each in envs)), None)
                for rewards_too in (False, True)
            ]
            return _Facts(
                observation_space=gymnasium_space(_single(env, "observation")),
                action_space=gymnasium_space(_single(env, "action")),
                mode=AutoresetMode(
                    getattr(env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
                ),
                threshold=getattr(getattr(env, "spec", None), "reward_threshold", None),
                normalisers=normalisers,
                declared_limit=max(limit_to_apply(each) or 0 for each in envs),
                likely_limit=max(map(likely_limit, envs)),
                is_piped=isinstance(inner, AsyncVectorEnv) and not inner.shared_memory,
            )

    def opened(self, lanes: int) -> Any:
        """The user's env, with so many lanes."""
        try:
            env = self._make(lanes, **self.options.keywords)
        except Exception as error:  # the environment's own code may raise anything
            raise UserError(f"cannot make {self.env_id}: {cause_of(error)}") from error
        require_one_agent(env)
        if hasattr(env, "env_method"):
            env.close()
            raise UserError(
                f"`make` gave {type(env).__name__}, a VecEnv of Stable-Baselines3, whose API is "
                "not Gymnasium's. Give `uedlab.register_env` a function that makes one of its envs."
            )
        found = getattr(env, "num_envs", None) or (len(env) if hasattr(env, "__len__") else None)
        if found != lanes:
            raise UserError(
                f"`make({lanes})` must give a vector env of {lanes} lanes, not {env!r}."
            )
        return env

    def played_actions(self, actions: np.ndarray) -> Any:
        """A network's batch as the env takes it."""
        space = self.own_actions
        if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
            batch: Any = create_empty_array(space, len(actions))
            return concatenate(space, self.conversion.actions(actions), batch)
        return self.conversion.parts_of(actions)[0]

    @cached_property
    def takes_seeds(self) -> bool:
        """Whether one lane can be reset to a seed while the others go on. Only a trial tells."""
        return not self.keeps_autoreset and self._obeys_masked_resets

    @cached_property
    @once_per_run
    def keeps_autoreset(self) -> bool:
        """Whether a lane that has ended restarts at its next step even if it was reset since."""
        if self.mode is not AutoresetMode.NEXT_STEP:
            return False
        return self._facts.is_piped or (self._obeys_masked_resets and self._restarts_twice())

    def _restarts_twice(self) -> bool:
        rng = np.random.default_rng(0)
        actions = self.same_actions(2, rng)

        def first_step(env: Any) -> list[np.ndarray]:
            env.reset(seed=[1, 2], options={"reset_mask": np.ones(2, bool)})
            observations, rewards, *_ = env.step(actions)
            return [*map(np.array, (rewards, *self.conversion.observation(observations).values()))]

        with closing(self.opened(2)) as env, suppress(Exception):
            env.reset(seed=0)
            usual = first_step(env)
            for _ in range(_STEPS_TO_END):
                _, _, terminated, truncated, _ = env.step(self.same_actions(2, rng))
                if np.any(terminated) or np.any(truncated):
                    return not all(map(np.array_equal, usual, first_step(env)))
        return False

    def same_actions(self, lanes: int, rng: np.random.Generator) -> Any:
        """One random action for all lanes, as the env takes it."""
        action = random_actions(self.conversion.action_space, 1, rng)
        return self.played_actions(action.repeat(lanes, 0))

    @cached_property
    @once_per_run
    def _obeys_masked_resets(self) -> bool:
        actions = self.same_actions(2, np.random.default_rng(0))

        def after(env: Any, seeds: list[int], then: int | None) -> Observations:
            env.reset(seed=seeds)
            if then is not None:
                env.reset(seed=[None, then], options={"reset_mask": np.array([False, True])})
            seen = self.conversion.observation(env.step(actions)[0])
            return {name: np.array(rows) for name, rows in seen.items()}

        def agrees(env: Any, seed: int) -> bool:
            partly = after(env, [seed, seed + 1], seed + 2)
            swapped = after(env, [seed + 2, seed], None)
            return all(np.array_equal(partly[name], swapped[name][::-1]) for name in partly)

        quiet = warnings.catch_warnings(action="ignore")
        with closing(self.opened(2)) as env, quiet, suppress(Exception):
            # Where there are few first observations, one trial may agree by chance.
            return all(agrees(env, seed) for seed in range(1, 60, 3))
        return False

    def make_env(self, num_lanes: int) -> VectorEnv:
        limit = self.options.max_episode_steps
        env = VectorLanes(num_lanes, self, has_fallback=not limit)
        if limit and env.resets_together:
            raise UserError(
                f"--max_episode_steps: {self.env_id} cannot restart one lane early. Give the env "
                "its own limit, through --env_kwargs or in `make`."
            )
        return TimeLimit(env, limit) if limit else env

    def make_unlimited_env(self) -> VectorEnv:
        """An env of two lanes, with no limit of ours."""
        return VectorLanes(2, self, has_fallback=False)

    def make_env_in_one_process(self) -> VectorEnv:
        """An env of two lanes. Where they run is the user's choice."""
        return self.make_unlimited_env()

    @cached_property
    @once_per_run
    def fallback_limit(self) -> int:
        """Where to end episodes that the env does not end. It is found as for a single env."""
        if self._facts.declared_limit:
            return max(self._facts.declared_limit, self._facts.likely_limit)
        with closing(self.make_unlimited_env()) as env:
            return (
                SAFETY_NET if shows_limit(self, env) else max(USUAL_LIMIT, self._facts.likely_limit)
            )

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.threshold is not None or self._is_judged
        return super().has(part)

    @cached_property
    @once_per_run
    def _is_judged(self) -> bool:
        return gives_verdict(self)

    @property
    def success_is_a_high_score(self) -> bool:  # type: ignore[override]
        return self.has_own_threshold and not self._is_judged

    def plain_player(self) -> PlainVectorEnv:
        """The hook of `require_same_play`, if the env `takes_seeds`."""
        return PlainVectorEnv(self)

    def for_testing(self) -> "VectorDomain":
        self._refuse_normalisers(rewards_too=False)
        return self

    def try_out(self) -> None:
        """Refuse what cannot be played, and a curriculum that could choose nothing."""
        self._refuse_normalisers(rewards_too=True)
        if self.takes_seeds:
            try_out(self)
            return
        random_play(self, asks_why=False)
        chooses = self.settings.uses("reload") or not self.settings.uses("generate")
        if chooses and (self.mode is AutoresetMode.SAME_STEP or not self.names):
            why = "it has begun each episode before a level could be set"
            if self.mode is not AutoresetMode.SAME_STEP:
                why = "its `reset` takes no list of seeds with a `reset_mask`, and it has no ranges"
            if self.keeps_autoreset:
                why = (
                    "a lane that has ended restarts by itself even after a `reset`, as in an "
                    "AsyncVectorEnv with shared_memory=False and next-step autoreset"
                )
            raise UserError(
                f"--method {self.settings.method} replays levels, but {self.env_id} cannot be "
                f"reset to a chosen one: {why}. Use --method dr."
            )
        check_unseeded_ranges(self)

    def try_ranges(self) -> None:
        if self.takes_seeds:
            try_out(self)
        else:
            check_unseeded_ranges(self)

    @property
    def suits_curricula(self) -> bool:  # type: ignore[override]
        return bool(self.names) and (self.takes_seeds or self.mode is not AutoresetMode.SAME_STEP)


def _single(env: Any, kind: str) -> Any:
    """EnvPool's spaces are those of one lane already."""
    return getattr(env, f"single_{kind}_space", None) or getattr(env, f"{kind}_space")
