"""A game behind the domain contract. Here its functions run in plain Python, and are checked."""

import json
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from uedlab.envs.adapters.games import Game, box_like, checked_limit
from uedlab.envs.adapters.games.compiling import explained, place_of
from uedlab.envs.adapters.games.lanes import GameEnv, Rules, Start, as_played
from uedlab.envs.adapters.games.plain import PlainGame
from uedlab.envs.adapters.gymnasium_ids.manifest import KeywordSettings
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import Domain, checked_picture
from uedlab.envs.nesting import BARE
from uedlab.envs.random_play import random_actions, random_play
from uedlab.envs.start_checks import Adapted, check_play, require_playable
from uedlab.envs.vector import Levels
from uedlab.util.env_values import COARSE_IN_FLOAT32, array_from_file
from uedlab.util.errors import UserError, unknown
from uedlab.util.memory import require_memory
from uedlab.util.sections import Settings

# A game with luck in it has a seed after each level: these many digits, which any type can hold.
_SEED_DIGITS, _BASE = 4, 128
# A game with large arrays is tried in fewer lanes, which take about this much room.
_TRIED_BYTES = 2**24
# Even a small run holds this many levels, states or observations at once.
_HELD_AT_ONCE = 1024
_OPTIONAL = {"mutate": "mutate", "picture": "draw"}


class GameDomain(Domain):
    """What `register_game` registers."""

    hints: ClassVar[Mapping[str, str]] = {
        "mutate": "Give `register_game` a `mutate`.",
        "picture": "Give `register_game` a `draw`.",
    }
    conversion: Conversion

    def __init__(self, env_id: str, settings: Settings, game: Game) -> None:
        super().__init__(env_id, settings)
        # A run's keywords are its training id's.
        is_own = settings.get("env_name", env_id) == env_id
        given = settings.of(KeywordSettings).keywords if is_own else {}
        self.game, self.max_steps = game, checked_limit(given.get("max_steps", game.max_steps))
        takes = {role: game.keywords_of(role) for role in game.functions}
        known = {"max_steps", *(name for names in takes.values() for name in names)}
        for name in given.keys() - known:
            raise unknown(f"--env_kwargs name for {env_id}", name, sorted(known))
        given["max_steps"] = self.max_steps
        self._keywords = {
            role: {name: given[name] for name in names if name in given}
            for role, names in takes.items()
        }
        # All that decides how trials turn out, for `once_per_run`.
        self.task_key = env_id, settings.of(KeywordSettings).env_kwargs if is_own else None
        self.rules = Rules(game.functions, self._keywords)
        self.text_is_rounded = self.rules.draws
        self._require_plain_actions()
        self._example = self._array("generate", self.call("generate", np.random.default_rng(0)))
        self._require_room("level", self._example.size, self._example.itemsize)
        # Compiled code comes first, since plain Python could take minutes over a huge array.
        start = self._compiled_start()
        self._can_judge = start.can_judge
        self._state = _widened(self.first_state(self._example), start.state)
        self.state_dtype = self._state.dtype
        observation = self._array("observe", self.rules.call("observe", self._state.copy()))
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
            start = self.rules.start(self._example, self._some_action())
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

    def has(self, part: str) -> bool:
        if part == "solved":
            return self._can_judge
        return _OPTIONAL[part] in self.game.functions if part in _OPTIONAL else super().has(part)

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """Only `won` counts, whatever the return. A game may give it only when it is won."""
        if reported is None or not self._can_judge:
            return np.full(len(returns), np.nan)
        return np.nan_to_num(reported)

    @cached_property
    def dense_rewards(self) -> bool:  # type: ignore[override]
        """Whether a positive return says nothing of success."""
        return not self._can_judge or random_play(self).is_dense

    @property
    def trial_lanes(self) -> int:
        return max(2, min(super().trial_lanes, _TRIED_BYTES // self._lane_bytes))

    def make_env(self, num_lanes: int) -> GameEnv:
        return GameEnv(num_lanes, self)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        levels = np.empty((count, *self._example.shape), self._example.dtype)
        for index in range(count):
            levels[index] = self._like(self._example, "generate", self.call("generate", rng))
        return self.packed(levels, rng)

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
        each = [self.call("metrics", level.copy()) for level in self.unpacked(levels)[0]]
        try:
            names = each[0] if each else ()
            return {f"level_{n}": np.array([float(one[n]) for one in each]) for n in names}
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
        levels = np.array([self._like(like, "from_text", one) for one in each], like.dtype)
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
        state = self._array("reset", self.rules.call("reset", level.copy()))
        if level.shape == self._example.shape and hasattr(self, "_state"):
            self._like(self._state, "reset", state)
        return state

    def stepped(self, state: np.ndarray, action: Any) -> np.ndarray:
        """The state after `step`, in plain Python."""
        state = state.copy()
        result = self.rules.call("step", state, action)
        if not (isinstance(result, tuple) and len(result) == 3 and not any(map(np.ndim, result))):
            raise self._wrong("step", "(reward, ended, won)", result)
        return state

    def observed(self, state: np.ndarray) -> np.ndarray:
        """`observe`, in plain Python."""
        space: Any = self.conversion.observation_space[BARE]
        seen = self._array("observe", self.rules.call("observe", state.copy()))
        return self._like(np.empty(space.shape, space.dtype), "observe", seen)

    def require_compilable(self) -> None:
        """Raise `UserError`, with the user's line, if a function fails or numba refuses it."""
        action = self._some_action()
        state = self.first_state(self._example)
        self._array("observe", self.rules.call("observe", state.copy()))
        self.stepped(state, action)
        arguments = {"reset": (self._example,), "step": (state, action), "observe": (state,)}
        self.rules.require_compilable(arguments)

    def plain_player(self) -> PlainGame:
        """The hook of `require_same_play`."""
        return PlainGame(self)

    def try_out(self) -> None:
        """Play random and edited levels at random, so that faults show before training."""
        levels = self._repeatable("generate", partial(self.generate, self.trial_lanes))
        children = None
        if self.has("mutate") and self.settings.uses("mutate"):
            children = self._repeatable("mutate", partial(self.mutate, levels, 4))
        self.stepped(self._state, self._some_action())
        self.metrics(levels[:2])
        if self.has("picture"):
            self.picture(levels[0])
        check_play(self, Adapted(self.plain_player))
        if children is not None:
            require_playable(self, children)

    def _repeatable(self, role: str, make: Callable[[np.random.Generator], Levels]) -> Levels:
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
        try:
            return self.game.functions[role](*arguments, **self._keywords[role])
        except Exception as error:  # a user's code may raise anything
            if role == "from_text" and isinstance(error, ValueError):
                raise UserError(str(error)) from None
            raise UserError(explained(error, role)) from error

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
