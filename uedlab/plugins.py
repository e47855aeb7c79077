"""What a plugin calls."""

from collections.abc import Callable, Sequence
from typing import Any

from uedlab.curricula.level_scores import LevelScore
from uedlab.curricula.registry import MethodEntry, methods
from uedlab.curricula.scores import Score, scores
from uedlab.envs.gymnasium_ids.manifest import manifest_of_env
from uedlab.envs.registry import register
from uedlab.models.registry import networks
from uedlab.util.settings import Section


def register_env(
    env_id: str, make: Callable[..., Any], apply: Callable[..., None] | None = None
) -> None:
    """Add `--env_name env_id` for the envs that `make()` gives, in Gymnasium's API or old gym's.

    A level's `--level_ranges` values go to `apply(env, **values)`, or without it to `make`.
    """
    register(manifest_of_env(env_id, make, apply))


def register_method(
    name: str,
    method: Any,
    summary: str = "",
    *,
    settings: Sequence[type[Section]] = (),
    needs: Sequence[str] = (),
    can_carry: bool = False,
    can_split: bool = False,
) -> None:
    """Add `--method name`. `method` is a `Method` subclass or "module:Class"."""
    methods.register(
        name, MethodEntry(method, summary, settings, needs, can_carry, can_split=can_split)
    )


def register_score(name: str, score: Score | LevelScore) -> None:
    """Add `--level_replay_strategy name`."""
    scores.register(name, score)


def register_network(name: str, network: Any) -> None:
    """Add `--network name`. `network` is a `Network` subclass or "module:Class"."""
    networks.register(name, network)
