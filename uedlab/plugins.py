"""What a plugin calls."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from uedlab.algos.registry import LearnerEntry, learners
from uedlab.arguments import LearnerSettings
from uedlab.envs.adapters.games import Game, checked_limit, manifest_of_functions
from uedlab.envs.adapters.gymnasium_ids.manifest import MANIFEST, manifest_of
from uedlab.envs.adapters.gymnasium_ids.registration import LevelFunctions
from uedlab.envs.adapters.jax_envs.settings import JaxSettings
from uedlab.envs.domain import Domain
from uedlab.envs.registry import register
from uedlab.models.registry import networks
from uedlab.samplers.scores import LevelScore, Score, scores
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.plugins import require_arguments
from uedlab.util.registry import load
from uedlab.util.sections import Settings


def register_env(
    env_id: str,
    make: Callable[..., Any],
    apply: Callable[..., None] | None = None,
    *,
    generate: Callable[..., Any] | None = None,
    mutate: Callable[..., Any] | None = None,
    draw: Callable[..., Any] | None = None,
    level_bytes: int | None = None,
) -> None:
    """Add `--env_name env_id` for the envs that `make()` gives.

    A level is a dict of values, from `generate` or else from `--level_ranges`, and a reset seed.

    Args:
        env_id: The new id.
        make: Gives an env in Gymnasium's API or old gym's. An env's class will do.
        apply: `apply(env, **level)` sets a level's values before each reset. Without it they go
            to `make`. A level that is not a dict is passed whole: `apply(env, level)`.
        generate: `generate(rng)` gives a level of numbers, text, lists, tuples or arrays, drawn
            from that NumPy generator alone.
        mutate: `mutate(level, rng)` gives the level after one edit. It may change its argument.
        draw: `draw(level)` gives a (height, width, 3) picture, in place of the env's own.
        level_bytes: The room for a level as JSON. By default, at least four times what the
            generator's first levels take.

    Examples:
        >>> import numpy as np, uedlab
        >>> from gymnasium.envs.classic_control import PendulumEnv
        >>> def generate(rng):
        ...     return {"g": rng.uniform(5, 15)}
        >>> uedlab.register_env("Planets-v0", PendulumEnv, generate=generate)
        >>> len(uedlab.make_domain("Planets-v0").generate(3, np.random.default_rng(0)))
        3
    """
    if not (isinstance(env_id, str) and callable(make)):
        raise UserError(
            f"`register_env` takes an id and then `make`, a function or class that gives a new "
            f"env, not {env_id!r:.60} and {make!r:.60}."
        )
    functions = LevelFunctions(apply, generate, mutate, draw, level_bytes)
    register(manifest_of(env_id, MANIFEST.domain, make, functions))


def register_vector_env(
    env_id: str, make: Callable[..., Any], apply: Callable[..., None] | None = None
) -> None:
    """Add `--env_name env_id` for a Gymnasium `VectorEnv`, in any autoreset mode.

    Levels can be replayed if its `reset` takes a list of seeds and a `reset_mask`, as Gymnasium's
    `SyncVectorEnv` does, or if they have `--level_ranges`. Otherwise only DR runs.

    Args:
        env_id: The new id.
        make: `make(num_envs)` gives the env. It also gets any `--env_kwargs`.
        apply: `apply(env, lanes, **values)` sets the `--level_ranges` of some lanes for their next
            episodes. `lanes` is (n,) indices, and each value is an (n,) array.

    Examples:
        >>> import gymnasium, uedlab
        >>> uedlab.register_vector_env("Carts-v0", lambda n: gymnasium.make_vec("CartPole-v1", n))
        >>> uedlab.make_domain("Carts-v0").suits_curricula
        False
    """
    require_arguments(make, "`make`", "num_envs")
    if apply is not None and not callable(apply):
        raise UserError(f"`apply` must be a function, not {apply!r:.80}.")
    kind = "uedlab.envs.adapters.gymnasium_ids.vectors:VectorDomain"
    register(manifest_of(env_id, kind, make, apply))


def register_jax_env(
    env_id: str,
    *,
    reset: Callable[..., Any],
    step: Callable[..., Any],
    action_space: spaces.Space,
    max_steps: int,
    generate: Callable[..., Any] | None = None,
    params: Any = None,
    mutate: Callable[..., Any] | None = None,
    draw: Callable[..., Any] | None = None,
) -> None:
    """Add `--env_name env_id` for JAX functions of one episode, which uedlab batches and compiles.

    Levels, states and observations may be any pytrees of arrays. A replayed level gets new keys.

    `--env_kwargs` sets any function's further parameters, or else the fields of `params`, and
    `--level_ranges` varies them. A level is then their values and a seed, which fixes all keys.
    Edits change the values, so `mutate` is not called.

    Args:
        env_id: The new id.
        reset: `reset(key, level)` gives `(observation, state)`. With neither `generate` nor
            `params` it is `reset(key)`.
        step: `step(key, state, action)` gives `(observation, state, reward, done, info)`, and does
            not reset by itself. `info` is a dict, whose `is_success` (or `success`) and
            `truncated` count if it has them. With no such verdict there is no solve rate.
        action_space: A Gymnasium Discrete, MultiDiscrete or Box.
        max_steps: The step at which an episode is truncated.
        generate: `generate(key)` gives a level.
        params: In its place, a dataclass, a named tuple or a dict, as in gymnax. It is the level
            that `reset` gets, and `step` is then `step(key, state, action, params)`.
        mutate: `mutate(key, level)` gives the level after one edit.
        draw: `draw(state)` gives a (height, width, 3) picture. It is not compiled.

    Examples:
        >>> import jax, uedlab
        >>> from gymnasium import spaces
        >>> def step(key, place, action):
        ...     place = place + 2 * action - 1
        ...     won = place == 0
        ...     return place / 10, place, 1.0 * won, won, {"is_success": won}
        >>> uedlab.register_jax_env(
        ...     "JaxHoming-v0",
        ...     generate=lambda key: jax.random.randint(key, (), 1, 9),
        ...     reset=lambda key, level: (level / 10, level),
        ...     step=step,
        ...     action_space=spaces.Discrete(2),
        ...     max_steps=20,
        ... )
        >>> uedlab.make_domain("JaxHoming-v0").has("solved")
        True
    """
    arguments: dict[str, tuple[str, ...]] = {
        "generate": ("key",),
        "mutate": ("key", "level"),
        "reset": ("key", "level") if generate else ("key",),
        "step": ("key", "state", "action"),
        "draw": ("state",),
    }
    if params is not None:
        arguments["reset"] = ("key", "params")
        arguments["step"] += ("params",)
    if generate and params is not None:
        raise UserError("give `register_jax_env` either `generate` or `params`, not both.")
    if mutate and not generate:
        raise UserError("`mutate` needs a `generate` function.")
    optional = {"generate": generate, "mutate": mutate, "draw": draw}
    functions = {"reset": reset, "step": step}
    functions |= {role: function for role, function in optional.items() if function is not None}
    for role, function in functions.items():
        require_arguments(function, f"`{role}`", *arguments[role])
    if not isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.Box):
        raise UserError(f"`action_space` must be Discrete, MultiDiscrete or a Box: {action_space}")
    game = Game(functions, arguments, action_space, None, checked_limit(max_steps), params)

    def domain(env_id: str, settings: Settings) -> Domain:
        with needs_extra(env_id, "jax"):
            kind = load("uedlab.envs.adapters.jax_envs.ranges:domain_for")
        return kind(env_id, settings, game)

    register(manifest_of_functions(env_id, domain, JaxSettings))


def register_score(name: str, score: Score | LevelScore) -> None:
    """Add `--level_replay_strategy name`.

    Args:
        name: The score's name.
        score: A function from `Evidence` to one number, to (T,) numbers whose mean counts, or to
            None for no score. A `LevelScore` sees all of a level's episodes at once.

    Examples:
        >>> import uedlab
        >>> uedlab.register_score("doubt", lambda seen: -seen.trace.values)
        >>> run = uedlab.train(method="online_plr", level_replay_strategy="doubt", dry_run=True)
        >>> run.settings["level_replay_strategy"]
        'doubt'
    """
    scores.register(name, score)


def register_network(name: str, network: Any) -> None:
    """Add `--network name`.

    Args:
        name: The network's name.
        network: A `Network` subclass, or "module:Class".
    """
    networks.register(name, network)


def register_learner(
    name: str, learner: Any, *, settings: type[LearnerSettings] = LearnerSettings
) -> None:
    """Add `--algo name`.

    Args:
        name: The learner's name.
        learner: A subclass of `Learner`, `PPO` or `A2C`, or "module:Class".
        settings: A subclass of `LearnerSettings`, whose further fields become flags. The learner
            has it as `self.settings`.
    """
    if not (isinstance(settings, type) and issubclass(settings, LearnerSettings)):
        raise UserError(
            f"a learner's settings are a subclass of LearnerSettings, not {settings!r}."
        )
    learners.register(name, LearnerEntry(learner, settings))
