"""`--level_ranges`: named numbers and choices, and how a level stores them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import yaml

from uedlab.util.errors import UserError, unknown
from uedlab.util.keywords import load_typed, write_keywords

_PARTS = ("low", "high", "nominal", "log")
_FORMS = (
    "[low, high], {low: 0.5, high: 2, nominal: 1, log: true}, [true, false], [this, that] or "
    "{choices: [1, 4]}"
)


class Bounds(tuple[float, float]):
    """The lowest and the highest value. Two ints make the parameter a whole number.

    Attributes:
        nominal: The value from which ranges widen, or None for the middle.
        is_log: Whether draws are uniform in the logarithm.
    """

    nominal: float | None = None
    is_log = False

    @classmethod
    def of(cls, name: str, given: Any) -> "Bounds":
        """From `[low, high]`, or a mapping of `low`, `high` and perhaps `nominal` and `log`."""
        is_pair = isinstance(given, Sequence | np.ndarray) and len(given) == 2
        parts = dict(zip(("low", "high"), given, strict=True)) if is_pair else given
        if not (isinstance(parts, Mapping) and {"low", "high"} <= parts.keys()):
            raise UserError(f"{name} must be [low, high] or name its low and high, not {given!r}.")
        for key in parts.keys() - _PARTS:
            raise unknown(f"part of the range {name}", str(key), _PARTS)
        numbers = {key: _number(str(one)) for key, one in parts.items() if key != "log"}
        low, high, nominal = numbers["low"], numbers["high"], numbers.get("nominal")
        if low is None or high is None or not 0 <= high - low < math.inf:
            raise UserError(f"{name} needs finite bounds, the lower first.")
        if "nominal" in parts and (nominal is None or not low <= nominal <= high):
            raise UserError(f"{name} needs a nominal value from {low} to {high}.")
        if not isinstance(is_log := parts.get("log", False), bool) or (is_log and low <= 0):
            raise UserError(f"{name}: log is true or false, and true needs bounds above 0.")
        bounds = cls((low, high))
        bounds.nominal, bounds.is_log = nominal, is_log
        return bounds

    def written(self) -> Any:
        """What `of` reads back."""
        more = {"nominal": self.nominal} if self.nominal is not None else {}
        more |= {"log": True} if self.is_log else {}
        return {"low": self[0], "high": self[1], **more} if more else tuple(self)

    def __repr__(self) -> str:
        return repr(self.written())


class Cube:
    """Between parameters and the unit cube, in which all ranges are alike.

    Args:
        bounds: Each parameter's.

    Attributes:
        nominal: (P,) the nominal point.
        varies: (P,) whether each range has any width.
    """

    def __init__(self, bounds: Sequence[Bounds]) -> None:
        self._low, self._high = np.array(bounds, float).reshape(-1, 2).T
        self._is_log = np.array([one.is_log for one in bounds], bool)
        # A whole number's bounds are as likely as each value between them.
        margins = 0.5 * np.array([is_whole(one) for one in bounds], bool)
        self._start = self._straightened(self._low - margins)
        self._width = self._straightened(self._high + margins) - self._start
        self.varies = self._high > self._low
        given = np.array([np.nan if one.nominal is None else one.nominal for one in bounds], float)
        self.nominal = np.where(np.isnan(given), 0.5, self.points(given))

    def values(self, points: np.ndarray) -> np.ndarray:
        """From (..., P) numbers between 0 and 1."""
        values = self._start + points * self._width
        return np.exp(values, out=values, where=self._is_log).clip(self._low, self._high)

    def points(self, values: np.ndarray) -> np.ndarray:
        """Undo `values`. A range with no width gives its middle."""
        shares = (self._straightened(values) - self._start) / np.where(self.varies, self._width, 1)
        return np.where(self.varies, shares, 0.5)

    def _straightened(self, values: np.ndarray) -> np.ndarray:
        straight = np.array(values, float)
        return np.log(np.maximum(straight, 1e-300), out=straight, where=self._is_log)


@dataclass(frozen=True)
class Choices:
    """One of a few values. A level stores a number whose whole part is the value's place."""

    values: tuple[Any, ...]

    def at(self, number: float) -> Any:
        return self.values[min(max(int(number), 0), len(self.values) - 1)]

    def place_of(self, value: Any) -> int | None:
        """None if it is not one of them. True is not 1."""
        alike = (one == value and _is_number(one) == _is_number(value) for one in self.values)
        return next((place for place, is_it in enumerate(alike) if is_it), None)


