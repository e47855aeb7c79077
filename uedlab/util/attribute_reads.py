"""Which of an env's attributes can matter to an episode, judged from the env's code.

Random play cannot tell a value that is switched off from one that only skill reaches, since it
reads neither. The code can: the first lies behind a condition that never changes, or in `render`.
Whatever is in doubt counts as read.
"""

import ast
import dis
import inspect
import operator
import textwrap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from uedlab.util.fingerprints import layers_of

# By name, the attributes that keep one plain value in every episode of every level.
Switches = Mapping[str, Any]

_PLAYING = {"reset", "step"}
# These are no part of an episode, unless the env calls them itself.
_APART = {"__init__", "render", "close", "__repr__", "__str__", "__getstate__", "__setstate__"}
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_STORES = ("STORE_ATTR", "DELETE_ATTR")
# Code that mentions one of these may reach an attribute by its name as text.
_READS_BY_NAME = {"getattr", "get_wrapper_attr", "vars", "__dict__"}
_WRITES_BY_NAME = {"setattr", "set_wrapper_attr", "vars", "__dict__"}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


class AttributeReads:
    """What the code of an env and its wrappers may read while episodes play.

    Args:
        env: The env, with its wrappers.
        varying: The attributes that have been seen to differ between levels or episodes.
    """

    def __init__(self, env: Any, varying: Collection[Any]) -> None:
        layers = layers_of(env)
        self._methods = [_methods_of(layer) for layer in layers]
        parts = [code for layer in layers for code in _code_of_parts(layer, layers)]
        # An object that the env holds, such as its task, may be handed the env.
        self._read_by_parts = {name for code in parts for name in _names(code, _LOADS, False)}
        changing = {*varying, *self._names_written()}
        changing |= {name for code in parts for name in _names(code, _STORES, False)}
        self._switches = [_switches_of(layer, changing) for layer in layers]
        self._read = self._names_read(self._switches)

    def is_read(self, place: int, name: Any) -> bool:
        """Whether this attribute of the layer at this place, from the outside in, may be read."""
        # A level may even change the number of wrappers.
        return place >= len(self._read) or name in self._read[place]

    def why_unread(self, place: int, name: Any) -> str:
        """A sentence on an attribute that a level sets, but that is not read."""
        for switch, value in self._switches[place].items():
            without = [
                {key: kept for key, kept in switches.items() if key != switch}
                for switches in self._switches
            ]
            if name in self._names_read(without)[place]:
                return (
                    f"It sets the attribute {name!r}, which no step or reset reads while "
                    f"{switch!r} is {value!r}."
                )
        return f"It sets the attribute {name!r} where no step or reset reads it."

    def _names_written(self) -> set[str]:
        written: set[str] = set()
        for methods in self._methods:
            later = [code for name in methods.keys() - {"__init__"} for code in methods[name]]
            if any("__init__" in code.co_names for code in later):  # a reset may build it anew
                later += methods.get("__init__", [])
            for code in later:
                written |= _names(code, _STORES)
        return written

    def _names_read(self, switches: Sequence[Switches]) -> list[set[str]]:
        """For each layer, what its own code or a wrapper around it reads."""
        by_layer = []
        names = set(self._read_by_parts) - _APART
        for methods, constants in zip(self._methods, switches, strict=True):
            names = names | _reached(methods, constants, names)
            by_layer.append(names)
        return by_layer


def _methods_of(layer: Any) -> dict[str, list[CodeType]]:
    """By name, the code of each method, of those that it overrides and of functions it calls."""
    # Gymnasium's base classes only pass attributes on.
    classes = [kind for kind in type(layer).__mro__ if kind.__module__ != "gymnasium.core"]
    methods: dict[str, list[CodeType]] = {}
    for owner in (layer, *classes):
        for name, member in vars(owner).items():
            for code in _code_of(member):
                methods.setdefault(name, []).append(code)
    return methods


def _code_of(member: Any) -> Iterator[CodeType]:
    if isinstance(member, property):
        yield from _code_of(member.fget)
        yield from _code_of(member.fset)
    elif isinstance(member, staticmethod | classmethod):
        yield from _code_of(member.__func__)
    elif isinstance(member, FunctionType):
        code = getattr(inspect.unwrap(member), "__code__", member.__code__)
        yield code
        # A method may hand the env to a function beside its class.
        for helper in map(member.__globals__.get, code.co_names):
            if isinstance(helper, FunctionType):
                yield helper.__code__


def _code_of_parts(layer: Any, layers: list[Any]) -> Iterator[CodeType]:
    """The methods of the objects that a layer holds."""
    for part in list(vars(layer).values()):
        if isinstance(part, type | ModuleType) or any(part is other for other in layers):
            continue
        for kind in type(part).__mro__:
            if not kind.__module__.startswith(("gymnasium.spaces", "gymnasium.core", "numpy")):
                for name, member in vars(kind).items():
                    if name not in _APART:
                        yield from _code_of(member)


