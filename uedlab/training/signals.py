"""Stopping between cycles when asked to."""

import signal
import threading
from typing import Any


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
