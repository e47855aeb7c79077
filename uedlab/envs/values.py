"""Checks on what an environment gives, so that nothing is broadcast or cast in silence."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from uedlab.util.errors import UserError, warn

_FLOATS = float, np.floating


def one_number(value: Any, what: str) -> float:
    """Read a number, or an array that holds one.

    Args:
        value: What the environment gave.
        what: Its name in the error.

    Returns:
        The number.
    """
    try:
        return float(value if isinstance(value, _FLOATS) else np.asarray(value).item())
    except (TypeError, ValueError):
        raise UserError(f"{what} must be one number, not {value!r}.") from None


def observed(observation: Any, name: str, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """One part of an observation, as its space declares it.

    Args:
        observation: A flat mapping from names to values.
        name: The part.
        shape: Its declared shape. Axes of length 1 may be missing or extra.
        dtype: Its declared type.

    Returns:
        An array of that shape and type. Floats are yet to pass `require_finite`.
    """
    try:
        value = observation[name]
    except (LookupError, TypeError):
        raise UserError(f"the observation lacks {name!r}: got {observation!r:.80}.") from None
    try:
        array = np.asarray(value)
        if array.shape == shape and array.dtype == dtype:
            return array
        array = array if array.dtype.kind in "biuf" else array.astype(float)
    except (TypeError, ValueError):
        array = None
    if array is None or value is None:
        raise UserError(f"the observation {name!r} must be numbers, not {value!r:.80}.")
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise UserError(
            f"the observation {name!r} has shape {array.shape}, but its space has {shape}."
        )
    if dtype.kind == "f":
        return array.astype(dtype).reshape(shape)
    require_finite({name: array})
    if ((cast := array.astype(dtype)) != array).any():
        raise UserError(
            f"the observation {name!r} has values that its space's type, {dtype}, cannot hold. "
            "Declare a space of floats, or round them yourself."
        )
    return cast.reshape(shape)


def require_finite(observations: Mapping[str, np.ndarray]) -> None:
    """Raise `UserError` for a NaN or an infinity.

    Args:
        observations: Arrays of any shape, by name.
    """
    for name, array in observations.items():
        if array.dtype.kind == "f" and np.count_nonzero(np.isfinite(array)) < array.size:
            raise UserError(f"the observation {name!r} is not finite: it holds NaN or infinity.")


def require_listed(name: str, rows: np.ndarray, space: Any) -> None:
    """Raise `UserError` for a value outside a Discrete or MultiDiscrete space.

    Args:
        name: The part of the observation.
        rows: (n, ...) its values.
        space: Its space.
    """
    places = rows - space.start
    if ((places < 0) | (places >= (space.nvec if hasattr(space, "nvec") else space.n))).any():
        raise UserError(
            f"the observation {name!r} has values outside {space}, which a student cannot tell "
            "apart. Declare a space that holds them all."
        )


warn_once = cache(warn)
