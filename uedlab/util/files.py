"""Writing files so that a crash leaves the old content or the new, never a part."""

import errno
import hashlib
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from uedlab.util.errors import UserError, concealed, notice

# A holder rewrites its lease this often, and has lost it after this long.
_BEAT_SECONDS = 1.0
_LEASE_SECONDS = 15.0
_NO_LOCKS = errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP
MAX_NAME_BYTES = 255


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
    deadline = time.monotonic() + seconds
    seen = None
    since = time.monotonic()
    while not _created(path):
        now = _content(path)
        if now != seen:
            if seen is not None and now is not None and time.monotonic() > deadline:
                raise Timeout(str(path))
            if seen is None:
                notice(f"Waiting to see whether another process is writing {path.parent}.")
            seen = now
            since = time.monotonic()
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


def fitted(name: str, max_bytes: int) -> str:
    """`name`, or if it is too long, its start and a hash of the whole."""
    data = os.fsencode(name)
    if len(data) <= max_bytes:
        return name
    return f"{data[: max_bytes - 9].decode(errors='ignore')}-{hashlib.sha256(data).hexdigest()[:8]}"


def expand(path: str | Path) -> Path:
    """An absolute path with `~` and `$VAR` expanded."""
    return Path(os.path.expandvars(path)).expanduser().absolute()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, fsync, then rename over it."""
    partial = path.with_name(f".{fitted(path.name, MAX_NAME_BYTES - len('..partial'))}.partial")
    try:
        with _blamed(path, partial):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()
    _sync_folder(path.parent)


def append(path: Path, data: bytes) -> None:
    """Add to the end of a file. No buffer is left that could fail later."""
    with _blamed(path), path.open("ab") as file:
        file.write(data)


@contextmanager
def _blamed(path: Path, stand_in: Path | None = None) -> Iterator[None]:
    """A failed write names no file by itself."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, str(stand_in)):
            error.filename = str(path)
        raise


def require_new(path: Path, flag: str = "--out") -> None:
    """Raise `UserError` if anything but an empty folder is at `path`, even a broken link."""
    is_empty_folder = path.is_dir() and not path.is_symlink() and not any(path.iterdir())
    if os.path.lexists(path) and not is_empty_folder:
        raise UserError(f"{path} already exists; give another {flag}.")


@contextmanager
def staged(path: Path, flag: str = "--out") -> Iterator[Path]:
    """A place to build a new file or folder, which moves to `path` once it is whole."""
    require_new(path, flag)
    beside = make_folder(path.parent, flag)
    with tempfile.TemporaryDirectory(".partial", ".", beside) as folder:
        draft = Path(folder) / path.name
        yield draft
        require_new(path, flag)  # the work may have taken long
        if path.is_dir():
            path.rmdir()
        draft.replace(path)
    _sync_folder(beside)


@contextmanager
def claimed(folder: Path, seconds: float = 0) -> Iterator[None]:
    """Create the folder and be its only writer. The claim ends with the process.

    Args:
        folder: The folder.
        seconds: How long to wait for another writer to finish.
    """
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if has_locks(folder):
                held.enter_context(FileLock(folder / ".lock").acquire(timeout=seconds))
            else:
                held.enter_context(leased(folder / ".lease", seconds))
        except Timeout:
            raise UserError(f"another process is writing {folder}.") from None
        except OSError as error:
            raise UserError(f"cannot write to {folder}: {error.strerror}.") from None
        yield


def is_used(folder: Path) -> bool:
    """Hidden files, such as the lock and half-written ones, do not count."""
    if not folder.is_dir():
        return os.path.lexists(folder)
    return any(not entry.name.startswith(".") for entry in folder.iterdir())


def make_folder(path: Path, flag: str) -> Path:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make {flag} {path}: {error.strerror}.") from None
    return path


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def log_message(folder: Path, text: str, show: bool = True) -> None:
    line = f"{datetime.now():%Y-%m-%d %H:%M:%S} {concealed(text)}\n"
    append(folder / "out.log", line.encode(errors="backslashreplace"))
    if show:
        notice(text)


def _sync_folder(folder: Path) -> None:
    """A rename survives a power cut only once its folder is on disk too. Windows, and some
    network and FUSE file systems, refuse to sync a folder."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in (errno.EIO, errno.ENOSPC):  # a failure, not a refusal
            raise
