"""What a plugin calls."""

from collections.abc import Callable
from typing import Any

from uedlab.algos.registry import LearnerEntry, learners
from uedlab.arguments import LearnerSettings
from uedlab.envs.gymnasium_ids.manifest import manifest_of_env
from uedlab.envs.registry import register
from uedlab.models.registry import networks
from uedlab.sampling.level_scores import LevelScore
from uedlab.sampling.scores import Score, scores
from uedlab.util.errors import UserError


def register_env(
    env_id: str, make: Callable[..., Any], apply: Callable[..., None] | None = None
) -> None:
    """Add `--env_name env_id` for the envs that `make()` gives.

    Args:
        env_id: The new id.
        make: Gives an env in Gymnasium's API or old gym's.
        apply: `apply(env, **values)` sets a level's `--level_ranges` values. Without it they go
            to `make`.
    """
    register(manifest_of_env(env_id, make, apply))


def register_score(name: str, score: Score | LevelScore) -> None:
    """Add `--level_replay_strategy name`.

    Args:
        name: The score's name.
        score: A function from `Evidence` to one number, to (T,) numbers whose mean counts, or to
            None for no score. A `LevelScore` sees all of a level's episodes at once.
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
