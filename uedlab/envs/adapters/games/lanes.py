"""A game's lanes: loops over them that are compiled together with the user's functions."""

import random
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FunctionType
from typing import Any, ClassVar, NamedTuple

import numba
import numpy as np
from gymnasium import spaces
from numba import typeof, types
from numba.core.errors import NumbaWarning
from numba.extending import overload, register_jitable

from uedlab.envs.adapters.games import ARGUMENTS, Game, flags  # noqa: F401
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
        self.seeds, self.verdicts = np.zeros(num_lanes, np.int64), np.full(num_lanes, np.nan)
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
    records = np.empty(len(actions), [(n, one.dtype, one.shape[1:]) for n, one in fields.items()])
    for name, part in fields.items():
        records[name] = part
    return records
