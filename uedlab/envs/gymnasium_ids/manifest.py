"""The domain that takes every Gymnasium id which no other domain has. Importing this is cheap."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import methodcaller
from typing import Any

import gymnasium
import yaml
from pydantic import field_validator

from uedlab.config.sections import Section, Settings, setting
from uedlab.envs.domain import Domain, Manifest, built_in_presets
from uedlab.envs.gymnasium_ids.keywords import read_keywords, write_keywords
from uedlab.envs.registry import make_domain
from uedlab.util.errors import UserError
from uedlab.util.registry import load

Range = tuple[float, float]


class GymnasiumSettings(Section):
    """Gymnasium environments"""

    blocks = ("env_kwargs", "level_ranges")

    env_kwargs: str | None = setting(
        None, "Fixed arguments of the environment's constructor, in YAML: '{is_slippery: false}'."
    )
    level_ranges: str | None = setting(
        None, "Named ranges that make a level space, in YAML: '{gravity: [5.0, 15.0]}'."
    )
    max_episode_steps: int | None = setting(
        None, "The step limit; by default the environment's, or 1000.", ge=1
    )
    solved_return: float | None = setting(
        None,
        "The return that counts as solved. By default the environment's `is_success` decides, "
        "or else its threshold.",
    )

    @field_validator("env_kwargs", mode="wrap")
    @classmethod
    def _spell_one_way(cls, value: Any, as_text: Callable[[Any], str | None]) -> str | None:
        text = as_text(write_keywords(value) if isinstance(value, Mapping) else value)
        keywords = read_keywords(text or "{}")
        return write_keywords(keywords) if keywords else None

    def check(self, settings: Settings) -> None:
        """Play a few steps, so that an environment's faults show before training."""
        domain: Any = make_domain(settings["env_name"], settings)
        domain.try_out()

    @property
    def keywords(self) -> dict[str, Any]:
        """`env_kwargs` as typed values by name."""
        return read_keywords(self.env_kwargs or "{}")

    @property
    def ranges(self) -> dict[str, Range]:
        """Two whole-number bounds stay ints, and make the parameter a whole number."""
        try:
            block = yaml.load(self.level_ranges or "{}", yaml.BaseLoader)
            if not all(isinstance(bounds, list) for bounds in block.values()):
                raise ValueError
            ranges = {name: (_number(low), _number(high)) for name, (low, high) in block.items()}
        except (yaml.YAMLError, AttributeError, TypeError, ValueError):
            raise UserError(
                f"--level_ranges must look like {{name: [low, high]}}, not {self.level_ranges!r}."
            ) from None
        for name, (low, high) in ranges.items():
            if not 0 <= high - low < float("inf"):
                raise UserError(f"--level_ranges: {name} needs finite bounds, the lower first.")
        return ranges


def _number(text: str) -> float:
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _gymnasium_ids() -> list[str]:
    return [env_id for env_id in gymnasium.registry if not env_id.startswith("uedlab/")]


_NETWORKS = {"towers": "uedlab.models.towers:Towers"}
MANIFEST = Manifest(
    name="gymnasium",
    env_ids=("CartPole-v1",),
    other_ids=_gymnasium_ids,
    domain="uedlab.envs.gymnasium_ids.domain:GymnasiumDomain",
    settings=GymnasiumSettings,
    networks=_NETWORKS,
    choose_network=methodcaller("suitable_network"),
    teacher_networks=_NETWORKS,
    presets=built_in_presets("gymnasium_ids"),
    recommended={"dr": "gym_fast"},
    metric="return",
    fallback_preset="gym_episodic",
)


def manifest_of_env(
    env_id: str, make: Callable[..., Any], apply: Callable[..., None] | None
) -> Manifest:
    def build(env_id: str, settings: Settings) -> Domain:
        return load(MANIFEST.domain)(env_id, settings, make, apply)

    return replace(
        MANIFEST, name=env_id, env_ids=(env_id,), other_ids=list, domain=build, presets={}
    )
