"""The domain that takes every Gymnasium id which no other domain has. Importing this is cheap."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import methodcaller
from typing import Any, ClassVar

import gymnasium
from pydantic import field_validator

from uedlab.config.recipes import built_in_recipes
from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.sampling.ranges import Range, read_ranges, write_ranges
from uedlab.util.errors import UserError
from uedlab.util.keywords import read_keywords, write_keywords
from uedlab.util.registry import load
from uedlab.util.sections import Section, Settings, build, setting


class KeywordSettings(Section):
    """Games and Gymnasium environments"""

    common: ClassVar[tuple[str, ...]] = ("env_kwargs",)
    blocks: ClassVar[tuple[str, ...]] = ("env_kwargs",)

    env_kwargs: str | None = setting(
        None,
        "Arguments of the environment's constructor or the game's functions, in YAML: '{side: 6}'.",
    )

    @field_validator("env_kwargs", mode="wrap")
    @classmethod
    def _spell_one_way(cls, value: Any, as_text: Callable[[Any], str | None]) -> str | None:
        text = as_text(write_keywords(value) if isinstance(value, Mapping) else value)
        keywords = read_keywords(text or "{}")
        return write_keywords(keywords) if keywords else None

    @property
    def keywords(self) -> dict[str, Any]:
        """`env_kwargs` as typed values by name."""
        return read_keywords(self.env_kwargs or "{}")

    def overridden(self, level_ranges: str | None, env_kwargs: str | None) -> dict[str, Any]:
        """Its flags once these have taken the place of its values of the same names."""
        if level_ranges:
            raise UserError("--level_ranges is not for a game, whose levels are `generate`'s.")
        other = build(KeywordSettings, {"env_kwargs": env_kwargs})
        return {"env_kwargs": write_keywords(self.keywords | other.keywords)}


class GymnasiumSettings(KeywordSettings):
    """Gymnasium environments"""

    common = ("env_kwargs", "level_ranges", "max_episode_steps")
    blocks = ("env_kwargs", "level_ranges")
    training_only: ClassVar[tuple[str, ...]] = (
        "layout_edits",
        "allow_hidden_state",
        "allow_idle_ranges",
    )
    adjustable: ClassVar[tuple[str, ...]] = ("allow_hidden_state", "allow_idle_ranges")

    level_ranges: str | None = setting(
        None,
        "Named ranges or choices that make a level space, in YAML: "
        "'{gravity: [5.0, 15.0], wind: [true, false]}'.",
    )
    layout_edits: bool | None = setting(
        None, "Whether to edit MiniGrid's layouts. By default true where that is known to be safe."
    )
    max_episode_steps: int | None = setting(
        None, "The step limit; by default the environment's, or 1000 if it has none.", ge=1
    )
    solved_return: float | None = setting(
        None,
        "The return that counts as solved. By default the environment's `is_success` or `success` "
        "decides, or else its threshold.",
    )
    allow_hidden_state: bool = setting(
        False, "Train even if a level and the actions do not fix an episode, as under a normaliser."
    )
    allow_idle_ranges: bool = setting(
        False, "Keep a range that changes no random episode, as on a part that only skill reaches."
    )

    @property
    def ranges(self) -> dict[str, Range]:
        """`level_ranges` as bounds or choices by name."""
        return read_ranges(self.level_ranges)

    def overridden(self, level_ranges: str | None, env_kwargs: str | None) -> dict[str, Any]:
        """Its two flags once these have taken the place of its values of the same names."""
        other = build(GymnasiumSettings, {"level_ranges": level_ranges, "env_kwargs": env_kwargs})
        ranges, fixed = other.ranges, other.keywords
        kept_ranges = {name: one for name, one in self.ranges.items() if name not in fixed}
        kept_fixed = {name: one for name, one in self.keywords.items() if name not in ranges}
        return {
            "level_ranges": write_ranges(kept_ranges | ranges),
            "env_kwargs": write_keywords(kept_fixed | fixed),
        }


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
