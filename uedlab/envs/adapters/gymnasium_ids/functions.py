"""A domain whose levels are made, applied and edited by a user's plain functions."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import gymnasium
import numpy as np

from uedlab.envs.adapters.gymnasium_ids.adapter import OwnGlobals, Parameters
from uedlab.envs.adapters.gymnasium_ids.domain import GymnasiumDomain
from uedlab.envs.adapters.gymnasium_ids.registration import LevelFunctions, registered_id
from uedlab.envs.vector import Levels
from uedlab.util.errors import UserError, warn
from uedlab.util.json_values import like, plain, written
from uedlab.util.keywords import read_values, values_text
from uedlab.util.registry import load
from uedlab.util.sections import Settings

_EXAMPLES = 16
_PATTERN_EDITS = 3
_ROOM = 4
_LEAST_BYTES = 256
# The name of a level that is not a dict.
_WHOLE = "level"
_NO_FUNCTIONS = LevelFunctions()
Result = TypeVar("Result")


class FunctionDomain(GymnasiumDomain):
    """A level is stored as its JSON text, padded and read as uint32s, and then a reset seed."""

    hints: ClassVar[Mapping[str, str]] = {
        **GymnasiumDomain.hints,
        "mutate": "Give `register_env` a `mutate` function.",
        **dict.fromkeys(("make_design_env", "from_unit"), "Use --level_ranges, not `generate`."),
    }

    def __init__(
        self, env_id: str, settings: Settings, make: Callable[..., Any], functions: LevelFunctions
    ) -> None:
        self._functions = functions
        rng = np.random.default_rng(0)
        drawn = _with_seeded_globals(rng, self._drawn, _EXAMPLES)
        self._is_named = isinstance(drawn[0], Mapping)
        self._examples = [level if self._is_named else {_WHOLE: level} for level in drawn]
        longest = max(
            len(_compact(plain(self._named(level, "generate"), partial(_refuse, "generate"))))
            for level in drawn
        )
        # Edits show what a list that begins empty may come to hold.
        self._patterns = [*self._examples, *_with_seeded_globals(rng, self._edited, drawn)]
        # A power of two, so that a small change to the generator leaves stored levels usable.
        usual = max(1 << (_ROOM * longest).bit_length(), _LEAST_BYTES)
        self._words = -(-(functions.level_bytes or usual) // 4)
        apply = functions.apply
        if apply and not self._is_named:
            apply = partial(_apply_whole, apply)
        super().__init__(env_id, settings, make, apply, functions.draw)
        if self.names:
            raise UserError(f"{env_id} has a `generate` function, so it takes no --level_ranges.")

    def _drawn(self, count: int, rng: np.random.Generator) -> list[Any]:
        return [self._functions.call("generate", rng) for _ in range(count)]

    def _edited(self, levels: Sequence[Any], rng: np.random.Generator) -> list[Mapping[str, Any]]:
        children: list[Mapping[str, Any]] = []
        for level in copy.deepcopy(levels) if self._functions.mutate else ():
            for _ in range(_PATTERN_EDITS):
                level = self._functions.call("mutate", level, rng)
            children.append(self._named(level, "mutate"))
        return children

    def example_level(self, seed: int) -> np.ndarray:
        return self._encoded(self._as_given(self._examples[seed % _EXAMPLES]), seed, "generate")

    def parameters_of(self, level: np.ndarray) -> Parameters:
        return like(self._patterns, _stored_in(level))

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        return _with_seeded_globals(rng, self._generate, count)

    def _generate(self, count: int, rng: np.random.Generator) -> Levels:
        levels = np.empty((count, self._words + 1), np.uint32)
        for row, seed in enumerate(rng.integers(2**32, size=count)):
            levels[row] = self._encoded(self._functions.call("generate", rng), seed, "generate")
        return levels

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """Each edit is one call of `mutate`. A child keeps its parent's seed."""
        return _with_seeded_globals(rng, self._mutate, levels, num_edits)

    def _mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        children = levels.copy()
        for row, parent in enumerate(levels):
            level = self._as_given(self.parameters_of(parent))
            for _ in range(num_edits):
                level = self._functions.call("mutate", level, rng)
            children[row] = self._encoded(level, parent[-1], "mutate")
        return children

    def has(self, part: str) -> bool:
        return self._functions.mutate is not None if part == "mutate" else super().has(part)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        """Each number of the level, and the length of each list."""
        each = [*map(self.parameters_of, levels)] if self._measures else []
        return {
            column: np.array([measure(parameters[name]) for parameters in each], float)
            for column, (name, measure) in self._measures.items()
        }

    def to_text(self, level: np.ndarray) -> str:
        return values_text(_stored_in(level), self.reset_seed(level))

    def from_text(self, text: str) -> np.ndarray:
        values, seed = read_values(text, self._examples[0])
        for name, value in values.items():
            _require_kind(name, [pattern[name] for pattern in self._patterns], value)
        return self._encoded(self._as_given(like(self._patterns, values)), seed, "the file")

    def try_out(self) -> None:
        """Also call each function, and refuse one whose luck the run's seed does not fix."""
        twice = [self.generate(_EXAMPLES, np.random.default_rng(1)) for _ in range(2)]
        results = {"generate": twice}
        if self.has("mutate"):
            results["mutate"] = [self.mutate(twice[0], 3, np.random.default_rng(1)) for _ in twice]
            if np.array_equal(results["mutate"][0], twice[0]):
                warn(f"{self.env_id}: `mutate` changed none of {_EXAMPLES} levels.")
        for name, (first, again) in results.items():
            if not (np.array_equal(first, again) or self.allows_hidden_state):
                raise UserError(
                    f"{self.env_id}: `{name}` gave different levels from equal generators, so no "
                    "two tests would meet the same levels. Draw from its `rng`, and keep no "
                    "counts. To go on all the same, give --allow_hidden_state."
                )
        super().try_out()

    def contrasts(self) -> dict[str, Levels]:
        levels = np.stack([*map(self.example_level, range(4))])
        levels[:, -1] = 1
        return {"the level from `generate`": levels}

    @cached_property
    def _measures(self) -> dict[str, tuple[str, Callable[[Any], float]]]:
        measures: dict[str, tuple[str, Callable[[Any], float]]] = {}
        for name in self._examples[0]:
            values = [example[name] for example in self._examples]
            if all(isinstance(value, int | float | np.number | np.bool_) for value in values):
                measures[f"level_{name}"] = name, _number_or_nan
            elif all(isinstance(value, list) for value in values):
                measures[f"level_{name}_count"] = name, _length_or_nan
        return measures

    def _as_given(self, parameters: Parameters) -> Any:
        return parameters if self._is_named else parameters[_WHOLE]

    def _named(self, level: Any, source: str) -> dict[str, Any]:
        values = level if self._is_named else {_WHOLE: level}
        names = self._examples[0].keys()
        if not (isinstance(values, Mapping) and values.keys() == names):
            raise UserError(f"`{source}` gave {level!r:.80}, but a level is a dict of {[*names]}.")
        return {name: values[name] for name in names}

    def _as_json(self, level: Any, source: str) -> bytes:
        ordered = written(self._patterns, self._named(level, source), partial(_refuse, source))
        if json.loads(text := _compact(ordered)) != ordered:
            raise UserError(f"`{source}` gave NaN: {level!r:.80}.")
        return text.encode()

    def _encoded(self, level: Any, seed: int, source: str) -> np.ndarray:
        text = self._as_json(level, source)
        if len(text) > (room := 4 * self._words):
            raise UserError(
                f"`{source}` gave a level of {len(text):,} bytes as JSON, and there is room for "
                f"{room:,}. Give `register_env` a larger `level_bytes`."
            )
        return np.append(np.frombuffer(text.ljust(room, b"\0"), "<u4"), np.uint32(seed))


