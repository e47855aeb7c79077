"""Somewhere for numba's cache, which otherwise raises where no folder is writable."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path


def _can_create(path: Path) -> bool:
    return os.access(next(one for one in (path, *path.parents) if os.path.exists(one)), os.W_OK)  # noqa: PTH110


def provide_jit_cache() -> None:
    """Numba tries the package's folder, then the user's cache. Failing both, kernels go to a
    private folder for this process: one that others could write to could hold any code."""
    if "NUMBA_CACHE_DIR" in os.environ or _can_create(Path(__file__).with_name("__pycache__")):
        return
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if _can_create(Path(users, "numba").absolute()):
        return
    os.environ["NUMBA_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="uedlab-numba-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if numba := sys.modules.get("numba"):
        numba.config.CACHE_DIR = folder
