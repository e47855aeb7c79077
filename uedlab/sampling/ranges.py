"""The types of a level's parameters: numbers, whole numbers, log scales and choices.

A level stores one number for each parameter. Only the types here know what that number means.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from uedlab.util.errors import UserError, unknown
from uedlab.util.json_values import plain

PARTS_OF_BOUNDS = ("low", "high", "nominal", "log")
# So many edits in one direction cross a range.
EDITS_ACROSS = 10


class _Parameter(ABC):
    """The values that one parameter may have, and the numbers that stand for them."""

    @property
    @abstractmethod
    def drawn_from(self) -> "Bounds":
        """The bounds of the numbers that new levels get."""

    @abstractmethod
    def value_at(self, number: float) -> Any:
        """The value that a level's number stands for."""

    @abstractmethod
    def number_for(self, name: str, value: Any) -> float:
        """Undo `value_at`, or raise `UserError` with this name. A number may be out of bounds."""

    @abstractmethod
    def holds(self, value: Any) -> bool:
        """Whether a new level could have this value."""

    @abstractmethod
    def extremes(self) -> np.ndarray:
        """The numbers to try an env on: each end, or each choice."""

    @abstractmethod
    def edited(
        self, numbers: np.ndarray, directions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """(n,) numbers after one edit each. A direction is -1, 1, or 0 for no change."""

    @abstractmethod
    def written(self) -> Any:
        """The range as a user would write it, in JSON's types."""

    @abstractmethod
    def column(self, numbers: np.ndarray) -> np.ndarray:
        """`value_at` for (n,) numbers, in a new array whose type is always the same."""

    def metrics(self, name: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """(n,) floats for the logs, by column."""
        return {name: self.column(numbers).astype(float)}


@dataclass(frozen=True, repr=False)
class Bounds(_Parameter):
    """Any number from `low` to `high`. A level stores the number itself.

    Attributes:
        low: The lowest value.
        high: The highest value.
        nominal: The value from which ranges widen, or None for the middle.
        is_log: Whether draws are uniform in the logarithm, and edits are factors.
    """

    low: float
    high: float
    nominal: float | None = None
    is_log: bool = False

    @staticmethod
    def of(name: str, given: Any) -> "Bounds":
        """Read a user's bounds. Two ints make them `WholeBounds`.

        Args:
            name: What errors call the range.
            given: `[low, high]`, or a mapping of `low`, `high` and perhaps `nominal` and `log`.
        """
        is_pair = isinstance(given, Sequence | np.ndarray) and len(given) == 2
        parts = {"low": given[0], "high": given[1]} if is_pair else given
        if not (isinstance(parts, Mapping) and {"low", "high"} <= parts.keys()):
            raise UserError(f"{name} must be [low, high] or name its low and high, not {given!r}.")
        for key in parts.keys() - PARTS_OF_BOUNDS:
            raise unknown(f"part of the range {name}", str(key), PARTS_OF_BOUNDS)

        low = number_in(str(parts["low"]))
        high = number_in(str(parts["high"]))
        if low is None or high is None or not 0 <= high - low < math.inf:
            raise UserError(f"{name} needs finite bounds, the lower first.")
        nominal = number_in(str(parts.get("nominal")))
        if "nominal" in parts and (nominal is None or not low <= nominal <= high):
            raise UserError(f"{name} needs a nominal value from {low} to {high}.")
        is_log = parts.get("log", False)
        if not isinstance(is_log, bool) or (is_log and low <= 0):
            raise UserError(f"{name}: log is true or false, and true needs bounds above 0.")
        kind = WholeBounds if isinstance(low, int) and isinstance(high, int) else Bounds
        return kind(low, high, nominal, is_log)

    @property
    def drawn_from(self) -> "Bounds":
        return self

    @property
    def margin(self) -> float:
        """How far a draw may lie beyond each bound, before it is clipped."""
        return 0.0

    def value_at(self, number: float) -> Any:
        return number

    def number_for(self, name: str, value: Any) -> float:
        if not (_is_number(value) and math.isfinite(value)):
            raise UserError(f"{name} must be a number, not {value!r}.")
        return value

    def holds(self, value: Any) -> bool:
        return _is_number(value) and self.low <= value <= self.high

    def extremes(self) -> np.ndarray:
        return np.unique([self.low, self.high])

    def edited(
        self, numbers: np.ndarray, directions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        moved = numbers + directions * self._edit_sizes(numbers, directions)
        if not self.is_log:  # so that 0.4 + 0.4 + 0.4 - 0.4 does not fall just short of a threshold
            moved = moved.round(9)
        return moved.clip(self.low, self.high)

    def _edit_sizes(self, numbers: np.ndarray, directions: np.ndarray) -> np.ndarray | float:
        if not self.is_log:
            return (self.high - self.low) / EDITS_ACROSS
        factors = (self.high / self.low) ** (directions / EDITS_ACROSS)
        return abs(numbers * factors - numbers)

    def written(self) -> Any:
        if self.nominal is None and not self.is_log:
            return self.low, self.high
        parts = {"low": self.low, "high": self.high}
        if self.nominal is not None:
            parts["nominal"] = self.nominal
        if self.is_log:
            parts["log"] = True
        return parts

    def column(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(float)

    def __repr__(self) -> str:
        """Eval records store this text, to tell whether two tests had the same ranges."""
        return repr(self.written())


class WholeBounds(Bounds):
    """Any whole number from `low` to `high`. A level stores a number that rounds to it."""

    @property
    def margin(self) -> float:
        """With it, each bound is as likely as each value between them."""
        return 0.5

    def value_at(self, number: float) -> int:
        return round(number)

    def number_for(self, name: str, value: Any) -> float:
        if not (_is_number(value) and math.isfinite(value)) or value % 1:
            raise UserError(f"{name} must be a whole number, not {value!r}.")
        return value

    def _edit_sizes(self, numbers: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return np.maximum(super()._edit_sizes(numbers, directions), 1)

    def column(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.round().astype(np.int64)


@dataclass(frozen=True)
class Choices(_Parameter):
    """One of a few values. A level stores a number whose whole part is the value's place."""

    values: tuple[Any, ...]

    @property
    def drawn_from(self) -> Bounds:
        return Bounds(0.0, float(len(self.values)))

    def place_of(self, value: Any) -> int | None:
        """Its index among the values, or None if it is not one of them. True is not 1."""
        for place, choice in enumerate(self.values):
            if plain(choice) == plain(value) and _is_number(choice) == _is_number(value):
                return place
        return None

    def value_at(self, number: float) -> Any:
        place = min(max(int(number), 0), len(self.values) - 1)
        return copy.deepcopy(self.values[place])  # an env may change a list that it is given

    def number_for(self, name: str, value: Any) -> float:
        place = self.place_of(value)
        if place is None:
            raise UserError(f"{name} must be one of {[*self.values]}, not {value!r}.")
        return place + 0.5

    def holds(self, value: Any) -> bool:
        return self.place_of(value) is not None

    def extremes(self) -> np.ndarray:
        return np.arange(len(self.values)) + 0.5

    def edited(
        self, numbers: np.ndarray, directions: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Choices have no order, so an edit takes any of the others."""
        count = len(self.values)
        if count == 1:
            return numbers
        others = (self._places(numbers) + rng.integers(1, count, len(numbers))) % count
        return np.where(directions != 0, others + 0.5, numbers)

    def written(self) -> Any:
        return {"choices": self.values}

    def column(self, numbers: np.ndarray) -> np.ndarray:
        return self._table[self._places(numbers)]

    @cached_property
    def _table(self) -> np.ndarray:
        """The values in an array, which holds objects unless they are all of one kind and shape."""
        with suppress(ValueError):  # lists of different lengths
            table = np.array(self.values)
            # NumPy would make a text of a number that stands beside one.
            if table.dtype.kind != "U" or all(isinstance(value, str) for value in self.values):
                return table
        return np.fromiter(self.values, object)

    def metrics(self, name: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """A choice among texts has a column for each, which is 1 where it is chosen."""
        places = self._places(numbers)
        if all(isinstance(value, int | float) for value in self.values):
            return {name: np.array(self.values, float)[places]}
        return {
            f"{name}={value}": (places == place).astype(float)
            for place, value in enumerate(self.values)
        }

    def _places(self, numbers: np.ndarray) -> np.ndarray:
        return numbers.astype(int).clip(0, len(self.values) - 1)


Range = Bounds | Choices


def number_in(text: Any) -> float | None:
    """The int or the float that a text spells, or None."""
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except (AttributeError, ValueError):
        return None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
