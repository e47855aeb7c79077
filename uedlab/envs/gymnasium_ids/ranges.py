"""`--level_ranges`: named numbers and choices, and how a level stores them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

from uedlab.envs.gymnasium_ids.keywords import load_typed, write_keywords
from uedlab.util.errors import UserError

_FORMS = "[low, high], [true, false], [this, that] or {choices: [1, 4]}"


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


# Two whole-number bounds stay ints, and make the parameter a whole number.
Range = tuple[float, float] | Choices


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
        name: {"choices": one.values} if isinstance(one, Choices) else one
        for name, one in ranges.items()
    }
    return write_keywords(plain, sort=False)


def _range(name: str, as_text: Any, value: Any) -> Range:
    if isinstance(value, dict) and [*value] == ["choices"] and isinstance(value["choices"], list):
        return _choices(name, value["choices"])
    if isinstance(value, list) and len(value) > 1:
        numbers = [*map(_number, as_text)]
        if all(number is None for number in numbers):
            return _choices(name, value)
        if len(known := [one for one in numbers if one is not None]) == len(value) == 2:
            if not 0 <= known[1] - known[0] < math.inf:
                raise UserError(f"--level_ranges: {name} needs finite bounds, the lower first.")
            return known[0], known[1]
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
