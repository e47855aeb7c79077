"""Checks on what an environment gives, so that nothing is broadcast or cast in silence."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from uedlab.util.errors import UserError, warn

_FLOATS = float, np.floating
# From here on, float32 takes steps of a thousandth or more.
COARSE_IN_FLOAT32 = 2**13
ONE_AGENT_ONLY = (
    "Multi-agent environments, such as PettingZoo's, are not supported. Wrap it so that one agent "
    "acts and any others are part of the environment."
)
# The entries of an `info` that give a verdict. An earlier one outranks a later one.
SUCCESS_KEYS = ("is_success", "success")
# The step limit for an env that has its own, in case it never applies it. None is longer.
SAFETY_NET = 1_000_000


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
        problem = f"{what} must be one number, not {value!r}."
        is_by_agent = isinstance(value, Mapping | list | tuple)
        raise UserError(f"{problem} {ONE_AGENT_ONLY}" if is_by_agent else problem) from None


def require_one_agent(env: Any) -> None:
    """Raise `UserError` for an env whose spaces are by agent, as a method, a dict or a list."""
    space = getattr(env, "action_space", None)
    is_by_agent = callable(space) or isinstance(space, dict | list)
    if is_by_agent or (space is None and hasattr(env, "possible_agents")):
        raise UserError(f"{type(env).__name__} has several agents. {ONE_AGENT_ONLY}")


def is_success(key: str, value: Any) -> Any:
    """Whether the numbers under one of `SUCCESS_KEYS` mean a success.

    Some envs use `success` for the share of a task that is done, so it counts only from 1.
    """
    return value >= 1 if key == "success" else value > 0


def verdict_in(info: Mapping[str, Any]) -> float:
    """Read an env's own verdict.

    Args:
        info: What one step of one episode gave.

    Returns:
        1 for a success, 0 for a failure and NaN for no verdict.
    """
    for key in SUCCESS_KEYS:
        value = info.get(key)
        if value is None:
            continue
        try:
            return float(is_success(key, one_number(value, f"info[{key!r}]")))
        except UserError:
            # `success` is a common word, which an env may use for something else.
            if key != "success":
                raise
    return math.nan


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
    cast = array.astype(dtype)
    if (cast != array).any():
        raise UserError(
            f"the observation {name!r} has values that its space's type, {dtype}, cannot hold. "
            "Declare a space of floats, or round them yourself."
        )
    return cast.reshape(shape)


def array_from_file(numbers: Any, like: Any) -> np.ndarray:
    """An array as a level file gives it. Nothing is reflowed, rounded or wrapped around.

    Args:
        numbers: Nested lists of the right shape, or one flat list.
        like: Anything with the `shape` and the `dtype` that it must have.

    Returns:
        An array of that shape and type.

    Raises:
        ValueError: If the numbers do not fit.
    """
    array = np.array(numbers)
    axes = array.squeeze().shape
    is_flat = array.ndim == 1
    if array.dtype.kind not in "biuf":
        raise ValueError("it holds something other than numbers")
    if not is_flat and axes != tuple(length for length in like.shape if length != 1):
        raise ValueError(f"it has the shape {array.shape}")
    if array.size != math.prod(like.shape):
        raise ValueError(f"it has {array.size} numbers")
    with np.errstate(all="ignore"):
        cast = array.astype(like.dtype)
    is_kept = np.isfinite(cast) == np.isfinite(array) if cast.dtype.kind == "f" else cast == array
    if not is_kept.all():
        raise ValueError(f"{like.dtype} cannot hold {array[~is_kept].flat[0]}")
    return cast.reshape(like.shape)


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
