"""Levels that `--level_ranges` describes, whatever plays them."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from uedlab.envs.boxes import BoxDomain, with_seeds
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.registry import own_network_key
from uedlab.envs.vector import Levels
from uedlab.sampling.level_space import Cube, LevelSpace
from uedlab.sampling.ranges import Range
from uedlab.util.dotted import spread
from uedlab.util.errors import UserError
from uedlab.util.keywords import load_typed, names_seed, read_values, values_text
from uedlab.util.sections import Settings

Parameters = dict[str, Any]


class RangeDomain(BoxDomain):
    """A level is one number for each of `--level_ranges`, and then a seed.

    It gives the generator, the edits, the metrics, the level files and `--solved_return`. An
    adapter writes `make_env`, whose lanes play `parameters_of(level)`, and `try_ranges`.

    Args:
        env_id: The id.
        settings: Every flag's value.
        options: The adapter's section of them, from `RangeSettings.for_id`.

    Attributes:
        space: The ranges.
        threshold: The return that counts as solved. Without the flag, an adapter may set it.
    """

    dense_rewards = True
    text_is_rounded = True
    hints: ClassVar[Mapping[str, str]] = {
        "solved": "Give --solved_return, or set info['is_success'] in each episode.",
        **dict.fromkeys(("mutate", "make_design_env", "from_unit"), "Give --level_ranges."),
    }

    def __init__(self, env_id: str, settings: Settings, options: RangeSettings) -> None:
        super().__init__(env_id, settings)
        self.options = options
        self.space = LevelSpace(self._completed(options.ranges))
        self.names = self.space.names
        self.low = self.space.cube.low
        self.high = self.space.cube.high
        self.threshold = options.solved_return
        both = sorted(spread(options.keywords, self.names).keys() & self.names)
        if both:
            raise UserError(f"--env_kwargs and --level_ranges both set {', '.join(both)}.")

    def _completed(self, ranges: dict[str, Range]) -> dict[str, Range]:
        """The user's ranges, with whatever the simulator knows of them."""
        return ranges

    @abstractmethod
    def try_ranges(self) -> None:
        """Raise `UserError` for a range that cannot be played, or that has no effect."""

    @cached_property
    def task_key(self) -> Hashable:
        """All that decides how trials turn out, for `once_per_run`."""
        task = self.options.model_dump_json(exclude=set(self.options.training_only))
        return self.env_id, task, own_network_key(self.settings)

    @cached_property
    def cube(self) -> Cube:
        return self.space.cube

    @property
    def is_ordered(self) -> np.ndarray:
        return self.space.is_ordered

    @property
    def is_only_a_seed(self) -> bool:
        """Whether levels have no values of their own."""
        return len(self.example_level(0)) == 1

    @property
    def suits_curricula(self) -> bool:  # type: ignore[override]
        return not self.is_only_a_seed

    def parameters_of(self, level: np.ndarray) -> Parameters:
        """One level's values, by the names of `--level_ranges`."""
        return self.space.values_of(level)

    def columns_of(self, levels: Levels) -> dict[str, np.ndarray]:
        """`parameters_of` for (n, ...) levels: by name, (n,) values."""
        return self.space.columns_of(levels)

    def reset_seed(self, level: np.ndarray) -> int:
        """The seed from which an episode on this level must draw all its luck."""
        return int(level[-1])

    def example_level(self, seed: int) -> np.ndarray:
        """The nominal values, with this seed."""
        return np.append(self.cube.values(self.cube.nominal), seed)

    def contrasts(self) -> dict[str, Levels]:
        """By what they differ in, levels of one seed that should not all play alike."""
        contrasts = {}
        for index, (name, given) in enumerate(self.space.ranges.items()):
            extremes = given.extremes()
            levels = np.tile(self.example_level(1), (len(extremes), 1))
            levels[:, index] = extremes
            contrasts[f"--level_ranges: {name}"] = levels
        return contrasts

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """Each range edits in its own scale. Every child gets a new seed."""
        return with_seeds(self.space.edited(levels, num_edits, rng), rng)

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        return self.space.metrics(levels)

    def solved(self, returns: np.ndarray) -> np.ndarray:
        return super().solved(returns) if self.threshold is None else returns >= self.threshold

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """`--solved_return` outranks the env's verdicts, which outrank its own threshold."""
        by_return = np.full(len(returns), np.nan)
        if self.threshold is not None:
            by_return[:] = self.solved(returns)
        if reported is None or self.options.solved_return is not None:
            return by_return
        return np.where(np.isnan(reported), by_return, reported)

    @property
    def has_own_threshold(self) -> bool:
        """Whether `threshold` is the env's, which marks a well trained policy."""
        return self.threshold is not None and self.options.solved_return is None

    def to_text(self, level: np.ndarray) -> str:
        return values_text(self.parameters_of(level), int(level[-1]))

    def from_text(self, text: str) -> np.ndarray:
        """Named values, of which numbers may lie outside their ranges; or the bare JSON array."""
        if _is_an_array(text):
            return self._from_array(text)
        values, seed = read_values(text, self.names)
        return np.append(self.space.numbers_for(values), seed)

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels | None:
        if _is_an_array(text) or names_seed(text, self.parameters_of(self.example_level(0))):
            return None
        levels = self.from_text(text)[None].repeat(count, axis=0)
        levels[:, -1] = rng.integers(2**32, size=count)
        return levels

    def _from_array(self, text: str) -> np.ndarray:
        numbers = load_typed(text)
        if not (isinstance(numbers, list) and len(numbers) == len(self.names) + 1):
            order = ", ".join([*self.names, "seed"])
            raise UserError(f"expected `name: value` lines, or a JSON array of {order}.")
        are_finite = all(type(part) in (int, float) and math.isfinite(part) for part in numbers)
        if not (are_finite and 0 <= numbers[-1] == int(numbers[-1]) < 2**32):
            raise UserError("a level is finite numbers, and last a whole seed below 2**32.")
        return np.array(numbers, float)


def _is_an_array(text: str) -> bool:
    return text.lstrip().startswith("[")
