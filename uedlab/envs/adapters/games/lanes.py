"""A game's lanes: loops over them that are compiled together with the user's functions."""

import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from gymnasium import spaces
from numba import typeof, types
from numba.core.errors import NumbaWarning
from numba.extending import overload, register_jitable

from uedlab.envs.adapters.games import flags  # noqa: F401
from uedlab.envs.adapters.games.compiling import Copies, checked, compile_error, explained, place_of
from uedlab.envs.conversion import Conversion
from uedlab.envs.nesting import BARE
from uedlab.envs.snapshots import packed, unpack
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.env_values import require_finite, require_listed
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.jit import jit

COMPILED = ("reset", "step", "observe")


class Loops(NamedTuple):
    """One game's compiled copies of `_start`, `_reset_lanes` and `_step_lanes`."""

    start: Any
    reset: Any
    step: Any


# By fingerprint, so that a process loads each game once.
_loops: dict[str, Loops] = {}
# Each game's copy of the loops has its own values for these.
reset: Any = None
step: Any = None
observe: Any = None
_DRAWS = False


def verdict_of(won: Any) -> float:
    """1 for a success, 0 for a failure, and NaN where `won` is None or NaN."""
    return np.nan if won is None or won != won else 1.0 if won else 0.0


@overload(verdict_of, strict=False)
def _compiled_verdict(won: Any) -> Callable[[Any], float]:
    return (lambda won: np.nan) if isinstance(won, types.NoneType) else verdict_of


def _is_lost(stored: Any, value: Any) -> bool:
    raise NotImplementedError("only compiled code calls this")


@overload(_is_lost, strict=False)
def _compiled_is_lost(stored: Any, value: Any) -> Callable[[Any, Any], bool]:
    """Decided by the types where that is possible, so that the usual game pays nothing."""
    if isinstance(stored, types.Float) or stored == value:
        return lambda stored, value: False
    return lambda stored, value: stored != value


@jit
def _write(array: np.ndarray, rows: np.ndarray, row: int) -> None:
    flat = array.ravel()
    if flat.size != rows.shape[1]:
        raise ValueError("its size has changed")
    is_lost = False
    for index in range(flat.size):
        rows[row, index] = flat[index]
        is_lost |= _is_lost(rows[row, index], flat[index])
    if is_lost:
        raise ValueError("it gave a value that the type of its first array cannot hold")


@register_jitable
def step_seed(seed: int, steps: int) -> int:
    """The seed of `np.random` after so many steps. That of `random` is one more."""
    return (seed * 2654435761 + steps * 40503) % 2**32


@jit
def seed_compiled(seed: int, steps: int) -> None:
    """So that the level's seed and the actions fix an episode, in any lane."""
    mixed = step_seed(seed, steps)
    np.random.seed(mixed)
    random.seed(mixed + 1)


def _start(level: Any, action: Any, takes_step: bool) -> Any:
    """The step is never taken. It is here so that numba works out the types of its results."""
    state = reset(level)
    results = step(state, action) if takes_step else None
    return state, observe(state.copy()), results


@jit
def _is_finite(rows: np.ndarray, row: int) -> bool:
    is_finite = True
    for index in range(rows.shape[1]):
        is_finite &= np.isfinite(rows[row, index])
    return is_finite


def _reset_lanes(lanes: Any, levels: Any, episodes: Any, at: Any, first_seen: Any) -> bool:
    """Returns whether all observations are finite. `at` is left at the level that failed."""
    states, steps, seeds, verdicts, seen = episodes
    rows = states.reshape(len(states), -1)
    are_finite = True
    for index, lane in enumerate(lanes):
        at[0] = index
        if _DRAWS:
            seed_compiled(seeds[lane], 0)
        _write(reset(levels[index].copy()), rows, lane)
        _write(observe(states[lane]), first_seen, index)
        _write(first_seen[index], seen, lane)
        steps[lane] = 0
        verdicts[lane] = np.nan
        are_finite &= _is_finite(seen, lane)
    return are_finite


def _step_lanes(
    actions: Any, episodes: Any, max_steps: int, at: Any, before: Any, results: Any
) -> bool:
    """Returns whether all rewards and observations are finite.

    If a lane fails, `at` is left at its index and `before` at its state before the step.
    """
    states, steps, seeds, verdicts, seen = episodes
    rewards, terminated, truncated = results
    are_finite = True
    for lane in range(len(states)):
        if steps[lane] < 0:
            continue
        at[0] = lane
        _write(states[lane], before, 0)
        steps[lane] += 1
        if _DRAWS:
            seed_compiled(seeds[lane], steps[lane])
        reward, ended, won = step(states[lane], actions[lane])
        _write(observe(states[lane]), seen, lane)
        rewards[lane] = float(reward)
        are_finite &= np.isfinite(rewards[lane]) & _is_finite(seen, lane)
        verdict = verdict_of(won)
        if not np.isnan(verdict):
            verdicts[lane] = verdict
        if ended:
            terminated[lane] = True
            steps[lane] = -1
        elif steps[lane] == max_steps:
            truncated[lane] = True
            steps[lane] = -1
    return are_finite


@contextmanager
def keeping_generators() -> Iterator[None]:
    """Whatever is drawn from `np.random` and `random` in here leaves the program's draws alone."""
    of_numpy: Any = np.random.get_state()
    of_python = random.getstate()
    try:
        yield
    finally:
        np.random.set_state(of_numpy)
        random.setstate(of_python)


class Start(NamedTuple):
    """An episode's start as compiled code has it, where an array's type never changes.

    Attributes:
        state: What `reset` gave.
        observation: What `observe` gave.
        can_judge: Whether `step` may ever give a `won` that is not None.
    """

    state: Any
    observation: Any
    can_judge: bool


