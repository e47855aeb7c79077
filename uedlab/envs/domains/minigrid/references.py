"""Looking into code without running it: whose it is, and what it refers to."""

import os
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import minigrid

_MINIGRID = f"{Path(minigrid.__file__).parent}{os.sep}"
_INSTALLED = Path(sysconfig.get_path("purelib"))
_LIBRARIES = {"minigrid", "gymnasium", "numpy", "uedlab", *sys.stdlib_module_names}
_MOST_REFERENCES = 20_000


def is_as_shipped(member: Any) -> bool:
    """Ask whether a member of one of MiniGrid's classes has been left unpatched.

    Args:
        member: A function, a method, a property or a plain value.

    Returns:
        False if it can be called and is written elsewhere. A patch may copy a name, but no file.
    """
    function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
    if isinstance(function, FunctionType):
        return function.__code__.co_filename.startswith(_MINIGRID)
    return not callable(function)


def references(env_class: type, roots: list[Any]) -> Iterator[Any]:
    """Follow names and attributes through a user's code and data, but not into libraries.

    Args:
        env_class: Where to start. Its packages count as the user's even if they are installed.
        roots: More values to start from.

    Yields:
        Each value that is reached, the nearest first. A function's code is one too.
    """
    packages = {_package_of(base.__module__) for base in env_class.__mro__} - _LIBRARIES
    queue = deque([env_class, *roots])
    # The values are kept, so that no id is used twice.
    visited: dict[int, Any] = {}
    while queue and len(visited) < _MOST_REFERENCES:
        value = queue.popleft()
        if id(value) in visited or isinstance(value, str | int | float):
            continue
        visited[id(value)] = value
        yield value
        queue.extend(_referred_to_by(value, packages))


def _referred_to_by(value: Any, packages: set[str]) -> list[Any]:
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod | MethodType):
        return [value.__func__]
    if isinstance(value, CodeType):
        return list(value.co_consts)
    if isinstance(value, type):
        is_users = _is_users(value.__module__, packages)
        return [*vars(value).values(), *value.__bases__] if is_users else []
    if isinstance(value, FunctionType) and _is_users(value.__globals__.get("__name__"), packages):
        return _named_in(value, packages)
    attributes = getattr(value, "__dict__", {})
    if _is_users(type(value).__module__, packages):
        return [type(value), attributes]
    return [attributes.get("__wrapped__")]  # as under `functools.cache`


def _named_in(function: FunctionType, packages: set[str]) -> list[Any]:
    """Its code and defaults, and the values of the names in it, also as attributes of modules."""
    codes = [function.__code__]
    for code in codes:  # the list grows
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    names = sorted({name for code in codes for name in code.co_names})
    values = [function.__globals__.get(name) for name in names]
    values += [sys.modules.get(name) for name in names]  # which it may import itself
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is still empty
            values.append(cell.cell_contents)
    modules: list[ModuleType] = []
    for value in values:  # the list grows
        if isinstance(value, ModuleType) and value not in modules:
            modules.append(value)
            if _is_users(value.__name__, packages):
                values += [vars(value).get(name) for name in names]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *values]


def _is_users(module: str | None, packages: set[str]) -> bool:
    package = _package_of(module)
    if package in packages or package in _LIBRARIES:
        return package in packages
    file = getattr(sys.modules.get(package), "__file__", None)
    return not (file and Path(file).is_relative_to(_INSTALLED))


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]
