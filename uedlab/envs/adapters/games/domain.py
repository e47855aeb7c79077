"""A game behind the domain contract. Here its functions run in plain Python, and are checked."""

import copy
import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from uedlab.envs.adapters.compiled import CompiledDomain, require_known
from uedlab.envs.adapters.games import Game, box_like, checked_limit
from uedlab.envs.adapters.games.compiling import explained, place_of
from uedlab.envs.adapters.games.lanes import GameEnv, as_played
from uedlab.envs.adapters.games.plain import PlainGame
from uedlab.envs.adapters.games.rules import Rules, Start
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import checked_picture
from uedlab.envs.nesting import BARE
from uedlab.envs.random_play import random_actions
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.start_checks import Adapted, check_play, require_playable
from uedlab.envs.vector import Levels
from uedlab.util.env_values import COARSE_IN_FLOAT32, array_from_file
from uedlab.util.errors import UserError
from uedlab.util.memory import require_memory
from uedlab.util.sections import Settings

# A game with luck in it has a seed after each level: these many digits, which any type can hold.
_SEED_DIGITS = 4
_BASE = 128
# A game with large arrays is tried in fewer lanes, which take about this much room.
_TRIED_BYTES = 2**24
# Even a small run holds this many levels, states or observations at once.
_HELD_AT_ONCE = 1024
# It stands for the level of a game with no `generate`, whose `reset` is never given it.
_NO_LEVEL = np.zeros(1, np.int8)