class Rules:
    """A game's `reset`, `step` and `observe`, in plain Python and as compiled loops.

    Both read the global values as they are when this is made.

    Args:
        functions: The game's functions by role.
        keywords: For each role, values for its further parameters.

    Attributes:
        draws: Whether they use random numbers.
        names: The global names and the attributes that they use.
    """

    def __init__(self, functions: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        self._functions = functions
        plain = Copies()
        self._plain = {role: plain.of(functions[role], keywords[role]) for role in COMPILED}
        self._copies = copies = Copies(checked)
        self._compiled: dict[str, Any] = {
            role: copies.of(functions[role], keywords[role]) for role in COMPILED
        }
        self._fingerprint = copies.fingerprint
        self.draws = copies.draws
        self.names = copies.names

    def call(self, role: str, *arguments: Any) -> Any:
        """One function in plain Python, whose errors name the user's line."""
        generators = keeping_generators() if self.draws else nullcontext()
        try:
            with generators, warnings.catch_warnings(action="ignore"):
                return self._plain[role](*arguments)
        except Exception as error:  # a user's code may raise anything
            raise UserError(explained(error, role)) from error

    def place_of(self, role: str) -> str:
        """Where that function is written."""
        return place_of(self._functions[role])

    def loops(self) -> Loops:
        """The loops that reset and step lanes. They are compiled or loaded on first use."""
        if self._fingerprint not in _loops:
            _loops[self._fingerprint] = Loops(*map(self._loop, (_start, _reset_lanes, _step_lanes)))
        return _loops[self._fingerprint]

    def _loop(self, template: Any) -> Any:
        loop = FunctionType(template.__code__, globals() | self._compiled | {"_DRAWS": self.draws})
        loop.__qualname__ += f"_{self._fingerprint}"
        # Code is kept on disk only if every edit would change its fingerprint.
        return jit(loop) if self._copies.is_known else numba.njit(loop)

    def start(self, level: np.ndarray, action: Any) -> Start:
        """Run the compiled `reset` and `observe` once. It raises whatever they or numba raise."""
        loop = self.loops().start
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            state, observation, _ = loop(level.copy(), action, False)
        results = loop.nopython_signatures[0].return_type[2].type
        return Start(state, observation, not isinstance(results[2], types.NoneType))

    def require_compilable(self, arguments: Mapping[str, tuple[Any, ...]]) -> None:
        """Raise `UserError` for the first function that numba refuses, given these arguments."""
        for role, function in self._compiled.items():
            try:
                function.get_call_template(tuple(map(typeof, arguments[role])), {})
            except Exception as error:  # not all of numba's errors are of its own classes
                files = self._copies.files
                raise compile_error(error, role, self._functions[role], files) from None


class GameEnv(VectorEnv):
    """The lanes of a game. Its states take their shape from the first levels that it is given.

    Args:
        num_lanes: How many.
        domain: The `GameDomain`.
    """

    saved = ("states", "steps", "seeds", "verdicts", "seen")
    saves_episodes = True
    restores = True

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
        self._is_listed = isinstance(space, spaces.MultiDiscrete)
        # Where compiled code leaves what is needed to take a failed step again in Python.
        self._at = np.zeros(1, np.int64)
        self._before = np.empty(0)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        levels, self.seeds[lanes] = self._domain.unpacked(levels)
        if not self.states.size:
            first = self._domain.first_state(levels[0])
            self.states = np.zeros((self.num_lanes, *first.shape), self._domain.state_dtype)
        seen = np.empty((len(lanes), self.seen.shape[1]), self.seen.dtype)
        arguments = np.array(lanes, np.int64), np.array(levels), self._episodes, self._at, seen
        try:
            are_finite = self._run(self._rules.loops().reset, arguments)
        except Exception as error:  # a user's code may raise anything
            level = levels[self._at[0]]
            raise self._failure(error, "reset", partial(self._domain.first_state, level)) from None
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
            again = partial(domain.stepped, state, actions[self._at[0]])
            raise self._failure(error, "step", again) from None

    @property
    def _episodes(self) -> tuple[np.ndarray, ...]:
        return self.states, self.steps, self.seeds, self.verdicts, self.seen

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        return packed([getattr(self, name) for name in self.saved], lanes)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        unpack(snapshots, [getattr(self, name) for name in self.saved], lanes)
        if rng is not None:
            self.seeds[lanes] = rng.integers(2**31, size=len(lanes))
        return {BARE: self.seen.take(lanes, axis=0).reshape(len(lanes), *self._space.shape)}

    def reported_successes(self) -> np.ndarray:
        return self.verdicts.copy()

    def render(self, lane: int) -> np.ndarray | None:
        return self._domain.drawn(self.states[lane]) if self._domain.has("picture") else None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.seen = self.seen.astype(self._space.dtype)  # an earlier release chose narrower types

    def _run(self, loop: Any, arguments: tuple[Any, ...]) -> bool:
        if loop.overloads:  # it has been compiled
            return loop(*arguments)
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            return loop(*arguments)

    def _failure(self, error: Exception, role: str, again: Callable[[], Any]) -> Exception:
        """Compiled code does not say where it failed, so the step is taken again in Python."""
        if not getattr(self._rules.loops(), role).signatures:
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
    names = space.keys() if isinstance(space, spaces.Dict) else map("f{}".format, range(len(space)))
    fields = dict(zip(names, parts, strict=True))
    records = np.empty(len(actions), [(n, one.dtype, one.shape[1:]) for n, one in fields.items()])
    for name, part in fields.items():
        records[name] = part
    return records
