"""The lanes of a Gymnasium `VectorEnv`, with explicit resets in any autoreset mode."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

from uedlab.envs.action_log import ActionLog
from uedlab.envs.adapters.gymnasium_ids.lane_infos import (
    batched_info,
    final_observations,
    lane_verdicts,
)
from uedlab.envs.adapters.gymnasium_ids.step_limit import (
    USUAL_LIMIT,
    say_cut_short,
)
from uedlab.envs.random_play import random_actions
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.causes import cause_of
from uedlab.util.env_values import observed, require_finite, require_listed
from uedlab.util.errors import SimulatorFailed, UserError


def _all(flags: np.ndarray) -> bool:
    """As `all`, which takes three times as long on a few lanes."""
    return np.count_nonzero(flags) == len(flags)


class VectorLanes(VectorEnv):
    """Idle lanes play on unseen, since the env cannot leave any out of a step.

    Args:
        num_lanes: How many.
        domain: The `VectorDomain`.
        has_fallback: Whether episodes end at the domain's `fallback_limit`.
    """

    can_crash = True

    def __init__(self, num_lanes: int, domain: Any, has_fallback: bool) -> None:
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
        self.resets_together = not domain.takes_seeds and domain.mode is not AutoresetMode.DISABLED
        self._log = ActionLog(num_lanes, self.action_space)
        self._has_restored = False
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
            self._waiting[lanes] = domain.mode is AutoresetMode.NEXT_STEP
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
        mask = np.zeros(self.num_lanes, bool)
        asked = None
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
            if self._domain.mode is AutoresetMode.DISABLED and np.count_nonzero(self._ended):
                self._inner.reset(options={"reset_mask": self._ended.copy()})
            seen, rewards, won, cut, info = self._inner.step(self._domain.played_actions(actions))
            self._latest = observations = self._arrays(seen)
            self._ended = np.logical_or(won, cut)
            if info:
                observations = self._read(batched_info(info), observations)
        except Exception as error:  # the environment's own code may raise anything
            raise self._failure(error) from error
        if self.resets_together:
            self._late = self._waiting
            self._waiting = np.zeros(self.num_lanes, bool)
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
        if self._domain.mode is not AutoresetMode.SAME_STEP:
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
        parts = self._domain.conversion.observation(seen)
        arrays = {}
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
        episodes = [episode for episode in self._log.episodes() if self._running[episode[0]]]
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
        self._has_restored = bool(episodes) and all(
            self._running[episode[0]] for episode in episodes
        )

    def has_restored(self) -> bool:
        return self._has_restored

    def close(self) -> None:
        if self._inner is not None:
            self._inner.close()
