"""Before the first episode: is each lane's level its own, whatever was played before or beside it?

An `apply` such as `env.mass *= scale` builds on the last level. One that writes to a class, a
module or a dict that the envs have in common sets every lane of its process.
"""

import copy
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np

from uedlab.sampling.single_envs import Apply, generators_kept, reset_env, set_level
from uedlab.util.attribute_reads import AttributeReads
from uedlab.util.fingerprints import Fingerprints, attributes, fingerprints, layers_of

# By a layer's place and the names that lead to it, each number or array of numbers.
Numbers = dict[tuple[Hashable, ...], np.ndarray]
# Numbers that an `apply` draws at random move one way this often once in two million trials.
_REPEATS = 10
_DEPTH = 3
_MOST_PARTS = 1000
_MOST_NUMBERS = 2**16
_STEPS = 10


def compounding_problem(
    env: gymnasium.Env, apply: Apply, levels: Sequence[Any], options: Mapping[str, Any]
) -> str | None:
    """Why `apply` cannot be used, if an attribute drifts as one level is set again and again.

    Args:
        env: One env, with its wrappers.
        apply: The user's function that sets a level.
        levels: Two different levels.
        options: The user's own options for `reset`.

    Returns:
        A message, or None.
    """
    # If the real levels fail too, they will say why.
    with generators_kept(env), suppress(Exception):
        first, second = [_drifts(env, apply, level, options) for level in levels]
        for path in first | second:
            # A count of episodes drifts too, but by the same amount on every level.
            if path in first and path in second and np.allclose(first[path], second[path]):
                continue
            place: Any = path[0]
            if AttributeReads(env, {path[1]}).is_read(place, path[1]):
                name = ".".join(map(str, path[1:]))
                return (
                    f"`apply` builds on the last episode's level: {name!r} kept moving when one "
                    "level was set again and again. Start from fixed values: write "
                    "`mass = 2.0 * scale`, not `mass *= scale`."
                )
    return None


def _drifts(env: gymnasium.Env, apply: Apply, level: Any, options: Mapping[str, Any]) -> Numbers:
    """The latest move of each part that every call of `apply` takes further the same way."""
    moves: Numbers = {}
    previous: Numbers = {}
    for repeat in range(_REPEATS):
        before = _numbers_of(env)
        set_level(env, apply, copy.deepcopy(level))
        after = _numbers_of(env)
        reset_env(env, 0, dict(options))
        if repeat:
            # What `reset` changes by itself is none of `apply`'s doing.
            by_apply = _moves(before, after)
            moves = {
                path: move
                for path, move in _moves(previous, after).items()
                if path in by_apply and (repeat == 1 or _is_same_way(move, moves.get(path)))
            }
            if not moves:
                break
        previous = after
    return moves


def _moves(before: Numbers, after: Numbers) -> Numbers:
    moves = {}
    for path, numbers in after.items():
        if path in before and before[path].shape == numbers.shape:
            with np.errstate(invalid="ignore"):  # an infinite bound stays where it is
                move = np.nan_to_num(numbers - before[path])
            if move.any():
                moves[path] = move
    return moves


def _is_same_way(move: np.ndarray, earlier: np.ndarray | None) -> bool:
    return earlier is not None and np.array_equal(np.sign(move), np.sign(earlier))


def _numbers_of(env: gymnasium.Env) -> Numbers:
    layers = layers_of(env)
    found: Numbers = {}
    for place, layer in enumerate(layers):
        for name, value in list(vars(layer).items()):
            if not name.startswith("_uedlab"):
                found.update(_numbers_in(value, (place, name), layers))
    return found


def _numbers_in(
    value: Any, path: tuple[Hashable, ...], layers: list[gymnasium.Env]
) -> Iterator[tuple[tuple[Hashable, ...], np.ndarray]]:
    if isinstance(value, int | float | np.number | np.ndarray):
        array = np.asarray(value)
        if array.dtype.kind in "iuf" and array.size <= _MOST_NUMBERS:
            yield path, array.astype(float)
    elif len(path) <= _DEPTH and not any(value is layer for layer in layers):
        parts = _parts_of(value)
        if len(parts) <= _MOST_PARTS:
            for name, part in parts.items():
                yield from _numbers_in(part, (*path, name), layers)


def _parts_of(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if callable(value):
        return {}
    # MuJoCo's model keeps its masses and the like outside Python, and has no `__dict__`.
    if type(value).__name__ in ("MjModel", "MjOption"):
        return {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return dict(getattr(value, "__dict__", {}))


def hand_over(
    env: gymnasium.Env,
    apply: Apply | None,
    option: str | None,
    level: Any,
    options: Mapping[str, Any],
) -> None:
    """Give one env a level, as the wrappers do: by `apply`, or else in a reset's option."""
    # If the real levels fail too, they will say why.
    with generators_kept(env), suppress(Exception):
        _seed(env)
        if apply:
            set_level(env, apply, copy.deepcopy(level))
        else:
            reset_env(env, 0, {**options, str(option): copy.deepcopy(level)})


def opening(
    env: gymnasium.Env, apply: Apply | None, options: Mapping[str, Any]
) -> dict[str, bytes | None]:
    """Digests, by part, of the first steps on the level that `hand_over` gave this env."""
    found: Fingerprints = {}
    with generators_kept(env), suppress(Exception):  # a random action may be illegal
        _seed(env)
        if apply:
            found |= fingerprints(reset_env(env, 0, dict(options))[0], ("step", 0))
            # These show a shared value whose effect comes too late for a few random steps.
            state: dict[Any, bytes | None] = attributes(env, of_classes=True)
            reads = AttributeReads(env, varying=[path[1] for path in state])
            found |= {path: state[path] for path in state if reads.is_read(*path[:2])}
        actions = copy.deepcopy(env.action_space)
        actions.seed(0)
        for step in range(1, _STEPS + 1):
            observation, reward, terminated, truncated, _ = env.step(actions.sample())
            found |= fingerprints((observation, reward, terminated, truncated), ("step", step))
            if terminated or truncated:
                break
    # As text, a path can travel from a worker whatever its keys are.
    return {repr(path): digest for path, digest in found.items()}


def _seed(env: gymnasium.Env) -> None:
    random.seed(0)
    np.random.seed(0)
    env.unwrapped.np_random = np.random.default_rng(0)
