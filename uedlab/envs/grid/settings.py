"""The settings that both mazes have. Importing this is cheap."""

from uedlab.util.sections import Section, setting


class GridSettings(Section):
    """Grids"""

    reorient_children: bool = setting(
        False, "Rotate or reflect each child at random, so that its family is harder to memorise."
    )
