"""Telling a user's code from a library's, and looking into it."""

import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType

_NUMERICAL = ("numpy", "numba", "scipy")
_STANDARD_FOLDERS = {Path(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib")}


def is_library(module: str | None) -> bool:
    """Whether the module of this name is part of Python, NumPy, SciPy or numba."""
    package = (module or "").partition(".")[0]
    if package in _NUMERICAL:
        return True
    if package not in sys.stdlib_module_names or package == "__main__":
        return False
    # A user's own `wave.py` or `turtle.py` hides Python's.
    file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
    return file.suffix != ".py" or not _STANDARD_FOLDERS.isdisjoint(file.parents)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)
