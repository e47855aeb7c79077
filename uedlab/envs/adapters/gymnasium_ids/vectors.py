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
from uedlab.envs.adapters.gymnasium_ids.lane_infos import (
    batched_info,
    final_observations,
    lane_verdicts,
)
from uedlab.envs.adapters.gymnasium_ids.levels import GymnasiumLevels
from uedlab.envs.adapters.gymnasium_ids.long_episodes import gives_verdict, shows_limit
from uedlab.envs.adapters.gymnasium_ids.plain import PlainVectorEnv
from uedlab.envs.adapters.gymnasium_ids.preflight import normaliser_problem, try_out
from uedlab.envs.adapters.gymnasium_ids.range_checks import check_unseeded_ranges
from uedlab.envs.adapters.gymnasium_ids.step_limit import (
    SAFETY_NET,
    USUAL_LIMIT,
    lanes_of,
    likely_limit,
    limit_to_apply,
    say_cut_short,
)
from uedlab.envs.adapters.old_gym import gymnasium_space
from uedlab.envs.conversion import Conversion
from uedlab.envs.findings import once_per_run
from uedlab.envs.random_play import random_actions, random_play
from uedlab.envs.simulators import ActionLog
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.envs.wrappers import TimeLimit
from uedlab.models.inputs import Utf8
from uedlab.util.causes import cause_of
from uedlab.util.env_values import observed, require_finite, require_listed, require_one_agent
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.sections import Settings

