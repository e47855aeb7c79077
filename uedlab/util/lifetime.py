"""Ending a child process when its parent has ended, whatever the child is doing."""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time

_GRACE_SECONDS = 1.0
_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def end_with_parent() -> None:
    """Have this child of `multiprocessing` exit soon after its parent, even if it hangs.

    A thread watches, so native code that hangs with Python's lock held also needs
    `kill_with_parent`.
    """
    parent, first_parent_id = multiprocessing.parent_process(), os.getppid()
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
