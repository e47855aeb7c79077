"""A game's lanes: loops over them that are compiled together with the user's functions."""

import random
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from gymnasium import spaces
from numba import typeof
from numba.core.errors import NumbaWarning
from numba.extending import overload

from uedlab.envs.conversion import Conversion
from uedlab.envs.games.compiling import Copies, checked, compile_error, explained, place_of
from uedlab.envs.nesting import BARE
from uedlab.envs.values import require_finite, require_listed
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.jit import jit

COMPILED = ("reset", "step", "observe")
# By fingerprint, so that a process loads each game once.
_loops: dict[str, tuple[Any, Any]] = {}
# Each game's copy of the loops has its own values for these.
reset: Any = None
step: Any = None
observe: Any = None
_DRAWS = False


def _verdict(won: Any) -> float:
    return np.nan if won is None else float(bool(won))


@overload(_verdict)
def _compiled_verdict(won: Any) -> Callable[[Any], float]:
    def verdict(won: Any) -> float:
        return np.nan if won is None else 1.0 if won else 0.0

    return verdict


@jit
def _write(array: np.ndarray, rows: np.ndarray, row: int) -> None:
    flat = array.ravel()
    if flat.size != rows.shape[1]:
        raise ValueError("its size has changed")
    for index in range(flat.size):
        rows[row, index] = flat[index]


@jit
def _seed(seed: int, steps: int) -> None:
    """So that the level's seed and the actions fix an episode, in any lane."""
    mixed = (seed * 2654435761 + steps * 40503) % 2**32
    np.random.seed(mixed)
    random.seed(mixed + 1)


def _reset_lanes(lanes: Any, levels: Any, seeds: Any, states: Any, seen: Any, at: Any) -> None:
    rows = states.reshape(len(states), -1)
    for index, lane in enumerate(lanes):
        at[0] = index
        if _DRAWS:
            _seed(seeds[lane], 0)
        _write(reset(levels[index].copy()), rows, lane)
        _write(observe(states[lane]), seen, index)


def _step_lanes(
    actions: Any, steps: Any, seeds: Any, states: Any, seen: Any, at: Any, before: Any, results: Any
) -> None:
    for lane in range(len(states)):
        if steps[lane] >= 0:
            at[0] = lane
            _write(states[lane], before, 0)
            if _DRAWS:
                _seed(seeds[lane], steps[lane] + 1)
            reward, ended, won = step(states[lane], actions[lane])
            results[0, lane], results[1, lane] = reward, 1.0 if ended else 0.0
            results[2, lane] = _verdict(won)
            _write(observe(states[lane]), seen, lane)


