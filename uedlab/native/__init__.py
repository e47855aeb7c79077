"""The gateway to the native CPU code. Nothing outside this package imports its other files.

Code elsewhere calls an operation of `backend()`, and never asks which kind that is. The compiler is
imported only once a native backend is chosen.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import torch

from uedlab.native.plain import ArrayStep, Backend, Rule, Steps, has_hooks, is_ours, step_by_formula
from uedlab.util.registry import load

__all__ = [
    "ArrayStep",
    "Backend",
    "Rule",
    "Steps",
    "at_most",
    "backend",
    "choose",
    "derived",
    "for_many_episodes",
    "frozen_weights",
    "has_hooks",
    "helpers",
    "is_ours",
    "is_recording",
    "resolved",
    "step_by_formula",
    "using",
]
T = TypeVar("T")
# Smaller rollouts spend their time in Python, which compiling does not shorten.
_LEAST_COMPILED_STEPS = 2048
_LEAST_COMPILED_EPISODES = 10_000
_PLAIN = Backend()


@dataclass
class Helpers:
    """The threads that one thread may share its native jobs with. They start when first needed."""

    size: int = 1
    prepare: Callable[[], object] | None = None
    owner: int = field(default_factory=threading.get_ident)
    team: Any = None


_backend: ContextVar[Backend | None] = ContextVar("backend", default=None)
_derived: ContextVar[dict[Any, Any] | None] = ContextVar("derived", default=None)
current_helpers: ContextVar[Helpers | None] = ContextVar("helpers", default=None)


def resolved(fuse: str, steps_per_rollout: int) -> str:
    """What `--fuse` comes to. `auto` compiles networks only where the native code is tuned."""
    if fuse != "auto":
        return fuse
    is_large = steps_per_rollout >= _LEAST_COMPILED_STEPS
    is_tuned = is_large and load("uedlab.native.code:CPU_FEATURES").get("avx2")
    return "network" if is_tuned else "core"


def choose(fuse: str, networks: Iterable[Any] = ()) -> Backend:
    """The backend for `--fuse none`, `core` or `network`. The last first tries these networks."""
    if fuse == "none":
        return _PLAIN
    return load("uedlab.native.compiled:Compiled")(networks) if fuse == "network" else _of_core()


@cache
def _of_core() -> Backend:
    return load("uedlab.native.compiled:FusedCore")()


def backend() -> Backend:
    """This thread's backend. Outside `using`, the recurrent core alone is native."""
    if torch.compiler.is_dynamo_compiling():  # an export, which cannot trace a context variable
        return _PLAIN
    return _backend.get() or _of_core()


@contextmanager
def using(chosen: Backend) -> Iterator[None]:
    """Make it this thread's backend."""
    with _setting(_backend, chosen.refreshed()):
        yield


def at_most(fuse: str, networks: Iterable[Any] = ()) -> AbstractContextManager[None]:
    """Use that backend, unless the caller has chosen none, as a run does for its evaluations."""
    return using(_PLAIN if _backend.get() is _PLAIN else choose(fuse, networks))


def for_many_episodes(fuse: str, episodes: int, network: Any) -> AbstractContextManager[None]:
    """`at_most(fuse)`, but with the whole network compiled for a job that repays that."""
    is_worth_it = fuse != "none" and episodes >= _LEAST_COMPILED_EPISODES
    return at_most(resolved("auto", _LEAST_COMPILED_STEPS) if is_worth_it else fuse, [network])


@contextmanager
def helpers(size: int, prepare: Callable[[], object] | None = None) -> Iterator[None]:
    """Give this thread's native jobs `size - 1` more threads. Each first calls `prepare`."""
    own = Helpers(size, prepare)
    try:
        with _setting(current_helpers, own):
            yield
    finally:
        if own.team:
            own.team.close()


@contextmanager
def frozen_weights() -> Iterator[None]:
    """Turn gradients off. No weight may change inside, so what is `derived` is worked out once."""
    with _setting(_derived, {}), torch.no_grad():
        yield


def is_frozen() -> bool:
    """Whether this is within `frozen_weights`, with gradients still off."""
    return _derived.get() is not None and not torch.is_grad_enabled()


def derived(function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which must read only weights. It is kept within `frozen_weights`."""
    known = None if is_recording() else _derived.get()
    if known is None:
        return function(*arguments)
    value = known.get(key := (function, arguments), ...)
    if value is ...:
        value = known[key] = function(*arguments)
    return value


def is_recording() -> bool:
    """Whether torch may be recording operations, as `jit.trace` and `export` do.

    A recording keeps as constants whatever Python works out from a tensor's values.
    """
    return torch.jit.is_tracing() or torch.compiler.is_compiling()


@contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
