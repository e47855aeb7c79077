"""The flags that every adapter has. Importing this is cheap."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from pydantic import field_validator

from uedlab.sampling.range_text import read_ranges, write_ranges
from uedlab.sampling.ranges import Range
from uedlab.util.dotted import spread
from uedlab.util.keywords import read_keywords, write_keywords
from uedlab.util.sections import Section, Settings, build, setting


class RangeSettings(Section):
    """Your environment's arguments and ranges"""

    common: ClassVar[tuple[str, ...]] = ("env_kwargs", "level_ranges")
    blocks: ClassVar[tuple[str, ...]] = ("env_kwargs", "level_ranges")
    training_only: ClassVar[tuple[str, ...]] = ("allow_idle_ranges",)
    adjustable: ClassVar[tuple[str, ...]] = ("allow_idle_ranges",)

    env_kwargs: str | None = setting(
        None,
        "Arguments of the environment's constructor or the game's functions, in YAML: '{side: 6}'.",
    )
    level_ranges: str | None = setting(
        None,
        "Ranges or choices for such arguments, which make a level space, in YAML: "
        "'{gravity: [5.0, 15.0], config.wind: [true, false]}'.",
    )
    solved_return: float | None = setting(
        None,
        "The return that counts as solved. By default the environment's `is_success` or `success` "
        "decides, or else its threshold.",
    )
    allow_idle_ranges: bool = setting(
        False, "Keep a range that changes no random episode, as on a part that only skill reaches."
    )

    @field_validator("env_kwargs", mode="wrap")
    @classmethod
    def _spell_one_way(cls, value: Any, as_text: Callable[[Any], str | None]) -> str | None:
        text = as_text(write_keywords(value) if isinstance(value, Mapping) else value)
        keywords = read_keywords(text or "{}")
        return write_keywords(keywords) if keywords else None

    @classmethod
    def for_id(cls, env_id: str, settings: Settings) -> Self:
        """A run's values belong to its training id. Any other id is played with the defaults."""
        return settings.of(cls) if settings.get("env_name", env_id) == env_id else cls()

    @property
    def keywords(self) -> dict[str, Any]:
        """`env_kwargs` as typed values by name."""
        return read_keywords(self.env_kwargs or "{}")

    @property
    def ranges(self) -> dict[str, Range]:
        """`level_ranges` as bounds or choices by name."""
        return read_ranges(self.level_ranges)

    def overridden(self, level_ranges: str | None, env_kwargs: str | None) -> dict[str, Any]:
        """Its two flags once these have taken the place of its values of the same names."""
        other = build(RangeSettings, {"level_ranges": level_ranges, "env_kwargs": env_kwargs})
        # `{config: {a: 1}}` and `config.a` name the same value.
        names = [*self.ranges, *self.keywords, *other.ranges, *other.keywords]
        fixed = spread(other.keywords, names)
        own_fixed = spread(self.keywords, names)
        kept_ranges = {name: given for name, given in self.ranges.items() if name not in fixed}
        kept_fixed = {name: value for name, value in own_fixed.items() if name not in other.ranges}
        return {
            "level_ranges": write_ranges(kept_ranges | other.ranges),
            "env_kwargs": write_keywords(kept_fixed | fixed),
        }
