"""Spaces as plain JSON values, and a space for data that comes without one."""

from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.models.inputs import Utf8
from uedlab.util.errors import UserError

_MOST_ELEMENTS = 2**27


def to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": {name: to_json(part) for name, part in space.items()}}
    common = {"dtype": str(space.dtype), "shape": list(space.shape or ())}
    if isinstance(space, Utf8):
        return {"type": "Utf8", **common}
    if isinstance(space, spaces.Box):
        return {"type": "Box", **common, "low": _bound(space.low), "high": _bound(space.high)}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", **common, "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"n": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **common, **counts}
    raise UserError(f"the space {space} is not supported.")


def _bound(values: np.ndarray) -> Any:
    """One number if all are equal. JSON has no infinity, so that is text."""
    plain = values.astype(object)
    plain[np.isinf(values)] = values[np.isinf(values)].astype(str)
    return plain.flat[0] if (values == values.flat[0]).all() else plain.tolist()


def from_json(value: dict[str, Any]) -> Any:
    kind = value["type"]
    if kind == "Dict":
        return spaces.Dict([(name, from_json(part)) for name, part in value["parts"].items()])
    dtype: Any = np.dtype(value["dtype"])
    if np.prod(shape := tuple(value["shape"]), dtype=float) > _MOST_ELEMENTS:
        raise ValueError(f"a space of shape {shape} is too large")
    if kind == "Utf8":
        return Utf8(*shape)
    if kind == "Box":
        low, high = (np.full(shape, np.array(value[end], dtype)) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=dtype)
    if kind == "Discrete":
        return spaces.Discrete(value["n"], start=value["start"])
    return spaces.MultiDiscrete(value["n"], dtype, start=value["start"])


def space_holding(rows: np.ndarray) -> spaces.Box:
    """The widest box for rows of this shape and type."""
    dtype: Any = rows.dtype
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, rows.shape[1:], dtype)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, rows.shape[1:], dtype)
