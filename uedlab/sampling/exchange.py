"""What another trainer hands to a `Curriculum`, checked, and its state in JSON's types."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from uedlab.util.errors import UserError

State = dict[str, Any]
_NUMBER = int, float, np.integer, np.floating
# Ids from these on are rounded by these types, often to another known id.
_EXACT_BELOW = {"bfloat16": 2**8, "float16": 2**11, "float32": 2**24}
# One call draws at most this many ids.
MOST_DRAWS = 10**7


def check_sources(
    num_tasks: Any, capacity: Any, generate: Any, mutate: Any, child_prob: Any, num_edits: Any
) -> None:
    """Raise `UserError` unless these arguments name one source of ids, and all have an effect."""
    if num_tasks is None and capacity is None and generate is None and mutate is None:
        raise UserError("give Curriculum a number of tasks, `generate`, or a capacity for seeds.")
    for name, function in {"generate": generate, "mutate": mutate}.items():
        if function is not None and not callable(function):
            raise UserError(f"{name} must be a function, not {function!r}.")
    if generate and num_tasks is not None:
        raise UserError("give Curriculum either num_tasks or generate, not both.")
    if mutate and not generate:
        raise UserError("mutate needs generate, which makes the first levels.")
    if not mutate and (child_prob or num_edits is not None):
        raise UserError("child_prob and num_edits have no effect without mutate.")


def check_numbers(
    staleness_coef: Any, replay_prob: Any, child_prob: Any, decay: Any, temperature: Any
) -> None:
    """Raise `UserError` if one of these arguments is out of range."""
    shares = {"staleness_coef": staleness_coef, "replay_prob": replay_prob, "decay": decay}
    for name, share in (shares | {"child_prob": child_prob}).items():
        if not (isinstance(share, _NUMBER) and 0 <= share <= 1):
            raise UserError(f"{name} must be from 0 to 1, not {share!r}.")
    if replay_prob + child_prob > 1 + 1e-9:
        raise UserError(f"replay_prob {replay_prob} and child_prob {child_prob} add up to over 1.")
    if not (isinstance(temperature, _NUMBER) and temperature > 0):
        raise UserError(f"temperature must be above 0, not {temperature!r}.")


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
    if not (finite := np.isfinite(values)).all():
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


def with_levels(state: State, convert: Callable[[Any], Any]) -> State:
    """A curriculum's state, with each list of levels in it converted."""
    if "ledger" not in state:
        return state
    ledger = dict(state["ledger"])
    for group in ("stored", "candidates", "parents"):
        ledger[group] = ledger[group] | {"level": convert(ledger[group]["level"])}
    return state | {"ledger": ledger}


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


def check_form(
    state: State, version: int, num_tasks: int | None, capacity: int, has_levels: bool
) -> None:
    """Raise `UserError` unless a curriculum of this form can carry on from `state`."""
    check_version(state, version)
    for name, ours in {"num_tasks": num_tasks, "capacity": capacity}.items():
        if (state[name] is None) != (ours is None) or (state[name] or 0) > (ours or 0):
            raise UserError(f"the state has {name} {state[name]}, and this curriculum {ours}.")
    if ("ledger" in state) != has_levels:
        raise UserError("of the state and this curriculum, only one was made with `generate`.")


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
