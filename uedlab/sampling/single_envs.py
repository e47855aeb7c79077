"""Running our functions on the single envs inside a vector env, in whichever process they live.

Gymnasium and Stable-Baselines3 can only ask a worker to call a method that its env has. So
importing this module gives every `gymnasium.Env` one private method, which calls a function of ours
with the env. A worker imports the module as it unpickles the `_Tag` that it is sent.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector.utils import CloudpickleWrapper

from uedlab.util.causes import cause_of
from uedlab.util.errors import UserError

Apply = Callable[..., Any]
# Gets an env, the user's `apply` and any more arguments. Text that it returns says what is wrong.
Errand = Callable[..., Any]
# The names of our method, and of the attribute that holds an env's `_Tag`.
RUN = "_uedlab_run"
TAG = "_uedlab_tag"


class _Tag(NamedTuple):
    lane: int
    # The wrapper lets a lambda travel to a worker.
    apply: Any


def tags(count: int, apply: Apply | None) -> list[_Tag]:
    """What to set as each env's attribute `TAG`, before `RUN` is called."""
    parcel = CloudpickleWrapper(apply)  # type: ignore[arg-type]
    return [_Tag(lane, parcel) for lane in range(count)]


def _run(env: gymnasium.Env, errand: Errand, arguments: Mapping[int, Sequence[Any]]) -> Any:
    """Gymnasium calls every env, so those whose lane has no `arguments` do nothing."""
    tag = env.get_wrapper_attr(TAG)
    if tag.lane not in arguments:
        return None
    try:
        return errand(env, tag.apply.fn, *arguments[tag.lane])
    except UserError as error:  # raised, it would end the worker and lose its message
        return str(error)


setattr(gymnasium.Env, RUN, _run)


def set_level(env: gymnasium.Env, apply: Apply, level: Any) -> None:
    """Call `apply(env, **level)`, or `apply(env, level)` for a level that is no dict of names."""
    try:
        if isinstance(level, Mapping) and all(isinstance(name, str) for name in level):
            apply(env, **level)
        else:
            apply(env, level)
    except Exception as error:  # a user's code may raise anything
        raise UserError(f"`apply` failed for {level!r:.200}: {cause_of(error)}") from error


def reset_env(env: gymnasium.Env, seed: int, options: dict[str, Any]) -> tuple[Any, Any]:
    """Reset one env, and give it no `options` if there are none."""
    return env.reset(seed=seed, options=options) if options else env.reset(seed=seed)


@contextmanager
def generators_kept(env: gymnasium.Env) -> Iterator[None]:
    """Or else the trials' seeds would decide the episodes that follow, alike in every lane."""
    base = env.unwrapped
    generator = base._np_random
    seed = base._np_random_seed
    python_state = random.getstate()
    numpy_state = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        base._np_random = generator
        base._np_random_seed = seed
        random.setstate(python_state)
        np.random.set_state(numpy_state)
