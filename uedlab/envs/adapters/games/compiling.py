"""A user's plain functions as checked machine code, and their failures in the user's own lines."""

import hashlib
import inspect
import random
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from enum import Enum, EnumType
from functools import partial
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numba
import numpy as np
from numba.core.dispatcher import Dispatcher

from uedlab.util.errors import UserError
from uedlab.util.user_code import is_library, nested_code

Function = Callable[..., Any]
# Values whose `repr` says all that there is to them.
_PLAIN_VALUES = (
    *(NoneType, int, float, complex, str, bytes, slice, range),
    *(np.generic, np.dtype, numba.types.Type),
)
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
        names: The global names and the attributes that they use.
        files: Where they are written.
        is_known: Whether the fingerprint covers all that they read. If not, it holds only within
            this process.
    """

    def __init__(self, wrap: Callable[[Any], Any] = lambda function: function) -> None:
        self._wrap = wrap
        self._digest = hashlib.sha256()
        self._copies: dict[Function, Function] = {}
        self._callers: list[Function] = []
        self.draws = False
        self.names: set[str] = set()
        self.files: set[str] = set()
        self.is_known = True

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
        if function in self._callers:
            raise UserError(
                f"{place_of(function)}: `{function.__name__}` calls itself, which could overflow "
                "the stack of compiled code. Write it as a loop."
            )
        self._callers.append(function)
        code = function.__code__
        names = self._note_code(code)
        scope = {"__name__": __name__} | self._read(function.__globals__, names)
        enclosed = [self._value(cell.cell_contents, names) for cell in function.__closure__ or ()]
        defaults = [self._value(value, names) for value in _defaults(function, keywords)]
        # Numba takes no defaults for keyword-only parameters.
        count = code.co_argcount + code.co_kwonlyargcount
        code = code.replace(co_argcount=count, co_kwonlyargcount=0)
        cells = tuple(map(CellType, enclosed))
        copy = FunctionType(code, scope, function.__name__, tuple(defaults), cells)
        # Numba links by name, and code from its cache must not meet another game's.
        copy.__qualname__ = f"{function.__name__.strip('<>')}_{self.fingerprint}"
        self._callers.pop()
        return self._wrap(copy)

    def _note_code(self, code: CodeType) -> list[str]:
        """Gives the global names and the attributes that it uses."""
        names: set[str] = set()
        for part in nested_code(code):
            constants = [value for value in part.co_consts if not isinstance(value, CodeType)]
            self.note(part.co_code, part.co_names, part.co_varnames, constants)
            names.update(part.co_names)
        self.draws |= "random" in names
        self.names |= names
        self.files.add(code.co_filename)
        return sorted(names)

    def _read(self, scope: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
        return {name: self._value(scope[name], names) for name in names if name in scope}

    def _value(self, value: Any, names: list[str]) -> Any:
        """What a copy reads in place of `value`. Later changes to `value` do not reach it."""
        if isinstance(value, FunctionType | Dispatcher) and not is_library(value.__module__):
            if value not in self._copies:
                self._copies[value] = self.of(value, {})
            self.note(self._copies[value].__qualname__)
            return self._copies[value]
        if isinstance(value, ModuleType) and not is_library(value.__name__):
            module = ModuleType(value.__name__)
            others = [name for name in names if name != value.__name__.rpartition(".")[2]]
            vars(module).update(self._read(vars(value), others))
            return module
        if isinstance(value, list | tuple):  # numba reads a global tuple, but no list
            self.note(len(value))
            parts = [self._value(part, names) for part in value]
            is_named = hasattr(value, "_fields")
            return self._value(type(value), names)(*parts) if is_named else tuple(parts)
        if isinstance(value, np.ndarray | np.void):
            self.note(value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest())
            return value.copy(order="K")
        self._note_constant(value, names)
        return value

    def _note_constant(self, value: Any, names: list[str]) -> None:
        owner = getattr(value, "__self__", None)
        if isinstance(value, Enum):
            self.note(value.name)
            self._note_constant(type(value), names)
        elif isinstance(value, EnumType):
            members: Any = value.__members__
            self.note(value.__name__, [*members])
            self._value([member.value for member in members.values()], names)
        elif isinstance(value, type) and hasattr(value, "_fields"):  # a named tuple's class
            self.note(value.__name__, value._fields)
            self._value([*getattr(value, "_field_defaults", {}).values()], names)
        elif isinstance(owner, np.random.RandomState | random.Random):
            self.draws = True
            self.names.add(value.__name__)
            self.note(type(owner), value.__name__)
        elif isinstance(value, _PLAIN_VALUES) or _is_from_library(value):
            self.draws |= value is np.random or value is random
            self.note(re.sub(r" at 0x\w+", "", repr(value)))
        else:
            # Such as a function under `numba.vectorize`, which holds machine code of its own.
            self.is_known = False
            self.note(id(value))
            if isinstance(getattr(value, "__wrapped__", None), FunctionType):
                self._value(value.__wrapped__, names)  # for whether it draws

    def note(self, *values: Any) -> None:
        """Make these values a part of the fingerprint."""
        self._digest.update(repr(values).encode())


def _defaults(function: FunctionType, keywords: Mapping[str, Any]) -> list[Any]:
    """The values of those parameters that have one, in order."""
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    values = [keywords.get(name, parameter.default) for name, parameter in parameters.items()]
    return [value for value in values if value is not inspect.Parameter.empty]


def _is_from_library(value: Any) -> bool:
    """Whether it is a library's module, or something that such a module offers by name."""
    if isinstance(value, ModuleType):
        return is_library(value.__name__)
    module = getattr(value, "__module__", "numpy")  # older ufuncs name none
    name = getattr(value, "__name__", "")
    return is_library(module) and getattr(sys.modules.get(module), name, None) is value


def checked(function: Function) -> Function:
    """Compiled on first use. An index out of bounds raises an error."""
    return numba.njit(function, boundscheck=True)


def compile_error(error: Exception, role: str, function: Function, files: set[str]) -> UserError:
    """Numba's long message as one line, with the deepest place that lies in the user's files."""
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error))
    places = [
        f"{Path(file).name}, line {line}"
        for file, line in _PLACE.findall(text)
        if Path(file).name in {Path(path).name for path in files}
    ]
    found = _CAUSE.search(text)
    text = re.sub(r"Failed in \w+ mode pipeline.*", "", text)
    cause = " ".join((found[1] if found else text.strip().partition("\n")[0]).split())
    return UserError(
        f"{places[0] if places else place_of(function)}: numba cannot compile `{role}`: "
        f"{cause[:300]} Use numbers, tuples, NumPy arrays and loops."
    )


def explained(error: Exception, role: str) -> str:
    """An error from a user's function in plain Python, with the deepest line of the user's."""
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_library(frame.f_globals.get("__name__")):
            place = f"{Path(frame.f_code.co_filename).name}, line {line}"
    return f"{place}: `{role}` raised {type(error).__name__}: {error}"


def place_of(function: Any) -> str:
    """The file and line at which a function starts."""
    function = getattr(function, "func", function)
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    return f"{Path(code.co_filename).name}, line {code.co_firstlineno}" if code else repr(function)