def _switches_of(layer: Any, changing: set[Any]) -> Switches:
    values: dict[str, Any] = {}
    for owner in (*reversed(type(layer).__mro__), layer):
        values.update(vars(owner))
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, bool | int | float | str | None)
        and name not in changing
        and not name.startswith("__")
    }


def _reached(methods: dict[str, list[CodeType]], switches: Switches, outer: set[str]) -> set[str]:
    """The names that are read by `reset`, by `step` and by all that they may call."""
    mentioned = {
        name
        for caller, codes in methods.items()
        for code in (codes if caller != "__init__" else ())
        for name in _names(code, _LOADS) - {caller}
    }
    # A method that no other calls may be called from outside, as a callback is.
    uncalled = methods.keys() - mentioned - _APART
    waiting = (uncalled | _PLAYING | outer) & methods.keys()
    visited: set[str] = set()
    names: set[str] = set()
    while waiting:
        method = waiting.pop()
        visited.add(method)
        for code in methods[method]:
            names |= _names(code, _LOADS) - _switched_off(code, switches)
        waiting |= (names & methods.keys()) - visited
    return names


@cache
def _names(code: CodeType, operations: tuple[str, ...], of_self: bool = True) -> frozenset[str]:
    """The attributes that code loads, or stores. Those of `self` count only with `of_self`."""
    names = set()
    receiver = None
    for instruction in dis.get_instructions(code):
        if instruction.opname in operations and (of_self or receiver != "self"):
            names.add(instruction.argval)
        receiver = instruction.argval
    by_name = _READS_BY_NAME if operations == _LOADS else _WRITES_BY_NAME
    for constant in code.co_consts:
        if isinstance(constant, str) and not by_name.isdisjoint(code.co_names):
            names.add(constant)
        elif isinstance(constant, CodeType):
            names |= _names(constant, operations, of_self)
    return frozenset(names)


def _switched_off(code: CodeType, switches: Switches) -> set[str]:
    """The attributes that a method reads only in branches that the switches rule out."""
    is_method = code.co_varnames[:1] == ("self",)
    if not is_method or switches.keys().isdisjoint(code.co_names):
        return set()
    tree = _tree_of(code)
    if tree is None:
        return set()
    return _loaded_in(ast.walk(tree)) - _loaded_in(_live_nodes(tree, switches))


@cache
def _tree_of(code: CodeType) -> ast.AST | None:
    with suppress(OSError, SyntaxError):  # code that was typed at a prompt has no source
        return ast.parse(textwrap.dedent(inspect.getsource(code)))
    return None


def _loaded_in(nodes: Iterator[ast.AST]) -> set[str]:
    names = set()
    for node in nodes:
        if isinstance(node, ast.Attribute):
            names.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)  # it may go to `getattr`
    return names


def _live_nodes(node: ast.AST, switches: Switches) -> Iterator[ast.AST]:
    """As `ast.walk`, but without the code that the switches rule out."""
    yield node
    children: list[Any] = [value for _, value in ast.iter_fields(node)]
    if isinstance(node, ast.If | ast.IfExp):
        truth = _truth_of(node.test, switches)
        if truth is not None:
            children = [node.test, node.body if truth else node.orelse]
    elif isinstance(node, ast.BoolOp):
        children = []
        for operand in node.values:
            children.append(operand)
            if _truth_of(operand, switches) is isinstance(node.op, ast.Or):
                break  # as Python does

    for child in children:
        for part in child if isinstance(child, list) else [child]:
            if isinstance(part, ast.AST):
                yield from _live_nodes(part, switches)
                if _always_returns(part, switches):
                    break


def _always_returns(node: ast.AST, switches: Switches) -> bool:
    """As `if not self.has_wind: return` does where there is no wind."""
    if not isinstance(node, ast.If):
        return isinstance(node, ast.Return)
    truth = _truth_of(node.test, switches)
    if truth is None:
        return False
    return any(_always_returns(line, switches) for line in (node.body if truth else node.orelse))


def _truth_of(test: ast.AST, switches: Switches) -> bool | None:
    """What a condition always comes to, or None if the switches do not decide it."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        truth = _truth_of(test.operand, switches)
        return None if truth is None else not truth
    if isinstance(test, ast.BoolOp):
        truths = [_truth_of(operand, switches) for operand in test.values]
        deciding = isinstance(test.op, ast.Or)
        if deciding in truths:
            return deciding
        return None if None in truths else not deciding
    with suppress(KeyError, ValueError, TypeError):  # it depends on more than the switches
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            compare = _COMPARISONS[type(test.ops[0])]
            left = _value_of(test.left, switches)
            return bool(compare(left, _value_of(test.comparators[0], switches)))
        return bool(_value_of(test, switches))
    return None


def _value_of(node: Any, switches: Switches) -> Any:
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self":
        return switches[node.attr]
    return ast.literal_eval(node)
