"""A user's level in JSON's types, and back as exactly what it was.

Whatever JSON has no type for is marked, as in `{"$tuple": [1, 2]}`. An object of any other class
has no such form. It stays a copy of itself, which pickle can store.
"""

import base64
import copy
import io
import math
from collections import Counter, OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

_COLLECTIONS = {"$tuple": tuple, "$set": set, "$frozenset": frozenset}
_MAPPINGS = {"$dict": dict, "$counter": Counter, "$ordered": OrderedDict}
_MARKS: dict[type, str] = {kind: mark for mark, kind in (_COLLECTIONS | _MAPPINGS).items()}


def as_json(value: Any) -> Any:
    """A level, or a part of one, in JSON's types where it has such a form."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if kind is list:
        return [as_json(item) for item in value]
    if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: as_json(item) for key, item in value.items()}
    if kind in _COLLECTIONS.values():
        return {_MARKS[kind]: [as_json(item) for item in value]}
    if kind in _MAPPINGS.values():
        return {_MARKS[kind]: [[as_json(key), as_json(item)] for key, item in value.items()]}
    if isinstance(value, Path):
        return {"$path": str(value)}
    if kind is np.ndarray and not value.dtype.hasobject:
        return _array_as_json(value)
    if isinstance(value, np.generic) and not value.dtype.hasobject:
        return {"$scalar": _array_as_json(np.asarray(value))}
    if isinstance(value, dict | list | tuple | str | int | float):
        # JSON would take a named tuple, say, for a list. In a box it is refused instead.
        return {"$boxed": SimpleNamespace(value=copy.deepcopy(value))}
    return {"$object": copy.deepcopy(value)}


def from_json(value: Any) -> Any:
    """Undo `as_json`."""
    if isinstance(value, list):
        return [from_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    match list(value.items()):
        case [(mark, items)] if mark in _COLLECTIONS:
            return _COLLECTIONS[mark](from_json(item) for item in items)
        case [(mark, pairs)] if mark in _MAPPINGS:
            return _MAPPINGS[mark]({from_json(key): from_json(item) for key, item in pairs})
        case [("$float", text)]:
            return float(text)
        case [("$path", text)]:
            return Path(text)
        case [("$array", [items, dtype, shape])]:
            return np.array(items, dtype).reshape(shape)
        case [("$npy", text)]:
            return np.lib.format.read_array(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
        case [("$scalar", array)]:
            return from_json(array)[()]
        case [("$boxed", SimpleNamespace(value=level))] | [("$object", level)]:
            return copy.deepcopy(level)
    return {key: from_json(item) for key, item in value.items()}


def _array_as_json(array: np.ndarray) -> dict[str, Any]:
    """Ordinary numbers stay readable. Records, text, dates and NaNs go in NumPy's own format."""
    dtype = array.dtype
    is_ordinary = dtype.kind in "biuf" and dtype.isnative and dtype.itemsize <= 8
    if is_ordinary and np.isfinite(array).all():
        return {"$array": [array.tolist(), dtype.name, list(array.shape)]}
    file = io.BytesIO()
    np.lib.format.write_array(file, array, allow_pickle=False)
    return {"$npy": base64.b64encode(file.getvalue()).decode()}
