"""`register_game`: plain functions for one episode, as a batched and compiled domain."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.registry import register
from uedlab.util.errors import UserError
from uedlab.util.plugins import require_arguments
from uedlab.util.registry import load
from uedlab.util.sections import Settings

Function = Callable[..., Any]
# What each function is called with. Any further parameter is named by the flags.
ARGUMENTS: dict[str, tuple[str, ...]] = {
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
_NEED_LEVELS = ("mutate", "to_text", "from_text", "metrics")


@dataclass(frozen=True, eq=False)
class Game:
    """The arguments of `register_game` or `register_jax_env`.

    Attributes:
        functions: The user's functions, by role.
        arguments: By role, what we call each with, in order.
    """

    functions: Mapping[str, Function]
    arguments: Mapping[str, tuple[str, ...]]
    action_space: spaces.Space
    observation_space: spaces.Space | None
    max_steps: int
    params: Any = None

    def keywords_of(self, role: str) -> list[str]:
        """The further parameters of one function."""
        try:
            parameters = inspect.signature(self.functions[role]).parameters
        except ValueError:  # some built-in functions have no signature
            return []
        further = [*parameters.values()][len(self.arguments[role]) :]
        named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return [parameter.name for parameter in further if parameter.kind in named]

    @property
    def keywords(self) -> set[str]:
        """The further parameters of all its functions."""
        return {name for role in self.functions for name in self.keywords_of(role)}

    def keywords_for(self, role: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Those of these values that one function takes."""
        return {name: values[name] for name in self.keywords_of(role) if name in values}


def register_game(
    env_id: str,
    *,
    reset: Function,
    step: Function,
    observe: Function,
    action_space: spaces.Space,
    max_steps: int,
    generate: Function | None = None,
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

    `--level_ranges` varies those parameters instead. A level is then their values and a seed, which
    fixes what `generate` gives. Edits change the values, so `mutate` is not called.

    Args:
        env_id: The new id.
        reset: `reset(level)` gives the first state, a numeric array. Without `generate` it is
            `reset()`.
        step: `step(state, action)` changes the state in place and gives `(reward, ended, won)`.
            `won` is None in a game with no success test.
        observe: `observe(state)` gives a numeric array.
        action_space: A Gymnasium space. `step` gets a number for a Discrete one, a record with a
            field for each part of a Dict or a Tuple, and otherwise an array.
        max_steps: The step at which an episode is truncated.
        generate: `generate(rng)` gives a level: a numeric array, always of one shape and type,
            drawn from that NumPy generator alone.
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
    needed = {"reset": reset, "step": step, "observe": observe}
    optional = {"generate": generate, "mutate": mutate, "draw": draw, "metrics": metrics}
    optional |= {"to_text": to_text, "from_text": from_text}
    functions = needed | {
        role: function for role, function in optional.items() if function is not None
    }
    arguments = ARGUMENTS if generate else ARGUMENTS | {"reset": ()}
    for role, function in functions.items():
        require_arguments(function, f"`{role}`", *arguments[role])
        if generate is None and role in _NEED_LEVELS:
            raise UserError(f"`{role}` needs a `generate` function.")
    if not isinstance(env_id, str):
        raise UserError(f"`register_game` takes an id first, not {env_id!r:.60}.")
    if to_text and not from_text:
        raise UserError("`to_text` needs `from_text`, or its level files could not be read.")
    if not isinstance(action_space, spaces.Space):
        raise UserError(f"`action_space` must be a Gymnasium space, not {action_space!r:.60}.")
    if not isinstance(observation_space, spaces.Box | spaces.MultiDiscrete | None):
        raise UserError(f"`observation_space` must be a Box or MultiDiscrete: {observation_space}")
    game = Game(functions, arguments, action_space, observation_space, checked_limit(max_steps))

    def domain(env_id: str, settings: Settings) -> Domain:
        return load("uedlab.envs.adapters.games.ranges:domain_for")(env_id, settings, game)

    register(replace(manifest_of_functions(env_id, domain, RangeSettings), keys=keys))


def manifest_of_functions(
    env_id: str, domain: Callable[[str, Settings], Domain], section: type[RangeSettings]
) -> Manifest:
    """That of a game or a JAX env. A teacher can design its levels if they are ranges."""
    teachers = {"towers": "uedlab.models.towers:Towers"}
    return Manifest(
        env_id, (env_id,), domain, section, teacher_networks=teachers, tests_on_own_id=True
    )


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