def _with_seeded_globals(
    rng: np.random.Generator, function: Callable[..., Result], *arguments: Any
) -> Result:
    """`function(*arguments, rng)`, where `rng` also fixes `np.random` and `random`.

    A function that uses neither gets the same numbers from `rng` as it would without this.
    """
    generators = OwnGlobals()
    generators.seed(int(copy.deepcopy(rng).integers(2**63)))
    result = generators.call(function, *arguments, rng)
    if generators.has_drawn:
        rng.random()  # or else the next call might get the same seed
    return result


def _stored_in(level: np.ndarray) -> dict[str, Any]:
    return json.loads(level[:-1].astype("<u4").tobytes().rstrip(b"\0"))


def _compact(values: Any) -> str:
    return json.dumps(values, separators=(",", ":"))


def _apply_whole(apply: Callable[..., None], env: Any, level: Any) -> None:
    apply(env, level)


def _refuse(source: str, value: Any) -> UserError:
    return UserError(
        f"`{source}` gave a level that holds {value!r:.80}. A level may hold numbers, text, "
        "booleans, lists, tuples, arrays and dicts."
    )


def _require_kind(name: str, examples: Sequence[Any], value: Any) -> None:
    """Refuse a typed value that is unlike all that the generator gave."""

    def kind(one: Any) -> type:
        return float if type(one) is int else type(one)

    try:
        given = like(examples, value)
        is_marked = isinstance(value, dict) and not isinstance(given, dict)
        fits = is_marked or kind(value) in {kind(plain(example)) for example in examples}
        if fits and isinstance(given, np.ndarray) and isinstance(value, list):
            arrays = [example for example in examples if isinstance(example, np.ndarray)]
            fits = any(
                (array.ndim, array.dtype.kind) == (given.ndim, given.dtype.kind) for array in arrays
            )
    except (ValueError, TypeError, OverflowError):
        fits = False
    if not fits:
        raise UserError(f"{name} must be like {plain(examples[0])!r:.60}, not {value!r:.60}.")


def _number_or_nan(value: Any) -> float:
    return value if isinstance(value, int | float) else np.nan


def _length_or_nan(value: Any) -> float:
    return len(value) if isinstance(value, list) else np.nan


def domain_for(
    env_id: str,
    settings: Settings,
    make: Callable[..., Any] | None = None,
    functions: LevelFunctions = _NO_FUNCTIONS,
) -> GymnasiumDomain:
    """The domain of an id of Gymnasium's, or of one that `register_env` added."""
    spec = None if make else gymnasium.registry.get(registered_id(env_id))
    if spec and spec.entry_point is None and spec.vector_entry_point:
        make_lanes = partial(gymnasium.make_vec, env_id)
        return load("uedlab.envs.adapters.gymnasium_ids.vectors:VectorDomain")(
            env_id, settings, make_lanes
        )
    if make and functions.generate:
        return FunctionDomain(env_id, settings, make, functions)
    arguments = env_id, settings, make, functions.apply, functions.draw
    domain = GymnasiumDomain(*arguments)
    if domain.is_minigrid:  # its module imports minigrid, which is optional
        return load("uedlab.envs.domains.minigrid.domain:MiniGridDomain")(*arguments)
    return domain
