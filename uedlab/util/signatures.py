"""Checking a user's function before it is needed."""

import inspect
from collections.abc import Callable
from typing import Any

from uedlab.util.errors import UserError


def require_arguments(function: Callable[..., Any], role: str, *names: str) -> None:
    """Raise `UserError`, naming its `role`, unless `function` can take these arguments in order."""
    if not callable(function):
        raise UserError(f"{role} must be a function, not {function!r:.80}.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind(*names)
    except TypeError:
        own = f"{getattr(function, '__name__', 'the function')}{signature}"
        raise UserError(f"{role}: {own} must take ({', '.join(names)}).") from None
