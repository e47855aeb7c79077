"""The ids under which dcd has its copies of MiniGrid's tasks, which show a 5 x 5 view.

Those ids mean MiniGrid's own environments, except in dcd's commands, in what was stored while they
meant the copies, and as tests of a student that can play only the copies.
"""

_SIZES = ("S9N1", "S9N2", "S9N3", "S11N5")
_TASKS = ("FourRooms", *(f"{kind}Crossing{size}" for kind in ("Simple", "Lava") for size in _SIZES))
COPIES = {f"MiniGrid-{task}-v0": f"MultiGrid-{task}-v0" for task in _TASKS}
_DCDS = {ours: theirs for theirs, ours in COPIES.items()}


def copy_id(env_id: str) -> str:
    """Our id for what dcd means by this one."""
    return COPIES.get(env_id, env_id)


def dcds_id(env_id: str) -> str:
    """dcd's id for what we mean by this one."""
    return _DCDS.get(env_id, env_id)


def with_copy_id(name: str) -> str:
    """`copy_id` for the name of a row or a column, such as `solved_rate:<id>`."""
    kind, colon, env_id = name.partition(":")
    return kind + colon + copy_id(env_id)
