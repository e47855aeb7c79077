"""A user's level as JSON, and back with the same types.

JSON has one kind of sequence. Which of a list, a tuple or an array each one is follows from
examples of levels. Where that would be wrong, it is marked, as in `{"$tuple": [1, 2]}`.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from uedlab.util.errors import UserError

_SEQUENCES = list, tuple, np.ndarray


def _has_no_form(value: Any) -> UserError:
    return UserError(f"{value!r:.80} cannot be stored as JSON.")


def plain(value: Any, error_for: Callable[[Any], UserError] = _has_no_form) -> Any:
    """`value` in JSON's types. For a part that has no such form, `error_for(part)` is raised."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return {plain(key, error_for): plain(part, error_for) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part, error_for) for part in value]
    if isinstance(value, PathLike):
        return fspath(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), error_for)
    raise error_for(value)


def written(examples: Sequence[Any], value: Any, refusal: Callable[[Any], UserError]) -> Any:
    """`value` in JSON's types, so that `like` gives it back. NumPy's numbers become Python's.

    Args:
        examples: Values that have stood in its place.
        value: A level, or a part of one.
        refusal: Makes the error for a part that cannot be stored.

    Returns:
        Dicts, lists, text, numbers, booleans and None.
    """
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.generic):
        return plain(value, refusal)
    if isinstance(value, Mapping) and not isinstance(value, defaultdict):
        parts = {key: written(_under(examples, key), part, refusal) for key, part in value.items()}
        if all(isinstance(key, str) for key in parts):
            return {str(key): part for key, part in parts.items()}
        return {"$dict": [[written([], key, refusal), part] for key, part in parts.items()]}
    if isinstance(value, PurePath):
        return {"$path": str(value)}
    if type(value) not in _SEQUENCES or getattr(value, "dtype", None) == np.dtype(object):
        raise refusal(value)
    kinds = [example for example in examples if isinstance(example, _SEQUENCES)]
    is_expected = type(value) is (type(kinds[0]) if kinds else list)
    if isinstance(value, np.ndarray):
        items = plain(value, refusal)
        guess = _array_like(kinds, items) if is_expected and value.ndim else None
        if guess is not None and (guess.dtype, guess.shape) == (value.dtype, value.shape):
            return items
        return {
            "$array": [
                items,
                value.dtype.name if value.dtype.kind != "U" else "str",
                [*value.shape],
            ]
        }
    kinds = kinds if is_expected else []
    items = [written(_at(kinds, place), part, refusal) for place, part in enumerate(value)]
    return items if is_expected else {f"${type(value).__name__}": items}


def like(examples: Sequence[Any], value: Any) -> Any:
    """Undo `written`, given the same examples."""
    if isinstance(value, dict):
        match [*value.items()]:
            case [("$list", items)]:
                return [like([], item) for item in items]
            case [("$tuple", items)]:
                return tuple(like([], item) for item in items)
            case [("$array", [items, dtype, shape])]:
                return np.array(items, dtype).reshape(shape)
            case [("$dict", pairs)]:
                parts = {like([], key): part for key, part in pairs}
                return {key: like(_under(examples, key), part) for key, part in parts.items()}
            case [("$path", text)]:
                return Path(text)
        return {key: like(_under(examples, key), part) for key, part in value.items()}
    if not isinstance(value, list):
        return value
    kinds = [example for example in examples if isinstance(example, _SEQUENCES)]
    if kinds and isinstance(kinds[0], np.ndarray):
        return _array_like(kinds, value)
    items = [like(_at(kinds, place), item) for place, item in enumerate(value)]
    return tuple(items) if kinds and isinstance(kinds[0], tuple) else items


def _array_like(examples: Sequence[Any], items: list[Any]) -> np.ndarray:
    """Of the first example's type, unless that would change a number."""
    first = examples[0]
    found = np.array(items)
    if not found.size:
        return np.empty((0, *first.shape[1:]), first.dtype)
    if first.dtype.kind == "U" or found.dtype.kind not in "biuf":
        return found
    cast = found.astype(first.dtype)
    return cast if first.dtype.kind == "f" or np.array_equal(cast, found) else found


def _under(examples: Sequence[Any], key: Any) -> list[Any]:
    return [example[key] for example in examples if isinstance(example, Mapping) and key in example]


def _at(examples: Sequence[Any], place: int) -> list[Any]:
    """A tuple's places each have their own type, and a list's all have its first's."""
    place = place if examples and isinstance(examples[0], tuple) else 0
    return [example[place] for example in examples if place < len(example)]
