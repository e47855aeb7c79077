"""The key maze's student and teacher."""

from uedlab.envs.domains.keymaze.domain import DOOR, KEY, KEY_MAZE
from uedlab.envs.grid.networks import GridTeacher, SkipGridStudent
from uedlab.envs.grid.world import GOAL, WALL


class KeyStudent(SkipGridStudent):
    """A taken key and an open door read as floor."""

    world = KEY_MAZE
    planes = ([WALL], [GOAL], [KEY], [DOOR])
    flags = ("has_key",)


class KeyTeacher(GridTeacher):
    world = KEY_MAZE
