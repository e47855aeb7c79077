"""A game's rules: loops over lanes that are compiled together with the user's functions."""

import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from types import FunctionType
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import typeof, types
from numba.core.errors import NumbaWarning
from numba.extending import overload, register_jitable

from uedlab.envs.adapters.games import ARGUMENTS, Game, flags  # noqa: F401
from uedlab.envs.adapters.games.compiling import Copies, checked, compile_error, explained, place_of
from uedlab.util.errors import UserError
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


def _start(level: Any, action: Any, columns: Any, takes_step: bool) -> Any:
    """The step is never taken. It is here so that numba works out the types of its results."""
    state = reset(level, columns, 0)
    results = step(state, action, columns, 0) if takes_step else None
    return state, observe(state.copy(), columns, 0), results


@jit
def _is_finite(rows: np.ndarray, row: int) -> bool:
    is_finite = True
    for index in range(rows.shape[1]):
        is_finite &= np.isfinite(rows[row, index])
    return is_finite


def _reset_lanes(lanes: Any, levels: Any, episodes: Any, at: Any, first_seen: Any) -> bool:
    """Returns whether all observations are finite. `at` is left at the level that failed."""
    states, steps, seeds, verdicts, seen, columns = episodes
    rows = states.reshape(len(states), -1)
    are_finite = True
    for index, lane in enumerate(lanes):
        at[0] = index
        if _DRAWS:
            seed_compiled(seeds[lane], 0)
        _write(reset(levels[index].copy(), columns, lane), rows, lane)
        _write(observe(states[lane], columns, lane), first_seen, index)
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
    states, steps, seeds, verdicts, seen, columns = episodes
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
        reward, ended, won = step(states[lane], actions[lane], columns, lane)
        _write(observe(states[lane], columns, lane), seen, lane)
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


def _in_a_lane(function: Any, role: str, game: Game, varied: Sequence[str]) -> Any:
    """`function` as the loops call it: with its role's arguments, the columns and a lane.

    Numba takes no `**keywords`, so the call is written out, as in `step(state, action,
    wind=columns[0][lane])`. Only the names of the function's own parameters enter that text.
    """
    given = [*game.arguments[role]]
    for name in game.keywords_of(role):
        if name in varied:
            given.append(f"{name}=columns[{varied.index(name)}][lane]")
    text = f"lambda {', '.join(ARGUMENTS[role])}, columns, lane: function({', '.join(given)})"
    return numba.njit(eval(text, {"function": function, "__name__": __name__}), inline="always")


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
        game: The game.
        fixed: By name, values for its functions' further parameters.
        varied: The names of those that differ between lanes, in the order of their columns.

    Attributes:
        draws: Whether they use random numbers.
        names: The global names and the attributes that they use.
    """

    def __init__(self, game: Game, fixed: Mapping[str, Any], varied: Sequence[str]) -> None:
        self._game = game
        self._functions = game.functions
        self._varied = varied
        # Each call gives the varied ones. Their defaults only keep the others' in their places.
        defaults = {**fixed, **dict.fromkeys(varied)}
        plain = Copies()
        self._copies = Copies(checked)
        self._plain = {}
        self._compiled: dict[str, Any] = {}
        for role in COMPILED:
            keywords = game.keywords_for(role, defaults)
            self._plain[role] = plain.of(game.functions[role], keywords)
            self._compiled[role] = self._copies.of(game.functions[role], keywords)
        self._copies.note(varied, game.arguments["reset"])
        self._fingerprint = self._copies.fingerprint
        self.draws = self._copies.draws
        self.names = self._copies.names

    def call(self, role: str, /, *arguments: Any, **values: Any) -> Any:
        """One function in plain Python, whose errors name the user's line."""
        generators = keeping_generators() if self.draws else nullcontext()
        taken = arguments[: len(self._game.arguments[role])]
        try:
            with generators, warnings.catch_warnings(action="ignore"):
                return self._plain[role](*taken, **values)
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
        scope = globals() | {"_DRAWS": self.draws}
        for role, function in self._compiled.items():
            scope[role] = _in_a_lane(function, role, self._game, self._varied)
        loop = FunctionType(template.__code__, scope)
        loop.__qualname__ += f"_{self._fingerprint}"
        # Code is kept on disk only if every edit would change its fingerprint.
        return jit(loop) if self._copies.is_known else numba.njit(loop)

    def start(self, level: np.ndarray, action: Any, columns: Mapping[str, np.ndarray]) -> Start:
        """Run the compiled `reset` and `observe` once. It raises whatever they or numba raise."""
        loop = self.loops().start
        with warnings.catch_warnings(action="ignore", category=NumbaWarning):
            state, observation, _ = loop(level.copy(), action, tuple(columns.values()), False)
        results = loop.nopython_signatures[0].return_type[2].type
        return Start(state, observation, not isinstance(results[2], types.NoneType))

    def require_compilable(
        self, arguments: Mapping[str, tuple[Any, ...]], columns: Mapping[str, np.ndarray]
    ) -> None:
        """Raise `UserError` for the first function that numba refuses, given these arguments."""
        for role, function in self._compiled.items():
            taken = arguments[role][: len(self._game.arguments[role])]
            varied = self._game.keywords_for(role, columns)
            keywords = {name: _row_type(column) for name, column in varied.items()}
            try:
                function.get_call_template(tuple(map(typeof, taken)), keywords)
            except Exception as error:  # not all of numba's errors are of its own classes
                files = self._copies.files
                raise compile_error(error, role, self._functions[role], files) from None


def _row_type(column: np.ndarray) -> Any:
    return typeof(column).dtype if column.ndim == 1 else typeof(column[0])
