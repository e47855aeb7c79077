"""What a plugin calls."""

from collections.abc import Callable
from typing import Any

from uedlab.algos.registry import LearnerEntry, learners
from uedlab.arguments import LearnerSettings
from uedlab.envs.gymnasium_ids.manifest import manifest_of_env
from uedlab.envs.gymnasium_ids.registration import LevelFunctions
from uedlab.envs.registry import register
from uedlab.models.registry import networks
from uedlab.sampling.scores import LevelScore, Score, scores
from uedlab.util.errors import UserError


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
    register(manifest_of_env(env_id, make, functions))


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
