"""How a dotted name, such as `config.density`, reaches the inside of a dict argument."""

import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any

from gymnasium.envs.registration import EnvSpec, load_env_creator

from uedlab.util.dotted import head_of, merged, nested
from uedlab.util.errors import unknown

Heads = Mapping[str, Mapping[str, Any]]


class DictArguments:
    """The dict arguments that dotted names lead into, each with the env's defaults for the rest.

    A function that takes dotted names as they are, through `**keywords`, goes on getting them so.

    Args:
        make: Gives an env from keywords.
        values: A usual value for each keyword that it will get.
        dotted: The dotted names among them that come from the flags.
        spec: Gymnasium's record of the env, if `make` goes by that.

    Attributes:
        heads: By argument, the entries that it gets beside those that the flags name.
    """

    def __init__(
        self,
        make: Callable[..., Any],
        values: Mapping[str, Any],
        dotted: Collection[str],
        spec: EnvSpec | None = None,
    ) -> None:
        self.heads: dict[str, dict[str, Any]] = {}
        self._known: dict[str, dict[str, Any]] = {}
        if not dotted:
            return
        declared = _defaults_of(make) if spec is None else _defaults_in(spec)
        heads = {head_of(name) for name in dotted}
        named = heads & {*declared, *values}
        if named != heads and _refuses(make, nested(values, {head: {} for head in named})):
            named = heads
        others = {name: value for name, value in values.items() if head_of(name) not in named}
        own = _dicts_held(make, others, named)

        for head in sorted(named):
            default = declared.get(head)
            entries = dict(default) if isinstance(default, Mapping) else {}
            self._known[head] = merged(entries, own.get(head, {}))
            # An env that fills in its defaults seldom does so in a dict within the dict.
            for name in dotted:
                key = name.split(".")[1]
                if head_of(name) == head and name.count(".") > 1 and key in self._known[head]:
                    entries[key] = self._known[head][key]
            self.heads[head] = entries

        # The rest is given only where it would be lost, since some of it may have been derived.
        if own:
            kept = _dicts_held(make, nested(values, self.heads), own)
            for head, defaults in own.items():
                if not defaults.keys() <= kept.get(head, {}).keys():
                    self.heads[head] = self._known[head]

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function`, but taking the dotted names."""
        return _nesting(function, self.heads)

    def misspelling(self, name: str) -> str | None:
        """A sentence that says so, if a dotted name is none of the keys that the env has."""
        head, *path = name.split(".")
        known: Any = self._known.get(head)
        for key in path:
            if not (isinstance(known, Mapping) and known):
                return None
            if key not in known:
                error = unknown("key", key, map(str, known))
                return f"To the environment's own `{head}` it is an {error}"
            known = known[key]
        return None


def with_dicts(apply: Callable[..., Any], names: Collection[str]) -> Callable[..., Any]:
    """`apply`, which gets `a.b` inside a dict if it has a parameter `a`, and otherwise as it is."""
    heads = {head_of(name) for name in names if "." in name}
    return _nesting(apply, {head: {} for head in heads & _defaults_of(apply).keys()})


def _nesting(function: Callable[..., Any], heads: Heads) -> Callable[..., Any]:
    return partial(_call_nested, function, heads) if heads else function


def _call_nested(function: Callable[..., Any], heads: Heads, /, *first: Any, **values: Any) -> Any:
    return function(*first, **nested(values, heads))


def _defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """Each named parameter's default."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return {}
    gathering = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {given.name: given.default for given in parameters if given.kind not in gathering}


def _defaults_in(spec: EnvSpec) -> dict[str, Any]:
    creator: Any = spec.entry_point
    if isinstance(creator, str):
        creator = load_env_creator(creator)
    return _defaults_of(creator) | spec.kwargs


def _refuses(make: Callable[..., Any], keywords: Mapping[str, Any]) -> bool:
    """Whether `make` passes its keywords on to something that takes no dotted names."""
    try:
        make(**keywords).close()
    except Exception as error:  # any other fault is reported when the env is made for play
        return "unexpected keyword argument" in str(error)
    return False


def _dicts_held(
    make: Callable[..., Any], keywords: Mapping[str, Any], names: Collection[str]
) -> dict[str, dict[str, Any]]:
    """The attributes of these names that are mappings, in a new env, if one can be made."""
    if not names:
        return {}
    with suppress(Exception), closing(make(**keywords)) as env:  # an argument may be required
        inner = getattr(env, "unwrapped", env)
        held = {name: getattr(inner, name, None) for name in names}
        return {name: dict(value) for name, value in held.items() if isinstance(value, Mapping)}
    return {}
