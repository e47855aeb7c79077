"""The domain that takes every Gymnasium id which no other domain has. Importing this is cheap."""

from dataclasses import replace
from operator import methodcaller
from typing import Any, ClassVar

import gymnasium

from uedlab.config.recipes import built_in_recipes
from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.util.registry import load
from uedlab.util.sections import Settings, setting


class GymnasiumSettings(RangeSettings):
    """Gymnasium environments"""

    common = ("env_kwargs", "level_ranges", "max_episode_steps")
    training_only: ClassVar[tuple[str, ...]] = (
        "layout_edits",
        "allow_hidden_state",
        "allow_idle_ranges",
    )
    adjustable: ClassVar[tuple[str, ...]] = ("allow_hidden_state", "allow_idle_ranges")

    layout_edits: bool | None = setting(
        None, "Whether to edit MiniGrid's layouts. By default true where that is known to be safe."
    )
    max_episode_steps: int | None = setting(
        None, "The step limit; by default the environment's, or 1000 if it has none.", ge=1
    )
    allow_hidden_state: bool = setting(
        False, "Train even if a level and the actions do not fix an episode, as under a normaliser."
    )


def _gymnasium_ids() -> list[str]:
    return [env_id for env_id in gymnasium.registry if not env_id.startswith("uedlab/")]


_NETWORKS = {"towers": "uedlab.models.towers:Towers"}
MANIFEST = Manifest(
    name="gymnasium",
    env_ids=("CartPole-v1",),
    other_ids=_gymnasium_ids,
    domain="uedlab.envs.adapters.gymnasium_ids.functions:domain_for",
    settings=GymnasiumSettings,
    networks={**_NETWORKS, "cells": "uedlab.envs.domains.minigrid.networks:CellStudent"},
    choose_recipe=methodcaller("suitable_recipe"),
    choose_values=methodcaller("suitable_values"),
    choose_network=methodcaller("suitable_network"),
    teacher_networks=_NETWORKS,
    recipes=built_in_recipes("gym", "minigrid"),
    metric="return",
)


def manifest_of(env_id: str, kind: Any, *arguments: Any) -> Manifest:
    """That of a user's id, whose domain is `kind(env_id, settings, *arguments)`."""

    def domain(env_id: str, settings: Settings) -> Domain:
        return load(kind)(env_id, settings, *arguments)

    return replace(MANIFEST, name=env_id, env_ids=(env_id,), other_ids=list, domain=domain)
