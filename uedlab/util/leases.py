"""A stand-in for file locks, which some cluster file systems lack."""

import errno
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from uedlab.util.errors import notice

# A holder rewrites its lease this often, and has lost it after this long.
_BEAT_SECONDS, _LEASE_SECONDS = 1.0, 15.0
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP


def has_locks(folder: Path) -> bool:
    """Without them, filelock falls back on a file that would outlast a killed process."""
    with suppress(ImportError), tempfile.TemporaryFile(dir=folder, prefix=".") as file:
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            return error.errno not in _NO_LOCKS
    return True


@contextmanager
def leased(path: Path, seconds: float) -> Iterator[None]:
    """A file that its holder keeps changing. One that stands still was left by a dead process.

    Nodes' clocks may differ, so it is watched, and its age is never read.
    """
    deadline, seen, since = time.monotonic() + seconds, None, time.monotonic()
    while not _created(path):
        if (now := _content(path)) != seen:
            if seen is not None and now is not None and time.monotonic() > deadline:
                raise Timeout(str(path))
            if seen is None:
                notice(f"Waiting to see whether another process is writing {path.parent}.")
            seen, since = now, time.monotonic()
        elif time.monotonic() - since > _LEASE_SECONDS:
            path.unlink(missing_ok=True)
            continue
        time.sleep(_BEAT_SECONDS / 4)
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_BEAT_SECONDS):
            with suppress(OSError):
                path.write_text(secrets.token_hex(8))

    (heart := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        path.unlink(missing_ok=True)


def _created(path: Path) -> bool:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _content(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
