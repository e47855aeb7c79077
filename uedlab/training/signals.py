"""Stopping between cycles when asked to, or when the process that started this one has gone."""

import os
import signal
import threading
import time
from typing import Any

_SECONDS_TO_SAVE = 60


class StopRequest:
    """While entered, SIGINT and SIGTERM only set `signal`. After that, Ctrl-C stops at once."""

    def __init__(self) -> None:
        self.signal: signal.Signals | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "StopRequest":
        if threading.current_thread() is threading.main_thread():
            for kind in (signal.SIGINT, signal.SIGTERM):
                self._previous[kind] = signal.signal(kind, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self._previous:
            kind, handler = self._previous.popitem()
            signal.signal(kind, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _frame: object) -> None:
        self.signal = signal.Signals(number)
        # Not SIGTERM: a scheduler may send it to every process of a job, so it can come twice.
        signal.signal(signal.SIGINT, signal.default_int_handler)


def stop_with_parent() -> None:
    """For a process whose standard input is a pipe from its parent.

    A byte from the pipe acts as SIGTERM, on any system. So does the pipe's end, which comes however
    the parent dies; a process that has not stopped a minute after that is ended.
    """
    pipe = os.dup(0)
    with open(os.devnull, "rb") as nothing:  # noqa: PTH123
        os.dup2(nothing.fileno(), 0)

    def insist() -> None:
        while True:  # a run that has just ended passes over the signal, and evaluation follows
            signal.raise_signal(signal.SIGTERM)
            time.sleep(1)

    def watch() -> None:
        os.read(pipe, 1)
        threading.Thread(target=insist, daemon=True).start()
        os.read(pipe, 1)
        time.sleep(_SECONDS_TO_SAVE)
        os._exit(128 + signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
