"""How a sweep spells `level_ranges`, so that it finds the runs that earlier releases stored."""

from typing import Any

from uedlab.envs.ranges import Choices, read_ranges


def with_earlier_spelling(typed: Any, as_text: Any) -> Any:
    """Earlier sweeps' runs are found by their `level_ranges`, which were spelled from a mapping of
    texts. That would lose the types of choices, so it is kept for ranges that have none."""
    if isinstance(typed, dict):
        return {key: with_earlier_spelling(part, as_text[key]) for key, part in typed.items()}
    if isinstance(typed, list):
        return [*map(with_earlier_spelling, typed, as_text)]
    ranges = read_ranges(typed).values() if isinstance(as_text, dict) else ()
    return typed if any(isinstance(one, Choices) for one in ranges) else as_text
