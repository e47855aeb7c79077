"""A user's plain functions as checked machine code, and their failures in the user's own lines."""

import hashlib
import random
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher

from uedlab.util.errors import UserError

Function = Callable[..., Any]
# Numba has its own form of what these offer.
_LIBRARIES = {"numpy", "numba", "scipy", *sys.stdlib_module_names}
_PLACE = re.compile(r'File "([^"]+)", line (\d+)')
_CAUSE = re.compile(
    r"(?m)^\W*((?:Untyped|Unknown|No implementation|Invalid use|Cannot|Can't|Use of|Unsupported"
    r"|.* is not (?:supported|defined)).*(?:\s+>>> .*)?)"
)


class Copies:
    """Copies of functions and of all that they call, with the values that those read by then.

    Args:
        wrap: Applied to each copy, before its callers see it.

    Attributes:
        draws: Whether any of them uses a global random generator.
        files: Where they are written.
    """

    def __init__(self, wrap: Callable[[Any], Any] = lambda function: function) -> None:
        self._wrap, self._digest = wrap, hashlib.sha256()
        self._copies: dict[Function, Function] = {}
        self._callers: list[Function] = []
        self.draws = False
        self.files: set[str] = set()

    @property
    def fingerprint(self) -> str:
        """It changes with any of their code, or any value that they read."""
        return self._digest.hexdigest()[:16]

    def of(self, function: Function, keywords: Mapping[str, Any]) -> Function:
        """The copy, with `keywords` as its defaults."""
        if isinstance(function, partial) and not function.args:
            return self.of(function.func, function.keywords | dict(keywords))
        function = getattr(function, "py_func", function)
        if not isinstance(function, FunctionType):
            raise UserError(f"{function!r:.80} cannot be compiled: it is not a plain function.")
        code = function.__code__
        if function in self._callers:
            raise UserError(
                f"{place_of(function)}: `{function.__name__}` calls itself, which could overflow "
                "the stack of compiled code. Write it as a loop."
            )
        self._callers.append(function)
        names = sorted({name for one in _nested(code) for name in one.co_names})
        self.draws |= "random" in names
        self.files.add(code.co_filename)
        for one in _nested(code):
            constants = [c for c in one.co_consts if not isinstance(c, CodeType)]
            self._note(one.co_code, one.co_names, one.co_varnames, constants)
        scope = {"__name__": __name__} | self._read(function.__globals__, names)
        cells = [
            CellType(self._value(one.cell_contents, names)) for one in function.__closure__ or ()
        ]
        # Numba takes no defaults for keyword-only parameters.
        count = code.co_argcount + code.co_kwonlyargcount
        defaults = dict(
            zip(
                code.co_varnames[: code.co_argcount][::-1],
                (function.__defaults__ or ())[::-1],
                strict=False,
            )
        )
        defaults |= (function.__kwdefaults__ or {}) | dict(keywords)
        values = [self._value(defaults[n], []) for n in code.co_varnames[:count] if n in defaults]
        code = code.replace(co_argcount=count, co_kwonlyargcount=0)
        copy = FunctionType(code, scope, function.__name__, tuple(values), tuple(cells))
        # Numba links by name, and code from its cache must not meet another game's.
        copy.__qualname__ = f"{function.__name__.strip('<>')}_{self.fingerprint}"
        self._callers.pop()
        return self._wrap(copy)

    def _read(self, scope: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
        return {name: self._value(scope[name], names) for name in names if name in scope}

    def _value(self, value: Any, names: list[str]) -> Any:
        owner = getattr(value, "__self__", None)
        self.draws |= value is np.random or value is random
        self.draws |= isinstance(owner, np.random.RandomState | random.Random)
        if isinstance(value, FunctionType | Dispatcher) and not _is_library(value.__module__):
            if value not in self._copies:
                self._copies[value] = self.of(value, {})
            self._note(self._copies[value].__qualname__)
            return self._copies[value]
        if isinstance(value, ModuleType) and not _is_library(value.__name__):
            module = ModuleType(value.__name__)
            others = [name for name in names if name != value.__name__.rpartition(".")[2]]
            vars(module).update(self._read(vars(value), others))
            return module
        if type(value) in (list, tuple):  # numba reads a global tuple, but no list
            self._note(len(value))
            return tuple(self._value(one, names) for one in value)
        if isinstance(value, np.ndarray):
            self._note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
        elif isinstance(value, type | tuple):  # an enum, or a named tuple
            self._note(value, dict(getattr(value, "__members__", {})))
            self._value([*value] if isinstance(value, tuple) else None, names)
        else:
            self._note(re.sub(r" at 0x\w+", "", repr(value)))
        return value

    def _note(self, *values: Any) -> None:
        self._digest.update(repr(values).encode())


def checked(function: Function) -> Function:
    """Compiled on first use. An index out of bounds raises an error."""
    return numba.njit(function, boundscheck=True)


def compile_error(error: Exception, role: str, function: Function, files: set[str]) -> UserError:
    """Numba's long message as one line, with the deepest place that lies in the user's files."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    places = [
        f"{Path(file).name}, line {line}"
        for file, line in _PLACE.findall(text)
        if Path(file).name in {Path(one).name for one in files}
    ]
    found, text = _CAUSE.search(text), re.sub(r"Failed in \w+ mode pipeline.*", "", text)
    cause = " ".join((found[1] if found else text.strip().partition("\n")[0]).split())
    return UserError(
        f"{places[0] if places else place_of(function)}: numba cannot compile `{role}`: "
        f"{cause[:300]} Use numbers, tuples, NumPy arrays and loops."
    )


def explained(error: Exception, role: str) -> str:
    """An error from a user's function in plain Python, with the deepest line of the user's."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not _is_library(frame.f_globals.get("__name__")):
            place = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return f"{place}: `{role}` raised {type(error).__name__}: {error}"


def place_of(function: Any) -> str:
    """The file and line at which a function starts."""
    function = getattr(function, "func", function)
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    return f"{Path(code.co_filename).name}, line {code.co_firstlineno}" if code else repr(function)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES - {"__main__"}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
