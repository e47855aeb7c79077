"""A user's functions that see each log row, add to it, and may end the run."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uedlab.runs.logs import Row
from uedlab.runs.policy import Policy
from uedlab.util.env_values import one_number
from uedlab.util.errors import UserError, unknown
from uedlab.util.plugins import require_arguments


class LogRow(dict[str, float]):
    """What a callback gets: a row of `logs.csv`, without its empty cells.

    A number that the callback adds to it becomes a column.

    Attributes:
        policy: The student as it is now. Playing it does not affect training.
        path: The run's folder.
        columns: The names of all the row's columns, the empty ones included.
        progress: The share of the budget that is spent.
    """

    policy: Policy
    path: Path
    columns: Sequence[str]
    progress: float


Callback = Callable[[LogRow], Any]


@dataclass(frozen=True)
class StopAt:
    """A callback that ends the run once a column has reached a value.

    Args:
        column: Any log column, such as `"solved_rate:MultiGrid-Maze-v0"`.
        value: The run ends at the first row in which the column is at least this.
    """

    column: str
    value: float

    def __call__(self, row: LogRow) -> bool:
        known = [*row.columns, *row]
        if self.column not in known:
            raise unknown("log column", self.column, known)
        return self.column in row and row[self.column] >= self.value


def checked(callbacks: Any) -> list[Callback]:
    """`train`'s argument as a list. One function alone will do."""
    is_many = isinstance(callbacks, Iterable) and not isinstance(callbacks, str)
    listed = list(callbacks) if is_many else [] if callbacks is None else [callbacks]
    for callback in listed:
        require_arguments(callback, "each of callbacks", "row")
    return listed


def call(
    callbacks: Sequence[Callback], row: Row, policy: Policy, path: Path, progress: float
) -> bool:
    """Call each in turn, and add their numbers to `row`. Returns whether any asks to stop."""
    own = {name: value for name, value in row.items() if value is not None}
    stops = False
    for callback in callbacks:
        seen = LogRow({name: value for name, value in row.items() if value is not None})
        seen.policy = policy
        seen.path = path
        seen.columns = list(row)
        seen.progress = progress
        policy.reset()
        answer = callback(seen)
        added = {**seen, **answer} if isinstance(answer, Mapping) else seen
        stops |= _is_true(answer)
        for name, value in added.items():
            if name not in own:
                row[_column(name)] = _number(name, value)
            elif value is not own[name] and value != own[name]:
                raise UserError(f"a callback changed the column {name!r}. Give it another name.")
    return stops


def _is_true(answer: Any) -> bool:
    """Only a boolean is an answer. A callback may pass on, say, the count that `write` gave."""
    is_boolean = isinstance(answer, bool) or str(getattr(answer, "dtype", "")).endswith("bool")
    return is_boolean and bool(answer)


def _column(name: Any) -> str:
    if not (isinstance(name, str) and name[:1].isalnum() and name.isprintable()):
        raise UserError(f"a callback's column must start with a letter or digit, unlike {name!r}.")
    return name


def _number(name: str, value: Any) -> float | None:
    if value is None or type(value) is int:
        return value
    if isinstance(value, str) or not (isinstance(value, numbers.Real) or hasattr(value, "item")):
        raise UserError(f"a callback's {name!r} must be one number, not {value!r:.80}.")
    return one_number(
        value.tolist() if hasattr(value, "tolist") else value, f"a callback's {name!r}"
    )
