"""Telling the pictures and records that a run wrote from the files that its user put beside them.

A hidden ledger has a line for each file written, with a digest of its content. A file that is not
listed, or has been edited since, is the user's. It keeps its name, and ours gets another.
"""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from uedlab.util.errors import warn
from uedlab.util.files import append, atomic_write, write_text

_LEDGER = ".written-v1"
_REDO = "_redo"
# A pattern for what a name gains before its suffix, if the user has taken the plain one.
ANY_REDO = f"(?:{_REDO})*"


def newest(path: Path) -> Path:
    """Where the run last wrote the file that belongs at `path`."""
    while os.path.lexists(_redone(path)):
        path = _redone(path)
    return path


def place_for(path: Path, is_ours: Callable[[Path], bool]) -> Path:
    """Find where a file can be written without loss.

    Args:
        path: Where it belongs.
        is_ours: Whether an existing file may be replaced.

    Returns:
        `path`, or a name beside it if the user has a file there.
    """
    path = newest(path)
    if not os.path.lexists(path) or is_ours(path):
        return path
    warn(f"{path} is not as the run wrote it, so it stays. The new one is {_redone(path).name}.")
    return _redone(path)


def write_in_run(run: Path, path: Path, content: bytes) -> None:
    """Write the file that belongs at `path`, somewhere in the folder `run`."""
    _start_ledger(run)
    path = place_for(path, partial(_is_ours, run))
    path.parent.mkdir(exist_ok=True)
    # The line goes first, so that a crash leaves no file of ours unlisted.
    append(run / _LEDGER, f"\n{_line(run, path, content)}".encode())
    with atomic_write(path) as file:
        file.write(content)


def remove_from_run(run: Path, path: Path) -> None:
    """Delete a file somewhere in the folder `run`, unless it is the user's."""
    _start_ledger(run)
    if _is_ours(run, path):
        path.unlink()


def _start_ledger(run: Path) -> None:
    """Before the first change, since a picture is known by the record that lies beside it."""
    if not (run / _LEDGER).exists():
        lines = [_line(run, path, path.read_bytes()) for path in _known_by_content(run)]
        write_text(run / _LEDGER, "\n".join(lines))


def _redone(path: Path) -> Path:
    return path.with_stem(path.stem + _REDO)


def _is_ours(run: Path, path: Path) -> bool:
    return path.is_file() and _line(run, path, path.read_bytes()) in _lines(run)


def _line(run: Path, path: Path, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:16]} {path.relative_to(run).as_posix()}"


def _lines(run: Path) -> list[str]:
    return (run / _LEDGER).read_text("utf-8", errors="replace").splitlines()


def _known_by_content(run: Path) -> list[Path]:
    """In a run that has no ledger: its records, and the pictures that belong to them."""
    records = [run / name for name in ("final_eval.json", "scout_path.json", "tuning.json")]
    records += sorted(run.glob("top_levels/*.json"))
    files = []
    for record in records:
        if record.is_file() and record.read_bytes().lstrip(b"{\r\n ").startswith(
            b'"format_version"'
        ):
            files += [record, *sorted(record.parent.glob(f"{record.stem}-[1-4].png"))]
    return files
