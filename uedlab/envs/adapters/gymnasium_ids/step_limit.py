"""Where a user's episodes end. uedlab sets a limit only for an environment that has none."""

import dis
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import pairwise
from numbers import Real
from typing import Any

from uedlab.util.env_values import SAFETY_NET
from uedlab.util.errors import notice

# For an environment that shows no sign of a limit of its own.
USUAL_LIMIT = 1000
_NAMES = re.compile(
    r"horizon|time_?(limit|out)|(step|frame|turn|move)s?_(limit|budget)|episode_(len|steps)"
    r"|max_?\w*(step|frame|turn|move|len|time|iter|tick)|^_?(limit|t_?max|max_?t)$",
    re.IGNORECASE,
)


def layers_of(env: Any) -> Iterator[Any]:
    """Its wrappers from the outside in, and then the env itself."""
    yield env
    if getattr(env, "unwrapped", env) is not env and hasattr(env, "env"):
        yield from layers_of(env.env)


def lanes_of(vector_env: Any) -> list[Any]:
    """The single envs inside a vector env, if it has any in this process."""
    lanes = getattr(getattr(vector_env, "unwrapped", vector_env), "envs", None)
    return list(lanes) if isinstance(lanes, list | tuple) else []


def limit_to_apply(env: Any) -> int | None:
    """Its spec's, unless a wrapper sees to that. None if it declares no limit."""
    limits = [layer._max_episode_steps or 0 for layer in _time_limits(env)]
    if limits:
        return max(SAFETY_NET, *limits)
    return getattr(getattr(env, "spec", None), "max_episode_steps", None)


def likely_limit(env: Any) -> int:
    """The largest number that looks like a limit in an env's attributes, arguments or `step`."""
    found = []
    for layer in layers_of(env):
        named = {k: v for kind in type(layer).__mro__ for k, v in vars(kind).items()}
        named |= getattr(getattr(layer, "spec", None), "kwargs", None) or {}
        named |= getattr(layer, "__dict__", {})
        found += [value for name, value in named.items() if _NAMES.search(name)]
        found += _compared_in(type(layer).step)
    numbers = (float(value) for value in found if isinstance(value, Real))
    return int(max((number for number in numbers if 0 < number <= SAFETY_NET), default=0))


def extend_limit(env: Any, steps: int) -> list[Callable[[], None]]:
    """Keep its `TimeLimit` wrappers from ending an episode sooner. The results undo that."""
    undo: list[Callable[[], None]] = []
    for layer in _time_limits(env):
        undo.append(partial(setattr, layer, "_max_episode_steps", layer._max_episode_steps))
        layer._max_episode_steps = max(layer._max_episode_steps or 0, steps)
    return undo


@cache
def say_cut_short(name: str, steps: int) -> None:
    """Tell the user, once, that an env's episodes end at a limit of ours."""
    notice(
        f"{name} has no step limit that uedlab can find, so episodes end after {steps:,} steps. "
        "--max_episode_steps sets another."
    )


def _time_limits(env: Any) -> list[Any]:
    """By name, so that gym's count too."""
    kinds = ((layer, type(layer).__mro__) for layer in layers_of(env))
    return [layer for layer, own in kinds if any(kind.__name__ == "TimeLimit" for kind in own)]


def _compared_in(function: Any) -> list[int]:
    """The whole numbers that it compares something with, as in `self.t >= 2000`."""
    if not hasattr(function, "__code__"):
        return []
    values = [
        function.__globals__.get(load.argval) if load.opname == "LOAD_GLOBAL" else load.argval
        for load, following in pairwise(dis.get_instructions(function))
        if following.opname == "COMPARE_OP" and load.opname in ("LOAD_CONST", "LOAD_GLOBAL")
    ]
    return [value for value in values if type(value) is int]
