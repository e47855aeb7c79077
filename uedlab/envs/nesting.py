"""Nested observations and spaces as flat dicts, keyed by path, and back."""

from collections.abc import Iterator, Mapping
from typing import Any

from gymnasium import spaces

from uedlab.util.errors import UserError

# The key of an observation that is neither a dict nor a tuple.
BARE = "observation"


def _leaves(tree: Any, like: Any, path: str) -> Iterator[tuple[str, Any]]:
    parts: Any = like.spaces if isinstance(like, spaces.Dict | spaces.Tuple) else like
    if not isinstance(parts, Mapping | tuple):
        yield path[1:] or BARE, tree
        return
    for key in parts if isinstance(parts, Mapping) else range(len(parts)):
        try:
            branch = tree[key]
        except (LookupError, TypeError):
            name = f"{path}/{key}"[1:]
            raise UserError(f"the observation lacks {name!r}: got {tree!r:.80}.") from None
        yield from _leaves(branch, parts[key], f"{path}/{key}")


def flattened(tree: Any, like: Any = None) -> dict[str, Any]:
    """The leaves of a space or a value. `like` is the space that says where they are."""
    return dict(_leaves(tree, tree if like is None else like, ""))


def nested(flat: Mapping[str, Any], of_spaces: bool = False) -> Any:
    """Keys 0, 1, ... become a tuple."""
    return flat[BARE] if list(flat) == [BARE] else _branch(flat, of_spaces)


def _branch(flat: Mapping[str, Any], of_spaces: bool) -> Any:
    groups: dict[str, dict[str, Any]] = {}
    for path, leaf in flat.items():
        head, _, rest = path.partition("/")
        groups.setdefault(head, {})[rest] = leaf
    parts = {key: own[""] if "" in own else _branch(own, of_spaces) for key, own in groups.items()}
    if parts.keys() == set(places := [str(index) for index in range(len(parts))]):
        return (spaces.Tuple if of_spaces else tuple)(parts[place] for place in places)
    return spaces.Dict(parts) if of_spaces else parts
