"""Digests of content, which tell things apart where their names do not."""

import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import CodeType
from typing import Any

import numpy as np
import torch

_PYTHON = sys.implementation.cache_tag


def digest(*values: Any) -> str:
    """Of arrays, tensors, bytes and plain values, and of mappings and sequences of them."""
    total = hashlib.sha256()
    for piece in _pieces(values):
        total.update(piece)
    return total.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    elif isinstance(value, CodeType):
        value = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, frozenset):  # its order differs from process to process
        value = sorted(map(repr, value))
    if isinstance(value, np.ndarray):
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif isinstance(value, list | tuple):
        yield b"[%d]" % len(value)
        for part in value:
            yield from _pieces(part)
    else:
        yield value if isinstance(value, bytes) else repr(value).encode()


def of_function(function: Callable[..., Any]) -> str:
    """Of its own code, and of its weights if it is a network or a network's method.

    Other data that it reads is left out, since a function may change that as it plays.
    """
    while isinstance(function, partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    weights = list(owner.parameters()) if isinstance(owner, torch.nn.Module) else []
    body = function if hasattr(function, "__code__") else type(function).__call__
    return f"{_PYTHON}:{digest(getattr(body, '__code__', None), weights)}"


def differ(before: str | None, now: str) -> bool:
    """False if `before` was not recorded, or is of code that another Python compiled."""
    if before is None:
        return False
    pythons = {fingerprint.partition(":")[0] for fingerprint in (before, now) if ":" in fingerprint}
    return before != now and len(pythons) < 2
