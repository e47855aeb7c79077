"""A user's code: importing the plugins that are named, and checking a function before its use."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from uedlab.util.errors import UserError
from uedlab.util.files import expand
from uedlab.util.registry import coming_from


def load_plugins(names: Iterable[str]) -> list[ModuleType]:
    """Each is a `.py` file or a module's name. It registers what it offers as it is imported."""
    modules = []
    for name in names:
        try:
            with coming_from(f"--plugin {name}"):
                if name.endswith(".py"):
                    modules.append(_import_file(expand(name).resolve()))
                else:
                    modules.append(_import_module(name))
        except Exception as error:
            cause = error if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
            raise UserError(f"--plugin {name}: {cause}{_where(error, name)}") from error
    return modules


def import_path(target: Any) -> Any:
    """What `module:name` or `file.py:name` names. Anything but text comes back as it is."""
    if not isinstance(target, str):
        return target
    source, colon, name = target.rpartition(":")
    if not colon:
        source, _, name = target.rpartition(".")
    if not source:
        raise UserError(f"{target!r} should look like module:name or file.py:name.")
    module = load_plugins([source])[0]
    if not hasattr(module, name):
        raise UserError(f"{source} has no {name!r}.")
    return getattr(module, name)


def _where(error: BaseException, name: str) -> str:
    line = ""
    frame = error.__traceback__
    while frame:
        if Path(frame.tb_frame.f_code.co_filename).name == Path(name).name:
            line = f" (line {frame.tb_lineno})"
        frame = frame.tb_next
    return line


def _import_module(name: str) -> ModuleType:
    """The working folder is searched last, so that `uedlab` finds what `python -m` would."""
    here = str(Path.cwd())
    added = here not in sys.path
    if added:
        sys.path.append(here)
    try:
        return importlib.import_module(name)
    finally:
        if added:
            sys.path.remove(here)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError(f"there is no file {path}.")
    # For its siblings. Last, so that no file there hides an installed package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = path.stem
    # Its own name if that is free, so that "module:Class" strings in it resolve.
    while name in sys.modules or _names_another_module(name, path):
        if getattr(sys.modules.get(name), "__file__", None) == str(path):
            return sys.modules[name]
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    cloudpickle.register_pickle_by_value(module)  # a spawned worker may not find it by name
    return module


def _names_another_module(name: str, path: Path) -> bool:
    found = importlib.util.find_spec(name) if name.isidentifier() else None
    return bool(found and found.origin and Path(found.origin).resolve() != path)


def require_arguments(function: Callable[..., Any], role: str, *names: str) -> None:
    """Raise `UserError`, naming its `role`, unless `function` can take these arguments in order."""
    if not callable(function):
        raise UserError(f"{role} must be a function, not {function!r:.80}.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind(*names)
    except TypeError:
        own = f"{getattr(function, '__name__', 'the function')}{signature}"
        raise UserError(f"{role}: {own} must take ({', '.join(names)}).") from None
