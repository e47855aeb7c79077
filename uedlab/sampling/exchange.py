"""What another trainer hands to a `Curriculum`, checked, and its state in JSON's types."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from uedlab.util.errors import UserError

State = dict[str, Any]
_NUMBER = int, float, np.integer, np.floating
# Ids from these on are rounded by these types, often to another known id.
_EXACT_BELOW = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}


def share(name: str, value: Any) -> float:
    """`value` as a `float`, if it is a number from 0 to 1."""
    if not (isinstance(value, _NUMBER) and 0 <= value <= 1):
        raise UserError(f"{name} must be from 0 to 1, not {value!r}.")
    return float(value)


def positive(name: str, value: Any) -> float:
    """`value` as a `float`, if it is a number above 0."""
    if not (isinstance(value, _NUMBER) and value > 0):
        raise UserError(f"{name} must be above 0, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, least: int, most: int | None = None) -> int:
    """`value` as an `int`, if it is a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and int(value) > most:
        raise UserError(f"{name} must be at most {most:,}, not {int(value):,}.")
    return int(value)


def finite_array(name: str, given: Any) -> np.ndarray:
    """Numbers, sequences, arrays or tensors on any device, as an array of finite floats."""
    try:
        values = np.array(given.tolist() if hasattr(given, "detach") else given, float, ndmin=1)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{name} must be numbers: {error}") from None
    finite = np.isfinite(values)
    if not finite.all():
        place = np.argwhere(~finite)[0].tolist()
        raise UserError(f"{name}{place} is {values[*place]}: not finite (NaN or inf).")
    return values


def groups(kind: str, given: Any, count: int) -> np.ndarray:
    """Feedback on `count` ids as (count, k), sorted so that a group's order cannot round it."""
    values = finite_array(kind, given)
    if values.ndim > 2 and values.size != len(values):
        raise UserError(f"{kind} must have the shape (n,) or (n, k), not {values.shape}.")
    if len(values) != count:
        raise UserError(f"update got {count} ids but {len(values)} {kind}.")
    return np.sort(values.reshape(count, values.size // max(count, 1)), axis=1)


def ids_within(ids: Any, known: range) -> list[int]:
    """Ids in any container, as plain numbers."""
    kind = str(getattr(ids, "dtype", "")).removeprefix("torch.")
    if kind == "bool" or known.stop > _EXACT_BELOW.get(kind, known.stop):
        raise UserError(f"{kind} cannot hold this curriculum's ids. Keep them as int64.")
    values = finite_array("ids", ids)
    if values.size != len(values):
        raise UserError(f"ids must have the shape (n,), not {values.shape}.")
    for number in values.ravel().tolist():
        if not (number.is_integer() and known.start <= number < known.stop):
            rule = "one that sample gave" if known.start else f"from 0 to {known.stop - 1}"
            raise UserError(f"unknown id {number:.15g}: an id is {rule}.")
    return values.ravel().astype(np.int64).tolist()


def level_from(source: str, level: Any) -> Any:
    """A copy of what a user's function returned, which that function may go on to change."""
    if level is None:
        raise UserError(f"{source} returned None. It must return the level.")
    return copy.deepcopy(level)


def as_lists(state: Any) -> Any:
    """A state with lists for its arrays."""
    if isinstance(state, dict):
        return {name: as_lists(value) for name, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def as_arrays(state: Any, ours: Any) -> Any:
    """Undo `as_lists`. The result has the keys and the types of `ours`."""
    if isinstance(ours, dict):
        return {name: as_arrays(state[name], value) for name, value in ours.items()}
    if isinstance(ours, np.ndarray):
        return finite_array("the state's values", state).astype(ours.dtype)
    return state


def check_lengths(state: State) -> None:
    """Raise `UserError` unless each array has a value for every filled slot."""
    record = state["outcomes"] if state["feedback"] == "outcomes" else {}
    for name, values in (state | record).items():
        if isinstance(values, np.ndarray) and (values.ndim != 1 or len(values) < state["size"]):
            raise UserError(f"the state is damaged: {name} has only {len(values)} values.")


def check_version(state: State, latest: int) -> None:
    """Raise `UserError` for a state from a later release."""
    if state["format_version"] not in range(1, latest + 1):
        raise UserError(f"the state has format version {state['format_version']}, not {latest}.")


@contextmanager
def damage_explained(state: Any) -> Iterator[None]:
    """Read `state` in here, to turn whatever is wrong with it into a `UserError`."""
    if not isinstance(state, Mapping):
        raise UserError(f"this is not a Curriculum's state: {state!r:.80}.")
    try:
        yield
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"this is not a Curriculum's state: it lacks {error}.") from None
    except (TypeError, ValueError) as error:
        raise UserError(f"the state is damaged: {error}.") from None