_NEXT, _SAME, _DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED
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
                mode=AutoresetMode(getattr(env, "metadata", {}).get("autoreset_mode", _NEXT)),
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
        if self.mode is not _NEXT:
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
        env = _Lanes(num_lanes, self, has_fallback=not limit)
        if limit and env.resets_together:
            raise UserError(
                f"--max_episode_steps: {self.env_id} cannot restart one lane early. Give the env "
                "its own limit, through --env_kwargs or in `make`."
            )
        return TimeLimit(env, limit) if limit else env

    def make_unlimited_env(self) -> VectorEnv:
        """An env of two lanes, with no limit of ours."""
        return _Lanes(2, self, has_fallback=False)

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
        if chooses and (self.mode is _SAME or not self.names):
            why = "it has begun each episode before a level could be set"
            if self.mode is not _SAME:
                why = "its `reset` takes no list of seeds with a `reset_mask`, and it has no ranges"
            if self.keeps_autoreset:
                why = (
                    "a lane that has ended restarts by itself even after a `reset`, as in an "
                    "AsyncVectorEnv with shared_memory=False and next-step autoreset"
                )
            raise UserError(
                f"--method {self.settings['method']} replays levels, but {self.env_id} cannot be "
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
        return bool(self.names) and (self.takes_seeds or self.mode is not _SAME)


def _single(env: Any, kind: str) -> Any:
    """EnvPool's spaces are those of one lane already."""
    return getattr(env, f"single_{kind}_space", None) or getattr(env, f"{kind}_space")


def _all(flags: np.ndarray) -> bool:
    """As `all`, which takes three times as long on a few lanes."""
    return np.count_nonzero(flags) == len(flags)


class _Lanes(VectorEnv):
    """Idle lanes play on unseen, since the env cannot leave any out of a step.

    Args:
        num_lanes: How many.
        domain: The domain.
        has_fallback: Whether episodes end at the domain's `fallback_limit`.
    """

    can_crash = True

    def __init__(self, num_lanes: int, domain: VectorDomain, has_fallback: bool) -> None:
        super().__init__(num_lanes)
        self._domain = domain
        self._inner: Any = None
        self.observation_space = domain.conversion.observation_space
        self.action_space = domain.conversion.action_space
        self._layout: list[Any] = [
            (name, (num_lanes, *(part.shape or ())), part.dtype, part)
            for name, part in self.observation_space.items()
        ]
        self.saves_episodes = domain.takes_seeds
        self.resets_together = not domain.takes_seeds and domain.mode is not _DISABLED
        self._log, self._has_restored = ActionLog(num_lanes, self.action_space), False
        self._running, self._ended, self._waiting, self._late = np.zeros((4, num_lanes), bool)
        self._verdicts: np.ndarray | None = None
        self._latest: Observations = {}
        self._has_fallback = has_fallback
        self._lengths = np.zeros(num_lanes, np.int64)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        try:
            self._reset(lanes, levels)
        except Exception as error:  # the environment's own code may raise anything
            raise self._failure(error) from error
        self._running[lanes] = True
        self._ended[lanes] = False
        self._lengths[lanes] = 0
        if self._verdicts is not None:
            self._verdicts[lanes] = np.nan
        if self.saves_episodes:
            self._log.start(lanes, levels)
        return {name: rows[lanes] for name, rows in self._latest.items()}

    def _reset(self, lanes: np.ndarray, levels: Levels) -> None:
        domain = self._domain
        # Lanes that have just ended restart by themselves, while the others go on.
        are_due = self.resets_together and _all(self._ended[lanes]) and self._running.any()
        if not are_due and domain.keeps_autoreset:
            self._clear_autoresets()
        is_new = self._inner is None
        if is_new:
            self._inner = domain.opened(self.num_lanes)
        if domain.apply:
            domain.apply(self._inner, lanes, **domain.columns_of(levels))
        if are_due:
            self._waiting[lanes] = domain.mode is _NEXT
            return
        if (
            is_new
            or self.resets_together
            or (len(lanes) == self.num_lanes and not self.saves_episodes)
        ):
            with warnings.catch_warnings(action="ignore"):  # EnvPool's, that it takes no seed
                self._latest = self._arrays(self._inner.reset(seed=int(levels[0, -1]))[0])
            self._ended[:] = self._waiting[:] = False
            if not self.saves_episodes:
                return
        mask, asked = np.zeros(self.num_lanes, bool), None
        mask[lanes] = True
        if self.saves_episodes:
            seeds = dict(zip(lanes.tolist(), map(int, levels[:, -1].tolist()), strict=True))
            asked = [*map(seeds.get, range(self.num_lanes))]
        self._latest = self._arrays(self._inner.reset(seed=asked, options={"reset_mask": mask})[0])

    def _clear_autoresets(self) -> None:
        """One step uses them up. If that ends other episodes, only a new env has none."""
        if not (self._ended | self._waiting).any():
            return
        actions = self._domain.same_actions(self.num_lanes, np.random.default_rng(0))
        _, _, terminated, truncated, _ = self._inner.step(actions)
        if np.any(terminated) or np.any(truncated):
            self.close()
            self._inner = None

    def step(self, actions: np.ndarray) -> Step:
        running = self._running
        if self._inner is None:
            blank = {name: np.zeros(shape, dtype) for name, shape, dtype, _ in self._layout}
            return Step(blank, np.zeros(self.num_lanes), running.copy(), running.copy())
        if self.saves_episodes:
            self._log.add(actions, running)
        try:
            if self._domain.mode is _DISABLED and np.count_nonzero(self._ended):
                self._inner.reset(options={"reset_mask": self._ended.copy()})
            seen, rewards, won, cut, info = self._inner.step(self._domain.played_actions(actions))
            self._latest = observations = self._arrays(seen)
            self._ended = np.logical_or(won, cut)
            if info:
                observations = self._read(batched_info(info), observations)
        except Exception as error:  # the environment's own code may raise anything
            raise self._failure(error) from error
        if self.resets_together:
            self._late, self._waiting = self._waiting, np.zeros(self.num_lanes, bool)
        done = self._ended & running
        self._lengths += running > self._late
        if self._has_fallback and self._lengths.max() >= USUAL_LIMIT:
            done |= self._overdue(running ^ done)
        terminated = np.logical_and(won, running)
        self._running = running ^ done
        copies = {name: rows.copy() for name, rows in observations.items()}
        return Step(
            copies, np.multiply(rewards, running, dtype=float), terminated, done ^ terminated
        )

    def _overdue(self, running: np.ndarray) -> np.ndarray:
        """The lanes to cut off. The limit is sought only now, since that may take a long trial."""
        if not (running & (self._lengths >= USUAL_LIMIT)).any():
            return np.zeros_like(running)
        limit = self._domain.fallback_limit
        overdue = running & (self._lengths >= limit)
        # If no lane can restart alone, each waits for the rest. In a test they all start together.
        if self.resets_together and not np.array_equal(overdue, running):
            overdue[:] = False
        if overdue.any():
            say_cut_short(self._domain.env_id, limit)
        return overdue

    def _read(self, info: Any, seen: Observations) -> Observations:
        """Note any verdicts, and find the last observations of episodes that have restarted."""
        verdicts = lane_verdicts(info, self._ended)
        if verdicts is not None:
            if self._verdicts is None:
                self._verdicts = np.full(self.num_lanes, np.nan)
            # A lane that waited has only been reset by this step.
            is_given = self._running & ~self._waiting & ~np.isnan(verdicts)
            np.copyto(self._verdicts, verdicts, where=is_given)
        finals = final_observations(info)
        if finals is None:
            return seen
        if self._domain.mode is not _SAME:
            raise UserError(
                "it restarts a lane within the step that ends it, but its `metadata` does not give "
                "the `autoreset_mode` SAME_STEP."
            )
        seen = dict(seen)
        for name, shape, dtype, _ in self._layout:
            seen[name] = seen[name].copy()
            for lane in np.flatnonzero(self._ended):
                last = self._domain.conversion.observation(finals[lane])
                seen[name][lane] = observed(last, name, shape[1:], dtype)
        return seen

    def _arrays(self, seen: Any) -> Observations:
        parts, arrays = self._domain.conversion.observation(seen), {}
        for name, shape, dtype, space in self._layout:
            arrays[name] = observed(parts, name, shape, dtype)
            if not isinstance(space, spaces.Box):
                require_listed(name, arrays[name], space)
        require_finite(arrays)
        return arrays

    def _failure(self, error: Exception) -> SimulatorFailed:
        return SimulatorFailed(f"the vector env failed: {cause_of(error)}")

    def late_starts(self) -> np.ndarray | None:
        return self._late if self.resets_together else None

    def reported_successes(self) -> np.ndarray | None:
        return None if self._verdicts is None else self._verdicts.copy()

    def state_dict(self) -> dict[str, Any]:
        episodes = [one for one in self._log.episodes() if self._running[one[0]]]
        return {"episodes": episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Each episode starts so late that all reach their saved step together."""
        episodes = state["episodes"]
        actions = random_actions(self.action_space, self.num_lanes, np.random.default_rng(0))
        for left in range(max((len(taken) for *_, taken in episodes), default=-1), -1, -1):
            for lane, level, taken in episodes:
                if len(taken) == left:
                    self.reset(np.array([lane]), level[None])
                if 0 < left <= len(taken):
                    actions[lane] = taken[-left]
            if left:
                self.step(actions)
        self._has_restored = bool(episodes) and all(self._running[one[0]] for one in episodes)

    def has_restored(self) -> bool:
        return self._has_restored

    def close(self) -> None:
        if self._inner is not None:
            self._inner.close()
