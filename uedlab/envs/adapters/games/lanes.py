"""The lanes of a game."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numba.core.errors import NumbaWarning

from uedlab.envs.conversion import Conversion
from uedlab.envs.nesting import BARE
from uedlab.envs.snapshots import packed, unpack
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.env_values import require_finite, require_listed
from uedlab.util.errors import SimulatorFailed, UserError


class GameEnv(VectorEnv):
    """The lanes of a game. Its states take their shape from the first levels that it is given.

    Args:
        num_lanes: How many.
        domain: The `GameDomain`.

    Attributes:
        columns: For each parameter that differs between lanes, their (lanes,) values.
    """

    saved: ClassVar[tuple[str, ...]] = ("states", "steps", "seeds", "verdicts", "seen")
    saves_episodes = True
    restores = True

    def __init__(self, num_lanes: int, domain: Any) -> None:
        super().__init__(num_lanes)
        self._domain = domain
        self._rules = domain.rules
        self.columns: tuple[np.ndarray, ...] = ()
        self.observation_space = domain.conversion.observation_space
        self.action_space = domain.conversion.action_space
        self._space = space = self.observation_space[BARE]
        self.states = np.empty(0)
        self.steps = np.full(num_lanes, -1)  # -1 in an idle lane
        self.seeds = np.zeros(num_lanes, np.int64)
        self.verdicts = np.full(num_lanes, np.nan)
        self.seen = np.zeros((num_lanes, int(np.prod(space.shape))), space.dtype)
        self._is_listed = isinstance(space, spaces.MultiDiscrete)
        # Where compiled code leaves what is needed to take a failed step again in Python.
        self._at = np.zeros(1, np.int64)
        self._before = np.empty(0)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        return self.start(lanes, *self._domain.unpacked(levels))

    def start(self, lanes: np.ndarray, levels: Levels, seeds: np.ndarray | int) -> Observations:
        """`reset`, for levels as the game's functions know them."""
        self.seeds[lanes] = seeds
        if not self.states.size:
            first = self._game_in(lanes[0]).first_state(levels[0])
            self.states = np.zeros((self.num_lanes, *first.shape), self._domain.state_dtype)
        seen = np.empty((len(lanes), self.seen.shape[1]), self.seen.dtype)
        arguments = np.array(lanes, np.int64), np.array(levels), self._episodes, self._at, seen
        try:
            are_finite = self._run(self._rules.loops().reset, arguments)
        except Exception as error:  # a user's code may raise anything
            game = self._game_in(lanes[self._at[0]])
            again = partial(game.first_state, levels[self._at[0]])
            raise self._failure(error, "reset", game, again) from None
        seen = seen.reshape(len(lanes), *self._space.shape)
        if self._is_listed or not are_finite:
            self._check(seen, ...)
        return {BARE: seen}

    def step(self, actions: np.ndarray) -> Step:
        rewards = np.zeros(self.num_lanes)
        terminated = np.zeros(self.num_lanes, bool)
        truncated = np.zeros(self.num_lanes, bool)
        are_finite = not self.states.size or self._play(actions, (rewards, terminated, truncated))
        if not (are_finite or np.isfinite(rewards).all()):
            raise SimulatorFailed(f"{self._rules.place_of('step')}: a reward is not finite.")
        seen = self.seen.reshape(self.num_lanes, *self._space.shape).copy()
        if self._is_listed or not are_finite:
            # Nothing is decided from the observation that a task ends on.
            self._check(seen, (self.steps >= 0) | truncated)
        return Step({BARE: seen}, rewards, terminated, truncated)

    def _play(self, actions: np.ndarray, results: tuple[np.ndarray, ...]) -> bool:
        """Step the running lanes, and fill in `results`. Returns whether all is finite."""
        domain = self._domain
        actions = as_played(domain.game.action_space, domain.conversion, actions)
        if not self._before.size:
            self._before = np.empty((1, self.states[0].size), self.states.dtype)
        arguments = actions, self._episodes, domain.max_steps, self._at, self._before, results
        try:
            return self._run(self._rules.loops().step, arguments)
        except Exception as error:  # a user's code may raise anything
            state = self._before.reshape(self.states.shape[1:])
            game = self._game_in(self._at[0])
            again = partial(game.stepped, state, actions[self._at[0]])
            raise self._failure(error, "step", game, again) from None

    @property
    def _episodes(self) -> tuple[Any, ...]:
        return self.states, self.steps, self.seeds, self.verdicts, self.seen, self.columns

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        return packed(self._saved_arrays(), lanes)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        unpack(snapshots, self._saved_arrays(), lanes)
        if rng is not None:
            self.seeds[lanes] = rng.integers(2**31, size=len(lanes))
        return {BARE: self.seen.take(lanes, axis=0).reshape(len(lanes), *self._space.shape)}

    def reported_successes(self) -> np.ndarray:
        return self.verdicts.copy()

    def render(self, lane: int) -> np.ndarray | None:
        return self._game_in(lane).drawn(self.states[lane]) if self._domain.has("picture") else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.seen = self.seen.astype(self._space.dtype)  # an earlier release chose narrower types

    def _game_in(self, lane: int) -> Any:
        """The domain whose plain functions play as this lane does."""
        return self._domain

    def _saved_arrays(self) -> list[np.ndarray]:
        return [getattr(self, name) for name in self._saved_names()]

    def _run(self, loop: Any, arguments: tuple[Any, ...]) -> bool:
        if loop.overloads:  # it has been compiled
            return loop(*arguments)
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            return loop(*arguments)

    def _failure(
        self, error: Exception, role: str, game: Any, again: Callable[[], Any]
    ) -> Exception:
        """Compiled code does not say where it failed, so the step is taken again in Python."""
        if not getattr(self._rules.loops(), role).signatures:
            self._domain.require_compilable()
        try:
            with np.errstate(divide="raise" if isinstance(error, ZeroDivisionError) else "ignore"):
                game.observed(again())
        except UserError as found:
            return SimulatorFailed(str(found))
        cause = f"{type(error).__name__}: {str(error).strip()[:200]}"
        return SimulatorFailed(
            f"{self._rules.place_of(role)}: `{role}` or `observe` raised {cause}"
        )

    def _check(self, seen: np.ndarray, played: Any) -> None:
        try:
            require_finite({BARE: seen})
            if self._is_listed:
                require_listed(BARE, seen[played], self._space)
        except UserError as error:
            raise SimulatorFailed(f"{self._rules.place_of('observe')}: {error}") from None


def as_played(space: spaces.Space, conversion: Conversion, actions: np.ndarray) -> np.ndarray:
    """A network's actions as `step` takes them: inside their bounds, and records if nested."""
    parts = conversion.parts_of(actions)
    if not conversion.is_nested:
        return np.array(parts[0], order="C")
    names = space.keys() if isinstance(space, spaces.Dict) else map("f{}".format, range(len(parts)))
    fields = dict(zip(names, parts, strict=True))
    records = np.empty(
        len(actions), [(n, array.dtype, array.shape[1:]) for n, array in fields.items()]
    )
    for name, part in fields.items():
        records[name] = part
    return records
