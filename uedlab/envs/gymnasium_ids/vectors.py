"""A Gymnasium `VectorEnv` as a domain, in any autoreset mode."""

import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import concatenate, create_empty_array

from uedlab.config.sections import Settings
from uedlab.envs.conversion import Conversion
from uedlab.envs.gymnasium_ids.levels import RangeDomain
from uedlab.envs.gymnasium_ids.preflight import normaliser_problem, try_out
from uedlab.envs.old_gym import gymnasium_space
from uedlab.envs.random_play import random_actions, random_play
from uedlab.envs.simulators import ActionLog
from uedlab.envs.values import observed, require_finite, require_listed
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.envs.wrappers import TimeLimit
from uedlab.models.inputs import Utf8
from uedlab.util.errors import SimulatorFailed, UserError

_NEXT, _SAME, _DISABLED = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, AutoresetMode.DISABLED


class VectorDomain(RangeDomain):
    """What `register_vector_env` registers, and what an id with only a vector form gets."""

    is_slow = False
    conversion: Conversion

    def __init__(
        self,
        env_id: str,
        settings: Settings,
        make: Callable[..., Any],
        apply: Callable[..., None] | None = None,
    ) -> None:
        super().__init__(env_id, settings)
        self._make, self.apply, self.suspects = make, apply, "`apply`" if apply else env_id
        if self.names and not apply:
            raise UserError(
                f"--level_ranges needs to know how to set one lane of {env_id}. Give "
                "`register_vector_env` an `apply(env, lanes, **values)`."
            )
        with closing(self.opened(2)) as env:
            own = map(gymnasium_space, (_single(env, "observation"), _single(env, "action")))
            self.own_observations, self.own_actions = own
            self.conversion = Conversion(self.own_observations, self.own_actions)
            self.mode = AutoresetMode(getattr(env, "metadata", {}).get("autoreset_mode", _NEXT))
            self._normaliser = normaliser_problem(env)
            if self._threshold is None:
                self._threshold = getattr(getattr(env, "spec", None), "reward_threshold", None)
        if any(isinstance(part, Utf8) for part in self.conversion.observation_space.values()):
            raise UserError(f"{env_id} observes text, which only `register_env` can take.")

    def opened(self, lanes: int) -> Any:
        """The user's env, with so many lanes."""
        try:
            env = self._make(lanes, **self.options.keywords)
        except Exception as error:  # the environment's own code may raise anything
            raise UserError(
                f"cannot make {self.env_id}: {type(error).__name__}: {error}"
            ) from error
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
        actions = self.played_actions(
            random_actions(self.conversion.action_space, 1, np.random.default_rng(0)).repeat(2, 0)
        )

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
        env, limit = _Lanes(num_lanes, self), self.options.max_episode_steps
        if limit and env.resets_together:
            raise UserError(
                f"--max_episode_steps: {self.env_id} cannot restart one lane early. Give the env "
                "its own limit, through --env_kwargs or in `make`."
            )
        return TimeLimit(env, limit) if limit else env

    def has(self, part: str) -> bool:
        if part == "solved":
            return self._threshold is not None or self._is_judged
        return super().has(part)

    @cached_property
    def _is_judged(self) -> bool:
        return random_play(self).is_judged

    @property
    def success_is_a_high_score(self) -> bool:  # type: ignore[override]
        return self._threshold is not None and not (self._return_decides or self._is_judged)

    def for_replay_check(self) -> "VectorDomain":
        return self

    def try_out(self) -> None:
        """Refuse what cannot be played, and a curriculum that could choose nothing."""
        if self._normaliser and not self.allows_hidden_state:
            raise UserError(f"{self.env_id}: {self._normaliser}")
        if self.takes_seeds:
            try_out(self)
            return
        random_play(self)
        chooses = self.settings.uses("reload") or not self.settings.uses("generate")
        if chooses and (self.mode is _SAME or not self.names):
            why = "it has begun each episode before a level could be set"
            if self.mode is not _SAME:
                why = "its `reset` takes no list of seeds with a `reset_mask`, and it has no ranges"
            raise UserError(
                f"--method {self.settings['method']} replays levels, but {self.env_id} cannot be "
                f"reset to a chosen one: {why}. Use --method dr."
            )

    def try_ranges(self) -> None:
        if self.takes_seeds:
            try_out(self)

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
    """Idle lanes play on unseen, since the env cannot leave any out of a step."""

    can_crash = True

    def __init__(self, num_lanes: int, domain: VectorDomain) -> None:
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

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        try:
            self._reset(lanes, levels)
        except Exception as error:  # the environment's own code may raise anything
            raise self._failure(error) from error
        self._running[lanes], self._ended[lanes] = True, False
        if self._verdicts is not None:
            self._verdicts[lanes] = np.nan
        if self.saves_episodes:
            self._log.start(lanes, levels)
        return {name: rows[lanes] for name, rows in self._latest.items()}

    def _reset(self, lanes: np.ndarray, levels: Levels) -> None:
        domain, is_new = self._domain, self._inner is None
        if is_new:
            self._inner = domain.opened(self.num_lanes)
        if domain.apply:
            domain.apply(self._inner, lanes, **domain.columns_of(levels))
        are_due = self.resets_together and not is_new and _all(self._ended[lanes])
        if are_due and np.count_nonzero(self._running):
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
                observations = self._read(info, observations)
        except Exception as error:  # the environment's own code may raise anything
            raise self._failure(error) from error
        if self.resets_together:
            self._late, self._waiting = self._waiting, np.zeros(self.num_lanes, bool)
        done = self._ended & running
        terminated = np.logical_and(won, done)
        self._running = running ^ done
        copies = {name: rows.copy() for name, rows in observations.items()}
        return Step(
            copies, np.multiply(rewards, running, dtype=float), terminated, done ^ terminated
        )

    def _read(self, info: Any, seen: Observations) -> Observations:
        """Note any verdicts, and find the last observations of episodes that have restarted."""
        for part in (info, info.get("final_info")):
            if isinstance(part, dict) and "is_success" in part:
                if self._verdicts is None:
                    self._verdicts = np.full(self.num_lanes, np.nan)
                given = self._running & part.get("_is_success", True)
                np.copyto(self._verdicts, np.asarray(part["is_success"], bool), where=given)
        if "final_obs" not in info and "final_observation" not in info:
            return seen
        if self._domain.mode is not _SAME:
            raise UserError(
                "it restarts a lane within the step that ends it, but its `metadata` does not give "
                "the `autoreset_mode` SAME_STEP."
            )
        finals, seen = info.get("final_obs", info.get("final_observation")), dict(seen)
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
        cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return SimulatorFailed(f"the vector env failed: {cause}")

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
