"""Threads that share the chunks of a native job, without ever meeting at a barrier.

The caller takes chunks from the front and helpers take them from the back. A helper that has no
core takes none, so the caller waits only for chunks that have been begun. What a chunk computes
never depends on who runs it.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from uedlab.native import Helpers, current_helpers
from uedlab.native.code import Code, Function, Int, Number, word

# Byte offsets on the board. `_WAITING` holds two halves: the end of the chunks that nobody has
# taken, then their start.
_WAITING, _DONE, _JOBS, _FUNCTION, _ARGUMENTS, _SCRATCH, _SCRATCH_SIZE = range(0, 56, 8)
_HALF = 2**32
_CLOSED = -1
# A helper that has looked this often in vain, which takes a few milliseconds, goes to sleep.
_IDLE_LOOKS = 8000
# The caller looks this often for the last chunks before it offers its core to others.
_EAGER_LOOKS = 2_000_000
# Smaller jobs take about as long as handing their data to another core.
_LEAST_SHARED_MULTIPLIES = 2_000_000
_CACHE_LINE = 64

_WORD = ctypes.c_int64
_BYTES = ctypes.c_char_p


class Program:
    """A native function of an argument array, a chunk's number and the thread's scratch memory."""

    def __init__(self, function: Any, scratch_size: int = 0) -> None:
        self.function = function
        self.address = function.address
        self.scratch_size = scratch_size + -scratch_size % _CACHE_LINE


class Job(NamedTuple):
    """A program with the arguments of `Team.run`, to run more than once."""

    program: Program
    chunks: int
    arguments: Sequence[int]
    multiplies: int = 0

    def run(self) -> None:
        team().run(*self)


class Team:
    """One caller and `size - 1` helpers, each of which first calls `prepare`."""

    def __init__(self, size: int = 1, prepare: Callable[[], object] | None = None) -> None:
        self.size = size
        self._prepare = prepare
        self._board = _Memory(_CACHE_LINE)
        self._scratch = _Memory(0)
        self._pool: ThreadPoolExecutor | None = None
        self._helpers: dict[int, Future[None]] = {}

    def run(self, program: Program, chunks: int, arguments: Sequence[int], multiplies: int) -> None:
        """Run all chunks. `multiplies` is the whole job's cost, roughly."""
        packed = struct.pack(f"{len(arguments)}q", *arguments)
        if self._scratch.size < self.size * program.scratch_size:
            self._scratch = _Memory(self.size * program.scratch_size)
        scratch = self._scratch.address
        members = min(self.sharers(multiplies), chunks) if self.size > 1 else 1
        if members <= 1:
            _alone()[1](program.address, packed, chunks, scratch)
            return
        for member in range(1, members):
            if member not in self._helpers or self._helpers[member].done():
                self._wake(member)
        stride = self._scratch.size // self.size
        _lead()[1](self._board.address, program.address, packed, chunks, scratch, stride)

    def sharers(self, multiplies: int) -> int:
        """How many threads a job of this cost is worth."""
        return max(min(self.size, 2 * multiplies // _LEAST_SHARED_MULTIPLIES), 1)

    def close(self) -> None:
        if self._pool:
            _WORD.from_address(self._board.address + _JOBS).value = _CLOSED
            self._pool.shutdown()

    def _wake(self, member: int) -> None:
        self._pool = self._pool or ThreadPoolExecutor(self.size - 1, "helper", self._prepare)
        self._helpers[member] = self._pool.submit(_help()[1], self._board.address, member)


class _Memory:
    def __init__(self, size: int) -> None:
        self.size = size
        self._bytes = np.zeros(size + _CACHE_LINE, np.uint8)
        self.address = self._bytes.ctypes.data + -self._bytes.ctypes.data % _CACHE_LINE


def team() -> Team:
    """This thread's team. Outside `helpers` it works alone."""
    own = current_helpers.get()
    if own is None or own.owner != threading.get_ident():  # a context may be copied to threads
        current_helpers.set(own := Helpers())
    own.team = own.team or Team(own.size, own.prepare)
    return own.team


@cache
def _alone() -> tuple[Function, Any]:
    code = Code(4)
    function, arguments, chunks, scratch = code.parameters
    with code.loop(0, chunks) as chunk:
        code.call(function, arguments, chunk, scratch)
    compiled = code.compile()
    return compiled, ctypes.CFUNCTYPE(None, _WORD, _BYTES, _WORD, _WORD)(compiled.address)


@cache
def _lead() -> tuple[Function, Any]:
    code = Code(6)
    board, function, arguments, chunks, scratch, stride = code.parameters
    job = {_FUNCTION: function, _ARGUMENTS: arguments, _SCRATCH: scratch, _SCRATCH_SIZE: stride}
    entries: dict[int, Number] = {**job, _DONE: 0, _JOBS: _read(code, board + _JOBS) + 1}
    for place, value in (entries | {_WAITING: chunks * _HALF}).items():
        code.builder.store_atomic(word(value), code.pointer(board + place), "release", 8)
    _take_chunks(code, board, 0)
    with code.repeat() as leave_if:
        with code.loop(0, _EAGER_LOOKS):
            leave_if(code.holds(_read(code, board + _DONE), "==", chunks))
        code.call(_yielding())
    compiled = code.compile()
    return compiled, ctypes.CFUNCTYPE(None, _WORD, _WORD, _BYTES, *[_WORD] * 3)(compiled.address)


@cache
def _help() -> tuple[Function, Any]:
    code = Code(2)
    board, member = code.parameters
    with code.repeat() as leave_if:
        jobs = _read(code, board + _JOBS)
        with code.loop(0, _IDLE_LOOKS):
            leave_if(code.holds(_read(code, board + _JOBS), "==", _CLOSED))
            _take_chunks(code, board, member)
            # So that on a busy machine a helper loses its core between chunks, not within one.
            code.call(_yielding())
        leave_if(code.holds(_read(code, board + _JOBS), "==", jobs))
    compiled = code.compile()
    return compiled, ctypes.CFUNCTYPE(None, _WORD, _WORD)(compiled.address)


def _take_chunks(code: Code, board: Int, member: Number) -> None:
    builder = code.builder
    leads = code.holds(member, "==", 0)
    with code.repeat() as leave_if:
        waiting = _read(code, board + _WAITING)
        start, end = waiting & (_HALF - 1), waiting >> 32
        leave_if(code.holds(start, ">=", end))
        rest = code.choose(leads, waiting + 1, waiting - _HALF)
        swap = builder.cmpxchg(code.pointer(board + _WAITING), word(waiting), word(rest), "seq_cst")
        with builder.if_then(builder.extract_value(swap, 1)):
            # The job cannot end before this chunk does, so the board still describes it.
            places = _FUNCTION, _ARGUMENTS, _SCRATCH, _SCRATCH_SIZE
            function, arguments, scratch, stride = (_read(code, board + place) for place in places)
            chunk = code.choose(leads, start, end - 1)
            code.call(function, arguments, chunk, scratch + stride * member)
            builder.atomic_rmw("add", code.pointer(board + _DONE), word(1), "seq_cst")


def _read(code: Code, address: Int) -> Int:
    return Int(code, code.builder.load_atomic(code.pointer(address), "acquire", 8))


def _yielding() -> int:
    """The address of the system's call that offers this core to other threads."""
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0
