"""How a sweep spells `level_ranges`, so that it finds the runs that earlier releases stored."""

from typing import Any

from uedlab.sampling.range_text import read_ranges
from uedlab.sampling.ranges import Choices
from uedlab.util.keywords import load_typed


def with_earlier_spelling(typed: Any, as_text: Any) -> Any:
    """Earlier sweeps' runs are found by their `level_ranges`, which were spelled from a mapping of
    texts. That would lose the types of choices and of `log`, so it is kept for the others."""
    if isinstance(typed, dict):
        return {key: with_earlier_spelling(part, as_text[key]) for key, part in typed.items()}
    if isinstance(typed, list):
        return [*map(with_earlier_spelling, typed, as_text)]
    return as_text if isinstance(as_text, dict) and _loses_nothing(typed) else typed


def _loses_nothing(text: str) -> bool:
    """Whether all the values of these ranges are numbers that bound them."""
    if any(isinstance(allowed, Choices) for allowed in read_ranges(text).values()):
        return False
    written = load_typed(text).values()
    mappings = [parts for parts in written if isinstance(parts, dict)]
    # One without `low` holds further ranges, which no earlier release took.
    return all("low" in parts and "log" not in parts for parts in mappings)
