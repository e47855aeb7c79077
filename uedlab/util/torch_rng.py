"""Torch has one generator for the process. Runs in several threads take turns with it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch


@dataclass
class _Stream:
    # The generator's state when another stream last took over.
    parked: torch.Tensor


_lock = threading.RLock()
_in_generator = _of_the_caller = _Stream(torch.get_rng_state())
_own: ContextVar[_Stream] = ContextVar("stream", default=_of_the_caller)


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


@contextmanager
def torch_turn() -> Iterator[None]:
    """Seed or draw from torch's generator in here, where it holds this thread's stream."""
    global _in_generator
    with _lock:
        own = _own.get()
        if own is not _in_generator:
            _in_generator.parked = torch.get_rng_state()
            _in_generator = own
            torch.set_rng_state(own.parked)
        yield


@contextmanager
def own_torch_stream() -> Iterator[None]:
    """Give this thread a copy of its stream, and go back to the original at the end."""
    with torch_turn():
        token = _own.set(_Stream(torch.get_rng_state()))
        _take_over()
    try:
        yield
    finally:
        _own.reset(token)
        _take_over()


def _take_over() -> None:
    """So that a thread on its own has its stream between turns too."""
    with torch_turn():
        pass