class GameDomain(CompiledDomain):
    """What `register_game` registers.

    Args:
        env_id: The id.
        settings: Every flag's value.
        game: The user's functions.
        options: The flags that hold for this id.
        columns: For each parameter that differs between lanes, a (1,) array of a usual value.
    """

    hints: ClassVar[Mapping[str, str]] = {
        "mutate": "Give `register_game` a `mutate`, or give --level_ranges.",
        "from_unit": "Give --level_ranges.",
        "picture": "Give `register_game` a `draw`.",
        "solved": "Give --solved_return, or have `step` say whether the game is won.",
    }

    def __init__(
        self,
        env_id: str,
        settings: Settings,
        game: Game,
        options: RangeSettings,
        columns: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        super().__init__(env_id, settings, game, options)
        require_known(env_id, options, game.keywords)
        self.max_steps = checked_limit(options.keywords.get("max_steps", game.max_steps))
        fixed = options.keywords | {"max_steps": self.max_steps}
        self._columns = dict(columns or {})
        self._takes = {role: game.keywords_of(role) for role in game.functions}
        self._fixed = {role: game.keywords_for(role, fixed) for role in game.functions}
        self._values = {name: column[0].tolist() for name, column in self._columns.items()}
        # All that decides how trials turn out, for `once_per_run`.
        self.task_key = env_id, options.env_kwargs, options.level_ranges
        self.rules = Rules(game, fixed, [*self._columns])
        self.text_is_rounded = self.rules.draws
        self._require_plain_actions()
        self._example = self._array("generate", self._generated(np.random.default_rng(0)))
        self._require_room("level", self._example.size, self._example.itemsize)
        # Compiled code comes first, since plain Python could take minutes over a huge array.
        start = self._compiled_start()
        self.can_judge = start.can_judge
        self._state = _widened(self.first_state(self._example), start.state)
        self.state_dtype = self._state.dtype
        observation = self._array("observe", self._rule("observe", self._state.copy()))
        observation = _widened(observation, start.observation)
        if observation.dtype == np.float64 and not (abs(observation) > COARSE_IN_FLOAT32).any():
            observation = observation.astype(np.float32)
        space = game.observation_space or box_like(observation)
        self.conversion = Conversion(space, game.action_space)
        self.observed(self._state)

    def _require_plain_actions(self) -> None:
        space = self.game.action_space
        # The observations are not known yet, and actions do not depend on them.
        self._acting = Conversion(spaces.Discrete(1), space)
        parts = getattr(space, "spaces", [space])
        if isinstance(space, spaces.OneOf) or len(parts) != len(self._acting.action_parts):
            raise UserError("a game's Dict or Tuple of actions must have plain spaces as parts.")

    def _compiled_start(self) -> Start:
        try:
            start = self.rules.start(self._example, self._some_action(), self._columns)
        except MemoryError:
            subject = f"a state or an observation of {self.env_id}"
            raise UserError(f"{subject} does not fit in this machine's memory.") from None
        except Exception as error:  # the user's code and numba may raise anything
            self.require_compilable()
            cause = f"{type(error).__name__}: {str(error).strip()[:200]}"
            place = self.rules.place_of("reset")
            raise UserError(f"{place}: `reset` or `observe` raised {cause}") from None
        state = self._array("reset", start.state)
        observation = self._array("observe", start.observation)
        self._require_room("state", state.size, state.itemsize)
        self._require_room("observation", observation.size, np.float32().itemsize)
        self._lane_bytes = state.nbytes + observation.nbytes
        return start

    def _require_room(self, what: str, numbers: int, bytes_each: int) -> None:
        require_memory(
            _HELD_AT_ONCE * numbers * bytes_each,
            f"each {what} of {self.env_id} has {numbers:,} numbers, so a batch of them",
            "Make it smaller.",
        )

    def with_values(self, values: Mapping[str, Any]) -> "GameDomain":
        """A copy whose plain functions get these values for the parameters that vary."""
        domain = copy.copy(self)
        domain._values = dict(values)
        return domain

    @property
    def trial_lanes(self) -> int:
        return max(2, min(super().trial_lanes, _TRIED_BYTES // self._lane_bytes))

    def make_env(self, num_lanes: int) -> GameEnv:
        return GameEnv(num_lanes, self)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return self.packed(self.own_levels(count, rng), rng)

    def own_levels(self, count: int, rng: np.random.Generator) -> Levels:
        """(count, ...) levels as the game's functions know them."""
        levels = np.empty((count, *self._example.shape), self._example.dtype)
        for index in range(count):
            levels[index] = self._like(self._example, "generate", self._generated(rng))
        return levels

    def _generated(self, rng: np.random.Generator) -> Any:
        return self.call("generate", rng) if "generate" in self.game.functions else _NO_LEVEL

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        children = self.unpacked(levels)[0].copy()
        for index, child in enumerate(children):
            edited = child
            for _ in range(num_edits):
                edited = self._like(child, "mutate", self.call("mutate", edited, rng))
            children[index] = edited
        return self.packed(children, rng)

    def with_new_luck(self, levels: Levels, rng: np.random.Generator) -> Levels:
        return self.packed(self.unpacked(levels)[0], rng)

    def key(self, level: np.ndarray) -> bytes:
        return (level[:-_SEED_DIGITS] if self.rules.draws else level).tobytes()

    def unpacked(self, levels: Levels) -> tuple[Levels, np.ndarray | int]:
        """The levels as the game's functions know them, and their seeds."""
        if not self.rules.draws:
            return levels, 0
        own = levels[:, :-_SEED_DIGITS].astype(self._example.dtype)
        seeds = levels[:, -_SEED_DIGITS:].astype(np.int64) @ _BASE ** np.arange(_SEED_DIGITS)
        return own.reshape(len(levels), *self._example.shape), seeds

    def packed(self, levels: Levels, rng: np.random.Generator) -> Levels:
        """Undo `unpacked`, with new seeds."""
        if not self.rules.draws:
            return levels
        digits = rng.integers(_BASE, size=(len(levels), _SEED_DIGITS), dtype=np.int8)
        kind = np.int8 if levels.dtype == bool else levels.dtype
        flat = levels.reshape(len(levels), self._example.size)
        return np.hstack([flat.astype(kind), digits.astype(kind)])

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        if "metrics" not in self.game.functions:
            return {}
        return self.own_metrics([self] * len(levels), self.unpacked(levels)[0])

    def own_metrics(self, games: Iterable["GameDomain"], levels: Levels) -> dict[str, np.ndarray]:
        """The user's `metrics` of `own_levels`, each under the values of its copy of the game."""
        pairs = zip(games, levels, strict=True)
        each = [game.call("metrics", level.copy()) for game, level in pairs]
        try:
            names = each[0] if each else ()
            return {
                f"level_{n}": np.array([float(measures[n]) for measures in each]) for n in names
            }
        except (LookupError, TypeError, ValueError):
            raise self._wrong(
                "metrics", "the same names each time, with numbers", each[0]
            ) from None

    def picture(self, level: np.ndarray) -> np.ndarray:
        return self.drawn(self.first_state(self.unpacked(level[None])[0][0]))

    def drawn(self, state: np.ndarray) -> np.ndarray:
        """A state's picture."""
        return checked_picture(self.call("draw", state.copy()))

    def to_text(self, level: np.ndarray) -> str:
        own = self.unpacked(level[None])[0][0]
        if "to_text" in self.game.functions:
            return str(self.call("to_text", own.copy()))
        return json.dumps(own.tolist())

    def from_text(self, text: str) -> np.ndarray:
        return self.levels_in(text)[0]

    def levels_in(self, text: str) -> Levels:
        found = self._read(text)
        each = found if isinstance(found, list) and "from_text" in self.game.functions else [found]
        if not each:
            raise UserError("it holds no level.")
        first = self._example if self.rules.draws else self._array("from_text", each[0])
        like = np.empty(first.shape, self._example.dtype)
        levels = np.array([self._like(like, "from_text", level) for level in each], like.dtype)
        self.observed(self.first_state(levels[0]))
        return self.packed(levels, np.random.default_rng(0))

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels | None:
        if not self.rules.draws:
            return None
        levels = self.levels_in(text)
        return self.with_new_luck(levels[np.arange(count) % len(levels)], rng)

    def _read(self, text: str) -> Any:
        is_json = "to_text" not in self.game.functions and text.lstrip().startswith("[")
        if "from_text" in self.game.functions and not is_json:
            return self.call("from_text", text)
        try:
            return array_from_file(json.loads(text), self._example)
        except ValueError as error:
            wanted = f"expected a JSON array of the shape {self._example.shape}"
            raise UserError(f"{wanted} ({error}).") from None

    def first_state(self, level: np.ndarray) -> np.ndarray:
        """`reset`, in plain Python."""
        state = self._array("reset", self._rule("reset", level.copy()))
        if level.shape == self._example.shape and hasattr(self, "_state"):
            self._like(self._state, "reset", state)
        return state

    def stepped(self, state: np.ndarray, action: Any) -> np.ndarray:
        """The state after `step`, in plain Python."""
        state = state.copy()
        result = self._rule("step", state, action)
        if not (isinstance(result, tuple) and len(result) == 3 and not any(map(np.ndim, result))):
            raise self._wrong("step", "(reward, ended, won)", result)
        return state

    def observed(self, state: np.ndarray) -> np.ndarray:
        """`observe`, in plain Python."""
        space: Any = self.conversion.observation_space[BARE]
        seen = self._array("observe", self._rule("observe", state.copy()))
        return self._like(np.empty(space.shape, space.dtype), "observe", seen)

    def require_compilable(self) -> None:
        """Raise `UserError`, with the user's line, if a function fails or numba refuses it."""
        action = self._some_action()
        state = self.first_state(self._example)
        self._array("observe", self._rule("observe", state.copy()))
        self.stepped(state, action)
        arguments = {"reset": (self._example,), "step": (state, action), "observe": (state,)}
        self.rules.require_compilable(arguments, self._columns)

    def plain_player(self) -> PlainGame:
        """The hook of `require_same_play`."""
        return PlainGame(self)

    def try_out(self) -> None:
        """Play random and edited levels at random, so that faults show before training."""
        levels = self.repeatable("generate", partial(self.generate, self.trial_lanes))
        children = None
        if self.has("mutate") and self.settings.uses("mutate"):
            children = self.repeatable("mutate", partial(self.mutate, levels, 4))
        self.try_step()
        self.metrics(levels[:2])
        if self.has("picture"):
            self.picture(levels[0])
        check_play(self, Adapted(self.plain_player))
        if children is not None:
            require_playable(self, children)

    def try_step(self) -> None:
        """Take one step in plain Python, whose results are checked."""
        self.stepped(self._state, self._some_action())

    def repeatable(self, role: str, make: Callable[[np.random.Generator], Levels]) -> Levels:
        """The levels that `make` gives, if it gives the same ones again."""
        levels = make(np.random.default_rng(0))
        if levels.tobytes() != make(np.random.default_rng(0)).tobytes():
            error = self._wrong(role, "equal levels from equal generators", "others")
            raise UserError(f"{error} Draw only from its `rng`.")
        return levels

    def _some_action(self) -> Any:
        drawn = random_actions(self._acting.action_space, 1, np.random.default_rng(0))
        return as_played(self.game.action_space, self._acting, drawn)[0]

    def call(self, role: str, *arguments: Any) -> Any:
        """One of the user's own functions, with its keywords. An error names the user's line."""
        function = self.game.functions[role]
        taken = arguments[: len(self.game.arguments[role])]
        try:
            return function(*taken, **self._fixed[role], **self._varied(role))
        except Exception as error:  # a user's code may raise anything
            if role == "from_text" and isinstance(error, ValueError):
                raise UserError(str(error)) from None
            raise UserError(explained(error, role)) from error

    def _rule(self, role: str, *arguments: Any) -> Any:
        """As `call`, but it reads the global values that compiled code has."""
        return self.rules.call(role, *arguments, **self._varied(role))

    def _varied(self, role: str) -> dict[str, Any]:
        return {name: self._values[name] for name in self._takes[role] if name in self._values}

    def _array(self, role: str, value: Any) -> np.ndarray:
        if not (isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.ndim):
            raise self._wrong(role, "a numeric array with at least one axis", value)
        return value

    def _like(self, example: np.ndarray, role: str, value: Any) -> np.ndarray:
        """`value`, if an array like `example` can hold it."""
        if getattr(value, "shape", None) != example.shape:
            shape = self._array(role, value).shape
            raise self._wrong(role, f"the shape {example.shape} every time", shape)
        if value.dtype == example.dtype:
            return value
        self._array(role, value)
        if example.dtype.kind != "f" and (value.astype(example.dtype) != value).any():
            raise self._wrong(role, f"values that fit {example.dtype} every time", value)
        return value

    def _wrong(self, role: str, wanted: str, given: Any) -> UserError:
        function = self.game.functions.get(role)
        subject = f"{place_of(function)}: `{role}` must give" if function else "it must hold"
        return UserError(f"{subject} {wanted}, not {given!r:.80}.")


def _widened(plain: np.ndarray, compiled: np.ndarray) -> np.ndarray:
    """Plain Python may give flags or whole numbers at first, and fractions later. Numba knows."""
    ranks = {"b": 0, "u": 1, "i": 1, "f": 2}
    is_wider = ranks[compiled.dtype.kind] > ranks[plain.dtype.kind]
    return plain.astype(compiled.dtype) if is_wider else plain
