"""The fields of gymnax-style `params`: dataclasses, named tuples and dicts, which may nest."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jax import numpy as jnp

from uedlab.util.dotted import is_inside, spread
from uedlab.util.errors import UserError


def names_in(params: Any) -> list[str]:
    """The dotted name of each value that can be set."""
    if _fields_of(params) is None:
        raise UserError(
            f"`params` must be a dataclass, a named tuple or a dict, not {params!r:.60}."
        )
    return _names(params, "")


def with_values(params: Any, values: Mapping[str, Any]) -> Any:
    """A copy with these values, by dotted name. A name that it lacks is ignored."""
    values = spread(values, _names(params, ""))
    changes = {}
    for name, old in (_fields_of(params) or {}).items():
        inner = {
            dotted.removeprefix(f"{name}."): value
            for dotted, value in values.items()
            if is_inside(dotted, name)
        }
        if name in values:
            changes[name] = _like(old, values[name])
        elif inner:
            changes[name] = with_values(old, inner)
    if isinstance(params, Mapping):
        return {**params, **changes}
    if hasattr(params, "_replace"):
        return params._replace(**changes)
    return dataclasses.replace(params, **changes)


def _fields_of(params: Any) -> dict[str, Any] | None:
    """None for a value that has no fields."""
    if isinstance(params, Mapping):
        return {name: value for name, value in params.items() if isinstance(name, str)}
    if hasattr(params, "_asdict"):
        return params._asdict()
    if dataclasses.is_dataclass(params):
        return {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    return None


def _names(params: Any, prefix: str) -> list[str]:
    names = []
    for name, value in (_fields_of(params) or {}).items():
        is_leaf = _fields_of(value) is None
        names += [prefix + name] if is_leaf else _names(value, f"{prefix}{name}.")
    return names


def _like(old: Any, value: Any) -> Any:
    """A field of floats stays one under a range of whole numbers, and an array stays an array."""
    if isinstance(value, list) and hasattr(old, "dtype"):
        value = jnp.asarray(value)
    is_float = isinstance(old, float) or jnp.issubdtype(getattr(old, "dtype", int), jnp.floating)
    return 1.0 * value if is_float and value is not None else value
