"""An object in a process of its own, whose methods are called over a pipe."""

import multiprocessing
import os
import signal
import sys
import traceback
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing import util
from multiprocessing.connection import Connection
from typing import Any

from gymnasium.vector.utils import CloudpickleWrapper

from uedlab.util.errors import SimulatorFailed

# Forking keeps plugins and closures, and needs no `__main__` guard. Only Linux does it safely.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_SECONDS_TO_CLOSE = 5
# A forked worker closes its copies of these, so that every worker sees its parent's death.
_parent_ends: "weakref.WeakSet[Connection]" = weakref.WeakSet()


def _start_method() -> str:
    """A program that has chosen one with `multiprocessing.set_start_method` gets it."""
    return multiprocessing.get_start_method(allow_none=True) or _START_METHOD


class Worker:
    """Holds `make(*arguments)`. It ends with `close`, or when this process does."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        self._pipe, far_end = context.Pipe()
        _parent_ends.add(self._pipe)
        wrapped = CloudpickleWrapper(make)
        self._process = context.Process(
            target=_serve, args=(far_end, wrapped, arguments), daemon=True
        )
        self._process.start()
        far_end.close()
        # At exit this runs before multiprocessing waits for the worker, which ignores SIGTERM.
        util.Finalize(self, self._pipe.close, exitpriority=0)

    def send(self, method: str, arguments: tuple[Any, ...]) -> None:
        with suppress(ConnectionError):  # `receive` reports the death
            self._pipe.send((method, arguments))

    def receive(self) -> Any:
        try:
            failure, result = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(_SECONDS_TO_CLOSE)
            code = self._process.exitcode
            cause = f"signal {-code}" if code and code < 0 else f"exit status {code}"
            raise SimulatorFailed(f"a worker process died ({cause})") from None
        return _result_of(failure, result)

    def close(self) -> None:
        self._pipe.close()
        self._process.join(_SECONDS_TO_CLOSE)
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, make: CloudpickleWrapper, arguments: tuple[Any, ...]) -> None:
    for end in _parent_ends:
        end.close()
    for kind in (signal.SIGINT, signal.SIGTERM):  # the parent finishes its cycle and saves
        signal.signal(kind, signal.SIG_IGN)
    # A waking worker must not push aside the parent, which has yet to wake the others.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    served = make.fn(*arguments)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_attempt(served, *pipe.recv()))
    served.close()


def _attempt(served: Any, method: str, arguments: tuple[Any, ...]) -> tuple[str, Any]:
    try:
        return "", getattr(served, method)(*arguments)
    except Exception:
        return traceback.format_exc().rstrip(), None


def _result_of(failure: str, result: Any) -> Any:
    if failure:
        raise SimulatorFailed(f"a simulator raised an error:\n{failure}")
    return result


class InProcess:
    """A `Worker` with no process."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self._served = make(*arguments)

    def send(self, method: str, arguments: tuple[Any, ...]) -> None:
        self._outcome = _attempt(self._served, method, arguments)

    def receive(self) -> Any:
        return _result_of(*self._outcome)

    def close(self) -> None:
        self._served.close()


def call_all(calls: Iterable[tuple[Worker | InProcess, str, tuple[Any, ...]]]) -> list[Any]:
    """Start every call, then wait for each."""
    started = []
    for worker, method, arguments in calls:
        worker.send(method, arguments)
        started.append(worker)
    return [worker.receive() for worker in started]
