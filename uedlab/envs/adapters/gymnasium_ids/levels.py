"""Levels that `--level_ranges` describes, whatever simulator plays them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from uedlab.arguments import NetworkSettings
from uedlab.envs.adapters.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.adapters.gymnasium_ids.preflight import try_out
from uedlab.envs.boxes import BoxDomain
from uedlab.envs.vector import Levels
from uedlab.models.registry import networks
from uedlab.sampling.ranges import Bounds, Choices, Cube, Range, is_whole, number_for, value_at
from uedlab.util.errors import UserError
from uedlab.util.keywords import load_typed, names_seed, read_values, values_text
from uedlab.util.sections import Settings

Parameters = dict[str, Any]
_HINTS = {
    "solved": "Give --solved_return, or set info['is_success'] in each episode.",
    "restore": "A Gymnasium env can if a copy of it, or a replay of its actions, plays on exactly "
    "as the original does. A vector env cannot.",
} | dict.fromkeys(("mutate", "make_design_env", "from_unit"), "Give --level_ranges.")


class RangeDomain(BoxDomain):
    """A level is the values of its `--level_ranges`, then a reset seed."""

    dense_rewards = text_is_rounded = is_slow = True
    hints: ClassVar[Mapping[str, str]] = _HINTS
    # Why its wrappers cannot be used, if they cannot: in tests, and in training.
    _normalisers: Sequence[str | None] = (None, None)

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings)
        options = settings.of(GymnasiumSettings)
        self.allows_hidden_state = options.allow_hidden_state
        # A run's arguments, ranges and threshold are its training id's; others are played plain.
        if settings.get("env_name", env_id) != env_id:
            options = GymnasiumSettings()
        self.options, self._ranges = options, self._completed(options.ranges)
        if both := sorted(self._ranges.keys() & options.keywords.keys()):
            raise UserError(f"--env_kwargs and --level_ranges both set {', '.join(both)}.")
        self.names = list(self._ranges)
        self._bounds = [
            Bounds((0.0, len(one.values))) if isinstance(one, Choices) else one
            for one in self._ranges.values()
        ]
        self.low, self.high = np.array(self._bounds, float).reshape(-1, 2).T
        self._whole = [is_whole(one) for one in self._ranges.values()]
        self._threshold, self._return_decides = (
            options.solved_return,
            options.solved_return is not None,
        )

    def _completed(self, ranges: dict[str, Range]) -> dict[str, Range]:
        """The user's ranges, with whatever the simulator knows of them."""
        return ranges

    @cached_property
    def task_key(self) -> Hashable:
        """All that decides how trials turn out, for `once_per_run`."""
        task = self.options.model_dump_json(exclude=set(self.options.training_only))
        # A user's own network picks the trials' actions.
        if networks.source(self.settings.get("network") or ""):
            return self.env_id, task, self.settings.of(NetworkSettings).model_dump_json()
        return self.env_id, task

    @cached_property
    def cube(self) -> Cube:
        return Cube(self._bounds)

    @property
    def is_ordered(self) -> np.ndarray:
        return self.cube.varies & np.array(
            [isinstance(one, Bounds) for one in self._ranges.values()], bool
        )

    def parameters_of(self, level: np.ndarray) -> Parameters:
        """The values that a level gives the environment, by name."""
        columns = zip(self._ranges.items(), level.tolist(), strict=False)
        return {name: value_at(one, number) for (name, one), number in columns}

    def try_ranges(self) -> None:
        """Refuse ranges that the simulator cannot play."""
        try_out(self)

    def _refuse_normalisers(self, rewards_too: bool) -> None:
        if (problem := self._normalisers[rewards_too]) and not self.allows_hidden_state:
            raise UserError(f"{self.env_id}: {problem}")

    def suitable_network(self) -> str:
        """The name of the default network for this environment's spaces."""
        return "general"

    def suitable_values(self) -> dict[str, Any]:
        """For `Manifest.choose_values`."""
        return {}

    def suitable_recipe(self) -> str:
        """For `Manifest.choose_recipe`."""
        return "general"

    def columns_of(self, levels: Levels) -> dict[str, np.ndarray]:
        """The same for (n, ...) levels: by name, (n,) values."""
        return {
            name: np.array([value_at(one, number) for number in numbers.tolist()])
            for (name, one), numbers in zip(self._ranges.items(), levels.T, strict=False)
        }

    def example_level(self, seed: int) -> np.ndarray:
        """The nominal values."""
        return np.append(self.cube.values(self.cube.nominal), seed)

    def contrasts(self) -> dict[str, Levels]:
        """By what they differ in, levels of one seed that should not all play alike."""
        found = {}
        for index, (name, one) in enumerate(self._ranges.items()):
            ends = np.arange(len(one.values)) + 0.5 if isinstance(one, Choices) else np.unique(one)
            found[f"--level_ranges: {name}"] = levels = np.tile(
                self.example_level(1), (len(ends), 1)
            )
            levels[:, index] = ends
        return found

    def reset_seed(self, level: np.ndarray) -> int:
        return int(level[-1])

    @property
    def is_only_a_seed(self) -> bool:
        """Whether levels have no values of their own."""
        return len(self.example_level(0)) == 1

    @property
    def suits_curricula(self) -> bool:  # type: ignore[override]
        return not self.is_only_a_seed

    def to_text(self, level: np.ndarray) -> str:
        return values_text(self.parameters_of(level), self.reset_seed(level))

    def from_text(self, text: str) -> np.ndarray:
        """Named values, of which numbers may lie outside their ranges; or the bare JSON array."""
        if text.lstrip().startswith("["):
            return self._from_array(text)
        values, seed = read_values(text, self.names)
        return np.array(
            [*(number_for(n, self._ranges[n], v) for n, v in values.items()), seed], float
        )

    def episodes_of(self, text: str, count: int, rng: np.random.Generator) -> Levels | None:
        if text.lstrip().startswith("[") or names_seed(
            text, self.parameters_of(self.example_level(0))
        ):
            return None
        levels = self.from_text(text)[None].repeat(count, axis=0)
        levels[:, -1] = rng.integers(2**32, size=count)
        return levels

    def _from_array(self, text: str) -> np.ndarray:
        numbers = load_typed(text)
        if not (isinstance(numbers, list) and len(numbers) == len(self.names) + 1):
            order = ", ".join([*self.names, "seed"])
            raise UserError(f"expected `name: value` lines, or a JSON array of {order}.")
        if not all(type(one) in (int, float) and math.isfinite(one) for one in numbers) or not (
            0 <= numbers[-1] == int(numbers[-1]) < 2**32
        ):
            raise UserError("a level is finite numbers, and last a whole seed below 2**32.")
        return np.array(numbers, float)

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """`--solved_return` outranks `info["is_success"]`, which outranks the env's threshold."""
        by_return = np.full(len(returns), np.nan)
        if self._threshold is not None:
            by_return[:] = self.solved(returns)
        if reported is None or self._return_decides:
            return by_return
        return np.where(np.isnan(reported), by_return, reported)

    def solved(self, returns: np.ndarray) -> np.ndarray:
        return super().solved(returns) if self._threshold is None else returns >= self._threshold

    def edit_sizes(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        return np.maximum(super().edit_sizes(shape, rng), self._whole)

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        """Choices have no order, so an edit of one takes any of the others."""
        children = super().mutate(levels, num_edits, rng)
        if (is_log := np.array([one.is_log for one in self._bounds])).any():
            moves = (children - levels)[:, :-1] / np.where(
                self.cube.varies, self.high - self.low, 1
            )
            points = (self.cube.points(levels[:, :-1]) + moves).clip(0, 1)
            children[:, :-1] = np.where(is_log, self.cube.values(points), children[:, :-1])
        for index, one in enumerate(self._ranges.values()):
            if isinstance(one, Choices) and (count := len(one.values)) > 1:
                was, moved = levels[:, index], children[:, index] - levels[:, index]
                others = (was.clip(max=count - 1) // 1 + rng.integers(1, count, len(was))) % count
                children[:, index] = np.where(abs(moved) > 1e-6, others + 0.5, was)
        return children

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        """A choice among texts has a column for each, which is 1 where it is chosen."""
        columns = {}
        for (name, one), numbers in zip(self._ranges.items(), levels.T, strict=False):
            if not isinstance(one, Choices):
                columns[f"level_{name}"] = numbers.round() if is_whole(one) else numbers
                continue
            places = numbers.astype(int).clip(0, len(one.values) - 1)
            if all(isinstance(value, int | float) for value in one.values):
                columns[f"level_{name}"] = np.array(one.values, float)[places]
            else:
                for place, value in enumerate(one.values):
                    columns[f"level_{name}={value}"] = (places == place).astype(float)
        return columns
