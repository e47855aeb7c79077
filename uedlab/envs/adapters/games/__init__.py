"""`register_game`: plain functions for one episode, as a batched and compiled domain."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.adapters.gymnasium_ids.manifest import KeywordSettings
from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.envs.registry import register
from uedlab.util.errors import UserError
from uedlab.util.plugins import require_arguments
from uedlab.util.registry import load
from uedlab.util.sections import Settings

Function = Callable[..., Any]
# What each function is called with. Any further parameter is a keyword for `--env_kwargs`.
ARGUMENTS = {
    "generate": ("rng",),
    "mutate": ("level", "rng"),
    "reset": ("level",),
    "step": ("state", "action"),
    "observe": ("state",),
    "draw": ("state",),
    "to_text": ("level",),
    "from_text": ("text",),
    "metrics": ("level",),
}


@dataclass(frozen=True, eq=False)
class Game:
    """The arguments of `register_game` or `register_jax_env`, with the functions by role."""

    functions: Mapping[str, Function]
    action_space: spaces.Space
    observation_space: spaces.Space | None
    max_steps: int

    def keywords_of(self, role: str) -> list[str]:
        """The further parameters of one function."""
        parameters = inspect.signature(self.functions[role]).parameters
        return [*parameters][len(ARGUMENTS[role]) :]


def register_game(
    env_id: str,
    *,
    generate: Function,
    reset: Function,
    step: Function,
    observe: Function,
    action_space: spaces.Space,
    max_steps: int,
    mutate: Function | None = None,
    observation_space: spaces.Space | None = None,
    draw: Function | None = None,
    to_text: Function | None = None,
    from_text: Function | None = None,
    metrics: Function | None = None,
    keys: str | None = None,
) -> None:
    """Add `--env_name env_id` for a game that is written for one episode.

    `reset`, `step`, `observe` and the functions that they call are compiled with numba. They read
    global values once, as a run starts, and may draw from `np.random`. The other functions stay
    plain Python. `--env_kwargs` sets any function's further parameters, and `max_steps`.

    Args:
        env_id: The new id.
        generate: `generate(rng)` gives a level: a numeric array, always of one shape and type,
            drawn from that NumPy generator alone.
        reset: `reset(level)` gives the first state, a numeric array.
        step: `step(state, action)` changes the state in place and gives `(reward, ended, won)`.
            `won` is None in a game with no success test.
        observe: `observe(state)` gives a numeric array.
        action_space: A Gymnasium space. `step` gets a number for a Discrete one, a record with a
            field for each part of a Dict or a Tuple, and otherwise an array.
        max_steps: The step at which an episode is truncated.
        mutate: `mutate(level, rng)` gives the level after one edit. It may change its argument.
        observation_space: A Box or a MultiDiscrete. By default it is a Box without bounds, whose
            floats are float32 unless the first observation has float64s beyond 8,192.
        draw: `draw(state)` gives a (height, width, 3) picture, for reports and videos.
        to_text: `to_text(level)` gives a level file's text. By default that is a JSON array.
        from_text: `from_text(text)` gives the level, or a list of levels of one shape.
        metrics: `metrics(level)` gives numbers by name, for the logs and for `uedlab probe`.
        keys: The controls for `uedlab play`, such as `"left=0,right=1"`.

    Raises:
        UserError: The id is taken, or an argument is not what it should be.

    Examples:
        >>> import numpy as np, uedlab
        >>> from gymnasium import spaces
        >>> def step(state, action):
        ...     state[0] += 2 * action - 1
        ...     return float(state[0] == 0), state[0] == 0, state[0] == 0
        >>> uedlab.register_game(
        ...     "Homing-v0",
        ...     generate=lambda rng: rng.integers(1, 9, size=1),
        ...     reset=lambda level: level.copy(),
        ...     step=step,
        ...     observe=lambda state: state / 10,
        ...     action_space=spaces.Discrete(2),
        ...     max_steps=20,
        ... )
        >>> uedlab.make_domain("Homing-v0").generate(3, np.random.default_rng(0)).shape
        (3, 1)
    """
    needed = {"generate": generate, "reset": reset, "step": step, "observe": observe}
    optional = {"mutate": mutate, "draw": draw, "metrics": metrics}
    optional |= {"to_text": to_text, "from_text": from_text}
    functions = needed | {role: one for role, one in optional.items() if one is not None}
    for role, function in functions.items():
        require_arguments(function, f"`{role}`", *ARGUMENTS[role])
    if not isinstance(env_id, str):
        raise UserError(f"`register_game` takes an id first, not {env_id!r:.60}.")
    if to_text and not from_text:
        raise UserError("`to_text` needs `from_text`, or its level files could not be read.")
    if not isinstance(action_space, spaces.Space):
        raise UserError(f"`action_space` must be a Gymnasium space, not {action_space!r:.60}.")
    if not isinstance(observation_space, spaces.Box | spaces.MultiDiscrete | None):
        raise UserError(f"`observation_space` must be a Box or MultiDiscrete: {observation_space}")
    game = Game(functions, action_space, observation_space, checked_limit(max_steps))

    def domain(env_id: str, settings: Settings) -> Domain:
        return load("uedlab.envs.adapters.games.domain:GameDomain")(env_id, settings, game)

    register(Manifest(env_id, (env_id,), domain, KeywordSettings, keys=keys, tests_on_own_id=True))


def checked_limit(max_steps: Any) -> int:
    """`max_steps`, if it is a positive whole number."""
    if not hasattr(max_steps, "__index__") or max_steps < 1:
        raise UserError(f"`max_steps` must be a positive whole number, not {max_steps!r:.60}.")
    return int(max_steps)


def box_like(seen: Any) -> spaces.Box:
    """The space of all arrays of this one's shape and kind."""
    if seen.dtype == bool:
        return spaces.Box(0, 1, seen.shape, np.uint8)
    if seen.dtype.kind == "f":
        kind = np.float64 if seen.dtype == np.float64 else np.float32
        return spaces.Box(-np.inf, np.inf, seen.shape, kind)
    limits = np.iinfo(seen.dtype)
    return spaces.Box(limits.min, limits.max, seen.shape, seen.dtype.type)
