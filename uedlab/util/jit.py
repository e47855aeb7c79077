"""Numba's `njit`, with a cache that never serves code from other sources or another CPU."""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from uedlab\.([\w.]+) import (\([^)]*|[\w, ]*)", re.MULTILINE)


def jit(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function of this package, and keep the result on disk. A decorator.

    Numba notices changes to the function's own file alone, though constants and callees from other
    files are compiled in. So the cache's files are named after all of those, and after the CPU.

    Args:
        function: What to compile.
        **options: Numba's.
    """
    if function is None:
        return partial(jit, **options)
    _provide_cache_folder()
    name = function.__qualname__
    function.__qualname__ = f"{name}_{_fingerprint(function.__module__)}"
    try:
        return numba.njit(function, cache=True, **options)
    finally:
        function.__qualname__ = name


@cache
def _fingerprint(module: str) -> str:
    digest = hashlib.sha256(binding.get_host_cpu_features().flatten().encode())
    modules = [module.removeprefix("uedlab.")]
    for name in modules:  # the list grows
        source, imported = _read(name)
        digest.update(source)
        modules += [dependency for dependency in imported if dependency not in modules]
    return digest.hexdigest()[:12]


@cache
def _read(module: str) -> tuple[bytes, list[str]]:
    """A module's source, and what it imports from this package. Empty if it is no module."""
    path = _PACKAGE.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_bytes() if path.is_file() else b""
    imported = []
    for parent, names in _IMPORT.findall(source.decode()):
        imported += [parent, *(f"{parent}.{name}" for name in re.findall(r"\w+", names))]
    return source, imported


@cache
def _provide_cache_folder() -> None:
    """Numba tries the package's folder, then the user's cache, and then raises an error. Kernels
    go to a private folder instead: one that others could write to could hold any code."""
    if "NUMBA_CACHE_DIR" in os.environ or _can_create(Path(__file__).with_name("__pycache__")):
        return
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    if _can_create(Path(users, "numba").absolute()):
        return
    folder = tempfile.mkdtemp(prefix="uedlab-numba-")
    os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = folder
    atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _can_create(path: Path) -> bool:
    # Unlike `Path.exists`, this raises no error inside a folder that may not be read.
    nearest = next(filter(os.path.exists, (path, *path.parents)))
    return os.access(nearest, os.W_OK)