Range = Bounds | Choices


def is_whole(one: Range) -> bool:
    return not isinstance(one, Choices) and all(isinstance(bound, int) for bound in one)


def value_at(one: Range, number: float) -> Any:
    """The value that a level's number stands for."""
    if isinstance(one, Choices):
        return one.at(number)
    return round(number) if is_whole(one) else number


def number_for(name: str, one: Range, value: Any) -> float:
    """The number that stands for a value from a level file. It may lie outside the bounds."""
    if isinstance(one, Choices):
        if (place := one.place_of(value)) is None:
            raise UserError(f"{name} must be one of {[*one.values]}, not {value!r}.")
        return place + 0.5
    if not (_is_number(value) and math.isfinite(value)) or (is_whole(one) and value % 1):
        raise UserError(f"{name} must be a {'whole ' * is_whole(one)}number, not {value!r}.")
    return value


def read_ranges(text: str | None) -> dict[str, Range]:
    """Parse `--level_ranges`.

    Args:
        text: A YAML or JSON mapping, or None.

    Returns:
        Each name's bounds or choices, in the order given.
    """
    try:
        written = yaml.load(text or "{}", yaml.BaseLoader)
        typed = load_typed(text or "{}")
        triples = [*zip(written, written.values(), typed.values(), strict=True)]
    except UserError as error:
        raise UserError(f"--level_ranges: {error}") from None
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        raise UserError(
            f"--level_ranges must look like {{name: [low, high]}}, not {text!r}."
        ) from None
    return {name: _range(name, as_text, value) for name, as_text, value in triples}


def write_ranges(ranges: Mapping[str, Range]) -> str:
    """The text that `read_ranges` reads back."""
    plain = {
        name: {"choices": one.values} if isinstance(one, Choices) else one.written()
        for name, one in ranges.items()
    }
    return write_keywords(plain, sort=False)


def _range(name: str, as_text: Any, value: Any) -> Range:
    if isinstance(value, dict) and [*value] == ["choices"] and isinstance(value["choices"], list):
        return _choices(name, value["choices"])
    if isinstance(value, dict) and value.keys() & _PARTS:
        flag = {"log": value["log"]} if "log" in value else {}
        return Bounds.of(f"--level_ranges: {name}", as_text | flag)
    if isinstance(value, list) and len(value) > 1:
        numbers = [*map(_number, as_text)]
        if all(number is None for number in numbers):
            return _choices(name, value)
        if len(known := [one for one in numbers if one is not None]) == len(value) == 2:
            return Bounds.of(f"--level_ranges: {name}", known)
        # Other lists of numbers, such as [0, 10, 2], may be meant as bounds and a step.
        if len(known) == len(value) and all(low < high for low, high in pairwise(known)):
            return _choices(name, known)
    raise UserError(f"--level_ranges: {name} must look like {_FORMS}, not {value!r}.")


def _choices(name: str, values: Sequence[Any]) -> Choices:
    choices = Choices(tuple(values))
    if not values or [*map(choices.place_of, values)] != [*range(len(values))]:
        raise UserError(f"--level_ranges: {name} needs choices that differ, not {values!r}.")
    return choices


def _number(text: Any) -> float | None:
    try:
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    except (AttributeError, ValueError):
        return None


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
