"""Digests of an env's attributes, so that two episodes can be compared part by part."""

import dis
import hashlib
import inspect
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import gymnasium

# By the path of names that leads to each part, its digest. None is for a part that cannot be read.
Fingerprints = dict[tuple[Hashable, ...], bytes | None]
# Objects and dicts are taken apart down to this depth, unless they have too many parts.
_DEPTH = 3
_MOST_PARTS = 200
# A larger part, such as a data set, is left unread.
_MOST_BYTES = 2**22


def layers_of(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The outermost wrapper first, and the env itself last."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    return layers


def fingerprints(value: Any, path: tuple[Hashable, ...]) -> Fingerprints:
    """A digest of each part of `value`, so that one noisy part does not hide the others."""
    is_whole = isinstance(value, type | ModuleType | FunctionType) or len(path) > _DEPTH + 1
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if is_whole or not isinstance(parts, dict) or not 0 < len(parts) <= _MOST_PARTS:
        return {path: _digest(value)}
    found: Fingerprints = {}
    for name, part in list(parts.items()):
        found |= fingerprints(part, (*path, name))
    return found


def differences(
    first: Fingerprints, again: Fingerprints, other: Fingerprints
) -> list[tuple[Hashable, ...]]:
    """The parts that are the same in `first` and `again`, and otherwise in `other`."""
    return [path for path in first | other if first.get(path) == again.get(path) != other.get(path)]


def distinct(values: Sequence[Any]) -> list[Any]:
    """The values without their repeats. Those that cannot be read count as one."""
    return list({_digest(value): value for value in values}.values())


def attributes(env: gymnasium.Env) -> Fingerprints:
    """Those of the env and its wrappers. Each path starts with a layer's place and a name."""
    layers = layers_of(env)
    found: Fingerprints = {}
    for place, layer in enumerate(layers):
        for name, value in list(vars(layer).items()):
            is_link = any(value is other for other in layers)
            if not (is_link or name.startswith("_uedlab")):
                found |= fingerprints(value, (place, name))
    return found


def names_read(env: gymnasium.Env) -> list[set[str]]:
    """For each layer, the attributes that its code or a wrapper around it reads once it is made."""
    by_layer: list[set[str]] = []
    names: set[str] = set()
    for layer in layers_of(env):
        # Gymnasium's base classes only pass attributes on.
        classes = [kind for kind in type(layer).__mro__ if kind.__module__ != "gymnasium.core"]
        for owner in (layer, *classes):
            for code in _code_in(owner):
                names = names | _loaded_by(code)
        by_layer.append(names)
    return by_layer


def _code_in(owner: Any) -> Iterator[CodeType]:
    for name, member in vars(owner).items():
        function = member.fget if isinstance(member, property) else member
        if name != "__init__" and isinstance(function, FunctionType):
            code = getattr(inspect.unwrap(function), "__code__", function.__code__)
            # A method may hand the env to a function beside its class.
            helpers = map(function.__globals__.get, code.co_names)
            yield code
            yield from (helper.__code__ for helper in helpers if isinstance(helper, FunctionType))


@cache
def _loaded_by(code: CodeType) -> frozenset[str]:
    loads = ("LOAD_ATTR", "LOAD_METHOD")
    names = {step.argval for step in dis.get_instructions(code) if step.opname in loads}
    reads_by_name = not {"getattr", "get_wrapper_attr", "vars", "__dict__"}.isdisjoint(
        code.co_names
    )
    for constant in code.co_consts:
        if isinstance(constant, str) and reads_by_name:
            names.add(constant)
        elif isinstance(constant, CodeType):
            names |= _loaded_by(constant)
    return frozenset(names)


class _Hasher:
    """A file that only hashes what is written to it."""

    def __init__(self) -> None:
        self.hash = hashlib.blake2b(digest_size=16)
        self._size = 0

    def write(self, data: Any) -> None:
        self._size += memoryview(data).nbytes
        if self._size > _MOST_BYTES:
            raise OverflowError
        self.hash.update(bytes(data))


def _digest(value: Any) -> bytes | None:
    if value is None or type(value) in (bool, int, float):
        return repr(value).encode()
    hasher = _Hasher()
    try:
        cloudpickle.dump(value, hasher)
    except Exception:  # a simulator's handle, say, which may raise anything
        return None
    return hasher.hash.digest()
