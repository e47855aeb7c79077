"""An object in a process of its own, whose methods are called over a pipe."""

import ctypes
import multiprocessing
import os
import select
import signal
import sys
import threading
import time
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing import util
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium
from gymnasium.vector.utils import CloudpickleWrapper

from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.user_code import uses_package

_GRACE_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# Forking keeps plugins and closures, and needs no `__main__` guard. Only Linux does it safely.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"
# These hand their work to threads, which a forked process does not inherit.
_HANG_IF_FORKED = {"jax", "jaxlib", "tensorflow"}
_SECONDS_TO_CLOSE = 5
_SECONDS_AWAKE = 0.005
# A forked worker closes its copies of these, so that every worker sees its parent's death.
_parent_ends: "weakref.WeakSet[Connection]" = weakref.WeakSet()
# The processor time that this process's workers have reported.
_worker_seconds = 0.0


def core_seconds() -> float:
    """The processor time of this process, and of its workers up to their latest answers."""
    return time.process_time() + _worker_seconds


def end_with_parent() -> None:
    """Have this child of `multiprocessing` exit soon after its parent, even if it hangs.

    A thread watches, so native code that hangs with Python's lock held also needs
    `kill_with_parent`.
    """
    parent = multiprocessing.parent_process()
    first_parent_id = os.getppid()
    assert parent is not None

    def watch() -> None:
        # The parent's other children may hold open the pipe that `is_alive` reads.
        while parent.is_alive() and os.getppid() == first_parent_id:
            parent.join(_GRACE_SECONDS)
        time.sleep(_GRACE_SECONDS)  # a child that is not stuck closes what it holds
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def kill_with_parent(armed: bool) -> None:
    """On Linux, have the kernel kill this process when the thread that started it ends.

    Args:
        armed: False takes the request back.
    """
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL if armed else 0)


def _start_method() -> str:
    """A program that has chosen one with `multiprocessing.set_start_method` gets it."""
    return multiprocessing.get_start_method(allow_none=True) or _START_METHOD


def forks_are_risky() -> bool:
    """Whether workers are forked from a process that has loaded JAX or its like."""
    return _start_method() == "fork" and not _HANG_IF_FORKED.isdisjoint(sys.modules)


def hangs_if_forked(*things: Any) -> bool:
    """Whether the code of these objects uses JAX or its like."""
    return uses_package(things, _HANG_IF_FORKED)


class Worker:
    """Holds `make(*arguments)`. It ends with `close`, or when this process does."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        context: Any = multiprocessing.get_context(_start_method())
        self._pipe, far_end = context.Pipe()
        _parent_ends.add(self._pipe)
        specs = {} if _start_method() == "fork" else _pickled_specs()
        # The kernel would kill the worker with any other thread that started it.
        by_kernel = threading.current_thread() is threading.main_thread()
        self._process = context.Process(
            target=_serve,
            args=(far_end, CloudpickleWrapper(make), arguments, specs, by_kernel),
            daemon=True,
        )
        self._process.start()
        self._seconds = 0.0
        far_end.close()
        # At exit this runs before multiprocessing waits for the worker, which ignores SIGTERM.
        self.close = util.Finalize(self, _stop, (self._pipe, self._process), exitpriority=0)

    def send(self, method: str, arguments: tuple[Any, ...]) -> None:
        with suppress(ConnectionError):  # `receive` reports the death
            self._pipe.send((method, arguments))

    def receive(self) -> Any:
        global _worker_seconds
        try:
            failure, result, seconds = self._pipe.recv()
        except (EOFError, ConnectionError):
            self._process.join(_SECONDS_TO_CLOSE)
            code = self._process.exitcode
            cause = f"signal {-code}" if code and code < 0 else f"exit status {code}"
            raise SimulatorFailed(f"a worker process died ({cause})") from None
        _worker_seconds += seconds - self._seconds
        self._seconds = seconds
        return _result_of(failure, result)


def _stop(pipe: Connection, process: multiprocessing.Process) -> None:
    pipe.close()
    process.join(_SECONDS_TO_CLOSE)
    process.kill()
    process.join()


def _pickled_specs() -> dict[str, bytes]:
    """Gymnasium's registry, of which a spawned worker would have only the built-in part."""
    specs = {}
    for env_id, spec in gymnasium.registry.items():
        with suppress(Exception):  # an id that cannot travel must not stop those that can
            specs[env_id] = cloudpickle.dumps(spec)
    return specs


def _register(specs: dict[str, bytes]) -> None:
    # A module that a spec imports may register its ids once more.
    warnings.filterwarnings("ignore", ".*Overriding environment")
    for env_id, pickled in specs.items():
        with suppress(Exception):
            gymnasium.registry[env_id] = cloudpickle.loads(pickled)


def _serve(
    pipe: Connection,
    make: CloudpickleWrapper,
    arguments: tuple[Any, ...],
    specs: dict[str, bytes],
    by_kernel: bool,
) -> None:
    global _worker_seconds
    _worker_seconds = 0.0  # a fork inherits its parent's
    end_with_parent()
    for end in _parent_ends:
        end.close()
    for kind in (signal.SIGINT, signal.SIGTERM):  # the parent finishes its cycle and saves
        signal.signal(kind, signal.SIG_IGN)
    # A waking worker must not push aside the parent, which has yet to wake the others.
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if "torch" in sys.modules:  # it too would wait for the parent's threads
        sys.modules["torch"].set_num_threads(1)
    _register(specs)
    served = make.fn(*arguments)
    with suppress(EOFError, ConnectionError):
        while True:
            _stay_awake_for(pipe)
            call = pipe.recv()
            # Only during a call: a worker that waits sees the pipe close, and closes its object.
            kill_with_parent(by_kernel)
            outcome = _attempt(served, *call)
            kill_with_parent(False)
            pipe.send((*outcome, core_seconds()))
    served.close()


def _stay_awake_for(pipe: Connection) -> None:
    """Briefly: the next call is usually near, and waking a core that sleeps takes longer."""
    if hasattr(os, "sched_yield"):
        (waiting := select.poll()).register(pipe, select.POLLIN)
        deadline = time.perf_counter() + _SECONDS_AWAKE
        while not waiting.poll(0) and time.perf_counter() < deadline:
            os.sched_yield()


def _attempt(served: Any, method: str, arguments: tuple[Any, ...]) -> tuple[str, Any]:
    try:
        return "", getattr(served, method)(*arguments)
    except SimulatorFailed as error:  # of a worker within this one
        return str(error), None
    except UserError as error:
        return f"a simulator failed: {error}", None
    except Exception:
        return f"a simulator raised an error:\n{traceback.format_exc().rstrip()}", None


def _result_of(failure: str, result: Any) -> Any:
    if failure:
        raise SimulatorFailed(failure)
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
