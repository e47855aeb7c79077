"""While weights stand still, whatever is derived from them alone is computed once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

from uedlab.models.fusing import is_traced

T = TypeVar("T")
_derived: ContextVar[dict[Any, Any] | None] = ContextVar("derived", default=None)


@contextmanager
def frozen_weights() -> Iterator[None]:
    """Turns gradients off. No weight may change inside."""
    token = _derived.set({})
    try:
        with torch.no_grad():
            yield
    finally:
        _derived.reset(token)


def is_frozen() -> bool:
    """Whether this is within `frozen_weights`, with gradients still off."""
    return _derived.get() is not None and not torch.is_grad_enabled()


def derived(method: Callable[[], T]) -> T:
    """The result of a bound method that reads only weights; kept within `frozen_weights`."""
    known = None if is_traced() else _derived.get()
    if known is None:
        return method()
    if method not in known:
        known[method] = method()
    return known[method]
