"""Dotted names, such as `config.density`, which stand for places inside nested mappings."""

import copy
from collections.abc import Collection, Mapping
from typing import Any


def head_of(name: str) -> str:
    """The part before the first dot."""
    return name.partition(".")[0]


def is_inside(name: str, other: str) -> bool:
    """Whether `name` is a place inside `other`, as `a.b` is inside `a`."""
    return name.startswith(f"{other}.")


def spread(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """The same values, with dotted names in place of each mapping that one of `names` is inside."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        is_named = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
        if is_named and any(is_inside(other, name) for other in names):
            flat |= spread({f"{name}.{key}": part for key, part in value.items()}, names)
        else:
            flat[name] = value
    return flat


def nested(values: Mapping[str, Any], heads: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """Gather dotted names into dicts.

    Args:
        values: By name. A name whose head is not among `heads` stays as it is.
        heads: For each dict that is wanted, the entries that it starts from.

    Returns:
        The values by name. Those dicts are new, so that whoever gets them may change them.
    """
    gathered = {name: value for name, value in values.items() if head_of(name) not in heads}
    for head, entries in heads.items():
        gathered[head] = merged(entries, values.get(head) or {})
    for name, value in values.items():
        *path, key = name.split(".")
        if path and path[0] in heads:
            inner = gathered
            for step in path:
                if not isinstance(inner.get(step), dict):
                    inner[step] = {}
                inner = inner[step]
            inner[key] = copy.deepcopy(value)
    return gathered


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of both mappings, however deep. Where they differ, `over` holds."""
    both = {**under, **over}
    for key, value in both.items():
        if isinstance(value, Mapping):
            lower = under.get(key)
            both[key] = merged(lower if isinstance(lower, Mapping) else {}, value)
        elif isinstance(value, list):
            both[key] = copy.deepcopy(value)
    return both
