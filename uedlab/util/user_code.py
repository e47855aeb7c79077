"""Telling a user's code from a library's, and looking into it."""

import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_NUMERICAL = ("numpy", "numba", "scipy")
_MOST_OBJECTS = 20_000
_MOST_ITEMS = 100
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


def uses_package(roots: Iterable[Any], packages: Collection[str]) -> bool:
    """Whether some objects hold anything from these packages, or have code that names them.

    Args:
        roots: Where the search starts. It follows attributes, methods and the globals they name.
        packages: Top-level names, such as `"jax"`.

    Returns:
        Whether it met one of them.
    """
    queue = list(roots)
    visited = set(map(id, queue))
    for thing in queue:  # the list grows
        if _module_of(thing).partition(".")[0] in packages:
            return True
        for part in _parts_of(thing) if len(queue) < _MOST_OBJECTS else ():
            if id(part) not in visited:
                visited.add(id(part))
                queue.append(part)
    return False


def _module_of(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__
    defined = thing if isinstance(thing, type | FunctionType) else type(thing)
    return str(getattr(defined, "__module__", ""))  # SWIG's types have none


def _parts_of(thing: Any) -> list[Any]:
    if isinstance(thing, dict):
        return [*thing.values()][:_MOST_ITEMS]
    if isinstance(thing, list | tuple):
        return [*thing[:_MOST_ITEMS]]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, MethodType | staticmethod | classmethod):
        return [thing.__func__]
    if isinstance(thing, ModuleType) or is_library(_module_of(thing)):
        return []
    if isinstance(thing, FunctionType):
        return _named_by(thing)
    kinds = thing.__bases__ if isinstance(thing, type) else [type(thing)]
    try:
        return [*kinds, *vars(thing).values()]
    except Exception:  # it has no attributes, or is a proxy, which may raise anything
        return [*kinds]


def _named_by(function: FunctionType) -> list[Any]:
    """The globals, enclosed values, imports and parts of modules that it names."""
    names = {name for code in nested_code(function.__code__) for name in code.co_names}
    found = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet bound
            found.append(cell.cell_contents)
    modules = [value for value in found if isinstance(value, ModuleType)]
    return found + [vars(module).get(name) for module in modules for name in names]
