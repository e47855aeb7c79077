"""The flags of a JAX env. They are apart from its domain, which imports JAX."""

from typing import ClassVar

from uedlab.util.sections import Section, setting


class JaxSettings(Section):
    """JAX envs"""

    shapes_student: ClassVar[tuple[str, ...]] = ("sees_all_parts",)

    sees_all_parts: bool = setting(
        True, "If false, and a part of the observation is named `observation`, it is seen alone."
    )