class Rules:
    """A game's `reset`, `step` and `observe`, in plain Python and as compiled loops.

    Args:
        functions: The game's functions by role.
        keywords: For each role, values for its further parameters.

    Attributes:
        draws: Whether they use random numbers.
    """

    def __init__(self, functions: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        self._functions, self._keywords = functions, keywords
        copies = Copies()
        self._plain = {role: copies.of(functions[role], keywords[role]) for role in COMPILED}
        self._fingerprint, self._files = copies.fingerprint, copies.files
        self.draws = copies.draws

    def call(self, role: str, *arguments: Any) -> Any:
        """One function in plain Python, whose errors name the user's line."""
        outer: Any = (np.random.get_state(), random.getstate()) if self.draws else None
        try:
            with warnings.catch_warnings(action="ignore"):
                return self._plain[role](*arguments)
        except Exception as error:  # a user's code may raise anything
            raise UserError(explained(error, role)) from error
        finally:
            if self.draws:
                np.random.set_state(outer[0])
                random.setstate(outer[1])

    def place_of(self, role: str) -> str:
        """Where that function is written."""
        return place_of(self._functions[role])

    def loops(self) -> tuple[Any, Any]:
        """The loops that reset and step lanes. They are compiled or loaded on first use."""
        if self._fingerprint not in _loops:
            scope = globals() | self._compiled() | {"_DRAWS": self.draws}
            first, second = (FunctionType(f.__code__, scope) for f in (_reset_lanes, _step_lanes))
            for loop in (first, second):
                loop.__qualname__ += f"_{self._fingerprint}"
            _loops[self._fingerprint] = jit(first), jit(second)
        return _loops[self._fingerprint]

    def require_compilable(self, arguments: Mapping[str, tuple[Any, ...]]) -> None:
        """Raise `UserError` for the first function that numba refuses, given these arguments."""
        for role, function in self._compiled().items():
            try:
                function.get_call_template(tuple(map(typeof, arguments[role])), {})
            except Exception as error:  # not all of numba's errors are of its own classes
                raise compile_error(error, role, self._functions[role], self._files) from None

    def _compiled(self) -> dict[str, Any]:
        copies = Copies(checked)
        return {role: copies.of(self._functions[role], self._keywords[role]) for role in COMPILED}


class GameEnv(VectorEnv):
    """The lanes of a game. Its states take their shape from the first levels that it is given.

    Args:
        num_lanes: How many.
        domain: The `GameDomain`.
    """

    saved = ("states", "steps", "seeds", "verdicts", "seen")
    saves_episodes = True

    def __init__(self, num_lanes: int, domain: Any) -> None:
        super().__init__(num_lanes)
        self._domain, self._rules = domain, domain.rules
        self.observation_space = domain.conversion.observation_space
        self.action_space = domain.conversion.action_space
        self._space = space = self.observation_space[BARE]
        self.states = np.empty(0)
        self.steps = np.full(num_lanes, -1)  # -1 in an idle lane
        self.seeds, self.verdicts = np.zeros(num_lanes, np.int64), np.full(num_lanes, np.nan)
        self.seen = np.zeros((num_lanes, int(np.prod(space.shape))), space.dtype)
        self._at = np.zeros(1, np.int64)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        levels, self.seeds[lanes] = self._domain.unpacked(levels)
        if not self.states.size:
            first = self._domain.first_state(levels[0])
            self.states = np.zeros((self.num_lanes, *first.shape), first.dtype)
        seen = np.empty((len(lanes), self.seen.shape[1]), self.seen.dtype)
        arguments = np.array(lanes, np.int64), np.array(levels), self.seeds, self.states, seen
        try:
            self._run(0, *arguments, self._at)
        except Exception as error:  # a user's code may raise anything
            level = levels[self._at[0]]
            raise self._failure(error, "reset", partial(self._domain.first_state, level)) from None
        self.steps[lanes], self.verdicts[lanes], self.seen[lanes] = 0, np.nan, seen
        return self._observations(seen, ...)

    def step(self, actions: np.ndarray) -> Step:
        running, results = self.steps >= 0, np.zeros((3, self.num_lanes))
        if running.any():
            actions = as_played(self._domain.game.action_space, self._domain.conversion, actions)
            before = np.empty((1, self.states[0].size), self.states.dtype)
            arguments = actions, self.steps, self.seeds, self.states, self.seen, self._at, before
            try:
                self._run(1, *arguments, results)
            except Exception as error:  # a user's code may raise anything
                state, action = before.reshape(self.states.shape[1:]), actions[self._at[0]]
                again = partial(self._domain.stepped, state, action)
                raise self._failure(error, "step", again) from None
        rewards, terminated = results[0], results[1] > 0
        if not np.isfinite(rewards).all():
            raise SimulatorFailed(f"{self._rules.place_of('step')}: a reward is not finite.")
        np.copyto(self.verdicts, results[2], where=running)
        self.steps += running
        truncated = (self.steps == self._domain.max_steps) & ~terminated
        self.steps[terminated | truncated] = -1
        observations = self._observations(self.seen.copy(), running & ~terminated)
        return Step(observations, rewards, terminated, truncated)

    def reported_successes(self) -> np.ndarray:
        return self.verdicts.copy()

    def render(self, lane: int) -> np.ndarray | None:
        return self._domain.drawn(self.states[lane]) if self._domain.has("picture") else None

    def _run(self, which: int, *arguments: Any) -> None:
        loop = self._rules.loops()[which]
        if loop.signatures:
            loop(*arguments)
            return
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            loop(*arguments)

    def _failure(self, error: Exception, role: str, again: Callable[[], Any]) -> Exception:
        """Compiled code does not say where it failed, so the step is taken again in Python."""
        if not self._rules.loops()[role == "step"].signatures:
            self._domain.require_compilable()
        try:
            with np.errstate(divide="raise" if isinstance(error, ZeroDivisionError) else "ignore"):
                self._domain.observed(again())
        except UserError as found:
            return SimulatorFailed(str(found))
        cause = f"{type(error).__name__}: {str(error).strip()[:200]}"
        return SimulatorFailed(
            f"{self._rules.place_of(role)}: `{role}` or `observe` raised {cause}"
        )

    def _observations(self, seen: np.ndarray, played: Any) -> Observations:
        seen = seen.reshape(len(seen), *self._space.shape)
        try:
            require_finite({BARE: seen})
            if isinstance(self._space, spaces.MultiDiscrete):
                require_listed(BARE, seen[played], self._space)
        except UserError as error:
            raise SimulatorFailed(f"{self._rules.place_of('observe')}: {error}") from None
        return {BARE: seen}


def as_played(space: spaces.Space, conversion: Conversion, actions: np.ndarray) -> np.ndarray:
    """A network's actions as `step` takes them: inside their bounds, and records if nested."""
    parts = conversion.parts_of(actions)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return np.array(parts[0], order="C")
    names = space.keys() if isinstance(space, spaces.Dict) else map("f{}".format, range(len(space)))
    fields = dict(zip(names, parts, strict=True))
    records = np.empty(len(actions), [(n, one.dtype, one.shape[1:]) for n, one in fields.items()])
    for name, part in fields.items():
        records[name] = part
    return records
