"""Copies of what a Gymnasium env and its wrappers hold of an episode.

Attributes are copied into an env that exists already. That is far quicker than `copy.deepcopy`,
and passes by `EzPickle`, which would build a new env and lose the episode. The bytes stay in
memory: no file ever holds them.
"""

import io
import pickle
import random
from collections import deque
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

# No step changes these.
_FIXED_KINDS = (spaces.Space, EnvSpec, ModuleType)
_FIXED_NAMES = {"metadata", "_metadata", "_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs"}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def copy_of(layers: Sequence[Any], player: Any, more: Any) -> bytes:
    """Copy an episode.

    Args:
        layers: The wrappers and the env.
        player: What plays them. An attribute may point to it, but it is no part of the episode.
        more: Anything else to keep with them.

    Returns:
        What `put_back` takes.
    """
    file = io.BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    # An object that points to its env must point to the env that it is put back into.
    places = {id(layer): place for place, layer in enumerate([*layers, player])}
    generators: dict[int, Any] = {}

    def place_of(value: Any) -> int | None:
        if type(value) in _GENERATORS:
            generators[id(value)] = value
        return places.get(id(value))

    pickler.persistent_id = place_of  # type: ignore[method-assign]
    pickler.dump(([*map(_changing_attributes, layers)], more))
    # These become references to those above, however deep they lie.
    pickler.dump([*generators.values()])
    return file.getvalue()


def put_back(copy: bytes, layers: Sequence[Any], player: Any, seed: int | None) -> Any:
    """Undo `copy_of`.

    Args:
        copy: What it gave.
        layers: The wrappers and the env, built as those that were copied.
        player: What plays them.
        seed: If it is given, it seeds their generators anew.

    Returns:
        Whatever else was kept.
    """
    unpickler = pickle.Unpickler(io.BytesIO(copy))
    unpickler.persistent_load = [*layers, player].__getitem__  # type: ignore[method-assign]
    copied_layers, more = unpickler.load()
    for layer, attributes in zip(layers, copied_layers, strict=True):
        for name in _changing_attributes(layer).keys() - attributes.keys():
            del vars(layer)[name]
        vars(layer).update(attributes)
    if seed is not None:
        for index, generator in enumerate(unpickler.load()):
            _reseed(generator, [seed, index])
    return more


def share_a_container(layers: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether two envs hold the same list, dict or set, from which a copy would cut them off.

    Args:
        layers: One env and its wrappers.
        others: Those of another.
    """

    def containers(env: Sequence[Any]) -> set[int]:
        values = (value for layer in env for value in _changing_attributes(layer).values())
        return {id(value) for value in values if isinstance(value, list | dict | set | deque)}

    return not containers(layers).isdisjoint(containers(others))


def _reseed(value: Any, seed: list[int]) -> None:
    """Seed a random generator of any kind anew, in place."""
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        bits.state = type(bits)(seed).state
    elif isinstance(value, np.random.RandomState):
        value.seed(seed)
    else:
        value.seed(str(seed))


def _changing_attributes(layer: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(layer).items()
        if not (
            name in _FIXED_NAMES or isinstance(value, _FIXED_KINDS) or _is_local_function(value)
        )
    }


def _is_local_function(value: Any) -> bool:
    """Those cannot be copied. Others can, and a state machine may keep its phase in one."""
    return isinstance(value, FunctionType) and "<" in value.__qualname__
