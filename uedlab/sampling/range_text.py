"""Ranges as users write them: the text of `--level_ranges`, or a mapping in Python."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import yaml

from uedlab.sampling.ranges import PARTS_OF_BOUNDS, Bounds, Choices, Range, number_in
from uedlab.util.errors import UserError
from uedlab.util.json_values import plain
from uedlab.util.keywords import load_typed, write_keywords

_FLAG = "--level_ranges"
_FORMS = (
    "[low, high], {low: 0.5, high: 2, nominal: 1, log: true}, [true, false], [this, that] or "
    "{choices: [1, 4]}"
)


def read_ranges(text: str | None) -> dict[str, Range]:
    """Parse `--level_ranges`.

    Args:
        text: A YAML or JSON mapping, or None.

    Returns:
        Each name's bounds or choices, in the order given. `{a: {b: [0, 1]}}` has the name `a.b`.
    """
    try:
        # Bounds are read from their text, so that "1e-3" is a number. Choices keep their types.
        as_text = yaml.load(text or "{}", yaml.BaseLoader)
        typed = load_typed(text or "{}")
        entries = [*_entries(as_text, typed)]
    except UserError as error:
        raise UserError(f"{_FLAG}: {error}") from None
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        raise UserError(f"{_FLAG} must look like {{name: [low, high]}}, not {text!r}.") from None
    _require_distinct(_FLAG, [name for name, _, _ in entries])
    return {name: _range(f"{_FLAG}: {name}", spelled, value) for name, spelled, value in entries}


def write_ranges(ranges: Mapping[str, Range]) -> str:
    """The text that `read_ranges` reads back."""
    return write_keywords({name: given.written() for name, given in ranges.items()}, sort=False)


def ranges_in(given: Any) -> dict[str, Range]:
    """As `read_ranges`, for a mapping in Python. Its choices stay the objects that they are."""
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise UserError(f"ranges must look like {{'mass': [0.5, 2.0]}}, not {given!r}.")
    entries = [*_entries(given, given)]
    _require_distinct("ranges", [name for name, _, _ in entries])
    return {name: _python_range(name, value) for name, _, value in entries}


def _entries(as_text: Any, typed: Any, prefix: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Each range's dotted name, and its value from each of two readings of the same mapping."""
    for (key, spelled), value in zip(as_text.items(), typed.values(), strict=True):
        if _holds_ranges(value):
            yield from _entries(spelled, value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", spelled, value


def _holds_ranges(value: Any) -> bool:
    """Whether it is a mapping of further ranges. One of those may be named `low` or `log`."""
    if not (isinstance(value, Mapping) and value) or [*value] == ["choices"]:
        return False
    parts = [value[key] for key in PARTS_OF_BOUNDS if key in value]
    return all(isinstance(part, Mapping) or _is_sequence(part) for part in parts)


def _require_distinct(subject: str, names: Sequence[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{subject}: {name} is given twice.")


def _range(name: str, as_text: Any, value: Any) -> Range:
    if isinstance(value, dict) and [*value] == ["choices"] and isinstance(value["choices"], list):
        return _choices(name, value["choices"])
    if isinstance(value, dict) and value.keys() & PARTS_OF_BOUNDS:
        flag = {"log": value["log"]} if "log" in value else {}
        return Bounds.of(name, as_text | flag)
    if isinstance(value, list) and len(value) > 1:
        numbers = [number for number in map(number_in, as_text) if number is not None]
        if not numbers:
            return _choices(name, value)
        if len(numbers) == len(value) == 2:
            return Bounds.of(name, numbers)
        # Other lists of numbers, such as [0, 10, 2], may be meant as bounds and a step.
        if len(numbers) == len(value) and all(low < high for low, high in pairwise(numbers)):
            return _choices(name, numbers)
    raise UserError(f"{name} must look like {_FORMS}, not {value!r}.")


def _choices(name: str, values: Sequence[Any]) -> Choices:
    choices = Choices(tuple(values))
    if not values or [*map(choices.place_of, values)] != [*range(len(values))]:
        raise UserError(f"{name} needs choices that differ, not {values!r}.")
    return choices


def _python_range(name: str, given: Any) -> Range:
    if _are_bounds(given):
        return Bounds.of(name, given)
    value = plain(given)
    as_text = yaml.load(write_keywords({"range": value}), yaml.BaseLoader)["range"]
    found = _range(f"ranges: {name}", as_text, value)
    if isinstance(found, Choices):  # `plain` has made lists of any tuples
        return Choices(tuple(given["choices"] if isinstance(given, Mapping) else given))
    return found


def _are_bounds(given: Any) -> bool:
    if isinstance(given, Mapping):
        return "low" in given
    if not (_is_sequence(given) and len(given) == 2):
        return False
    return all(isinstance(end, Real) and not isinstance(end, bool) for end in given)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
