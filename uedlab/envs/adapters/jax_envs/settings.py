"""The flags of a JAX env. They are apart from its domain, which imports JAX."""

from typing import ClassVar

from uedlab.envs.ranges.settings import RangeSettings
from uedlab.util.sections import setting


class JaxSettings(RangeSettings):
    """JAX envs"""

    shapes_student: ClassVar[tuple[str, ...]] = ("sees_all_parts",)

    sees_all_parts: bool = setting(
        True, "If false, and a part of the observation is named `observation`, it is seen alone."
    )
