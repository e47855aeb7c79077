"""A game behind the domain contract. Here its functions run in plain Python, and are checked."""

import json
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from uedlab.config.sections import Settings
from uedlab.envs.conversion import Conversion
from uedlab.envs.domain import Domain, checked_picture
from uedlab.envs.games import Game, box_like, checked_limit
from uedlab.envs.games.compiling import explained, place_of
from uedlab.envs.games.lanes import GameEnv, Rules, as_played
from uedlab.envs.gymnasium_ids.manifest import KeywordSettings
from uedlab.envs.nesting import BARE
from uedlab.envs.random_play import random_actions, random_play
from uedlab.envs.vector import Levels
from uedlab.util.errors import SimulatorFailed, UserError, unknown

# A game with luck in it has a seed after each level: these many digits, which any type can hold.
_SEED_DIGITS, _BASE = 4, 128
_TRIED_LANES, _TRIED_STEPS, _STEPS_IN_PYTHON = 256, 256, 16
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
        self.rules = Rules(game.functions, self._keywords)
        self.text_is_rounded = self.rules.draws
        self._example = self._array("generate", self._call("generate", np.random.default_rng(0)))
        self._state = self.first_state(self._example)
        seen = self._array("observe", self.rules.call("observe", self._state.copy()))
        self.conversion = Conversion(game.observation_space or box_like(seen), game.action_space)
        self.observed(self._state)
        parts = getattr(game.action_space, "spaces", ())
        if isinstance(game.action_space, spaces.OneOf) or len(parts) not in (
            0,
            len(self.conversion.action_parts),
        ):
            raise UserError("a game's Dict or Tuple of actions must have plain spaces as parts.")

    def has(self, part: str) -> bool:
        if part == "solved":
            return self._played.is_judged
        return _OPTIONAL[part] in self.game.functions if part in _OPTIONAL else super().has(part)

    @property
    def dense_rewards(self) -> bool:  # type: ignore[override]
        """Whether random play earns anything before an episode's end."""
        return self._played.is_dense or not self._played.is_judged

    @cached_property
    def _played(self) -> Any:
        return random_play(self)

    def make_env(self, num_lanes: int) -> GameEnv:
        return GameEnv(num_lanes, self)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        levels = np.empty((count, *self._example.shape), self._example.dtype)
        for index in range(count):
            levels[index] = self._like(self._example, "generate", self._call("generate", rng))
        return self.packed(levels, rng)

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        children = self.unpacked(levels)[0].copy()
        for index, child in enumerate(children):
            edited = child
            for _ in range(num_edits):
                edited = self._like(child, "mutate", self._call("mutate", edited, rng))
            children[index] = edited
        return self.packed(children, rng)

    def reload(self, levels: Levels, rng: np.random.Generator) -> Levels:
        """A replayed level gets new luck."""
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
        each = [self._call("metrics", level.copy()) for level in self.unpacked(levels)[0]]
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
        return checked_picture(self._call("draw", state.copy()))

    def to_text(self, level: np.ndarray) -> str:
        own = self.unpacked(level[None])[0][0]
        if "to_text" in self.game.functions:
            return str(self._call("to_text", own.copy()))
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
        return self.reload(levels[np.arange(count) % len(levels)], rng)

    def _read(self, text: str) -> Any:
        is_json = "to_text" not in self.game.functions and text.lstrip().startswith("[")
        if "from_text" in self.game.functions and not is_json:
            return self._call("from_text", text)
        try:
            return np.array(json.loads(text)).reshape(self._example.shape)
        except ValueError:
            raise UserError(f"expected a JSON array of the shape {self._example.shape}.") from None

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
        """Raise `UserError`, with the user's line, if numba refuses a function."""
        action = self._actions(1, np.random.default_rng(0))[0]
        self.stepped(self._state, action)
        arguments = {"reset": (self._example,), "step": (self._state, action)}
        self.rules.require_compilable(arguments | {"observe": (self._state,)})

    def try_out(self) -> None:
        """Play random and edited levels at random, so that faults show before training."""
        rng = np.random.default_rng(0)
        levels = self.generate(_TRIED_LANES, rng)
        if not np.array_equal(levels[0], self.generate(_TRIED_LANES, np.random.default_rng(0))[0]):
            raise self._wrong("generate", "equal levels from equal generators", "others")
        if self.has("mutate") and self.settings.uses("mutate"):
            levels[::2] = self.mutate(levels[::2], 4, rng)
        self.stepped(self._state, self._actions(1, rng)[0])
        self.metrics(levels[:2])
        if self.has("picture"):
            self.picture(levels[0])
        with closing(self.make_env(_TRIED_LANES)) as env:
            try:
                env.reset(np.arange(_TRIED_LANES), levels)
                for steps in range(min(self.max_steps, _TRIED_STEPS)):
                    # Numba checks plain indices, but not arrays of them.
                    if steps < _STEPS_IN_PYTHON and env.steps[steps] >= 0:
                        self.observed(self.stepped(env.states[steps], self._actions(1, rng)[0]))
                    env.step(random_actions(env.action_space, _TRIED_LANES, rng))
            except SimulatorFailed as error:
                raise UserError(f"cannot play {self.env_id}: {error}") from None

    def _actions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        drawn = random_actions(self.conversion.action_space, count, rng)
        return as_played(self.game.action_space, self.conversion, drawn)

    def _call(self, role: str, *arguments: Any) -> Any:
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
        is_exact = value.dtype == example.dtype or example.dtype.kind == "f"
        if not is_exact and (value.astype(example.dtype) != value).any():
            raise self._wrong(role, f"values that fit {example.dtype} every time", value)
        return value

    def _wrong(self, role: str, wanted: str, given: Any) -> UserError:
        function = self.game.functions.get(role)
        subject = f"{place_of(function)}: `{role}` must give" if function else "it must hold"
        return UserError(f"{subject} {wanted}, not {given!r:.80}.")
