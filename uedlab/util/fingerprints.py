"""Digests of an env's attributes, so that two episodes can be compared part by part."""

import hashlib
from collections.abc import Hashable, Sequence
from types import FunctionType, ModuleType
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


def fingerprints(value: Any, path: tuple[Hashable, ...], links: Sequence[Any] = ()) -> Fingerprints:
    """A digest of each part of `value`, so that one noisy part does not hide the others.

    Args:
        value: Anything.
        path: What each part's path starts with.
        links: Objects to leave out, wherever `value` holds them. A part that points back at its
            env would otherwise seem to change with every attribute of that env.

    Returns:
        The digests.
    """
    if any(value is link for link in links):
        return {}
    is_whole = isinstance(value, type | ModuleType | FunctionType) or len(path) > _DEPTH + 1
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    if is_whole or not isinstance(parts, dict) or not 0 < len(parts) <= _MOST_PARTS:
        return {path: _digest(value, links)}
    found: Fingerprints = {}
    for name, part in list(parts.items()):
        found |= fingerprints(part, (*path, name), links)
    return found


def differences(
    first: Fingerprints, again: Fingerprints, other: Fingerprints
) -> list[tuple[Hashable, ...]]:
    """The parts that are the same in `first` and `again`, and otherwise in `other`."""
    return [path for path in first | other if first.get(path) == again.get(path) != other.get(path)]


def distinct(values: Sequence[Any]) -> list[Any]:
    """The values without their repeats. Those that cannot be read count as one."""
    return list({_digest(value): value for value in values}.values())


def attributes(env: gymnasium.Env, of_classes: bool = False) -> Fingerprints:
    """Those of the env and its wrappers. Each path starts with a layer's place and a name.

    Args:
        env: The env, with its wrappers.
        of_classes: Whether the values that their classes hold count too.

    Returns:
        The digests.
    """
    layers = layers_of(env)
    found: Fingerprints = {}
    for place, layer in enumerate(layers):
        values = _values_of_classes(layer) if of_classes else {}
        for name, value in (values | vars(layer)).items():
            if not name.startswith("_uedlab"):
                found |= fingerprints(value, (place, name), layers)
    return found


def varying_names(first: Fingerprints, *others: Fingerprints) -> set[Hashable]:
    """The names of the `attributes` that are not the same in all these."""
    return {
        path[1]
        for other in others
        for path in first | other
        if isinstance(path[0], int) and first.get(path) != other.get(path)
    }


def _values_of_classes(layer: gymnasium.Env) -> dict[str, Any]:
    values = {}
    for kind in reversed(type(layer).__mro__):
        for name, value in vars(kind).items():
            # Methods and properties have a `__get__`.
            if not (name.startswith("__") or hasattr(type(value), "__get__")):
                values[name] = value
    return values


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


class _PicklerWithoutLinks(cloudpickle.Pickler):
    links: Sequence[Any] = ()

    def reducer_override(self, value: Any) -> Any:
        if any(value is link for link in self.links):
            return tuple, ()
        return super().reducer_override(value)


def _digest(value: Any, links: Sequence[Any] = ()) -> bytes | None:
    if value is None or type(value) in (bool, int, float):
        return repr(value).encode()
    hasher = _Hasher()
    pickler = _PicklerWithoutLinks(hasher)
    pickler.links = links
    try:
        pickler.dump(value)
    except Exception:  # a simulator's handle, say, which may raise anything
        return None
    return hasher.hash.digest()
