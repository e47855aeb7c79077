"""Reading a MiniGrid env that has just been laid out into the row that the compiled rules play."""

from collections.abc import Callable
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from minigrid import envs
from minigrid.core.constants import COLOR_TO_IDX
from minigrid.core.world_object import Ball, Box, Door, Floor, Goal, Key, Lava, Wall
from minigrid.envs.obstructedmaze import ObstructedMazeEnv
from minigrid.minigrid_env import MiniGridEnv

from uedlab.envs.domains.minigrid import episodes, rules

Place = tuple[int, int]
# For each of MiniGrid's classes of object, its `type` and our kind.
OBJECTS = {
    Wall: ("wall", episodes.WALL),
    Floor: ("floor", episodes.FLOOR),
    Door: ("door", episodes.CLOSED_DOOR),
    Key: ("key", episodes.KEY),
    Ball: ("ball", episodes.BALL),
    Box: ("box", episodes.BOX),
    Goal: ("goal", episodes.GOAL),
    Lava: ("lava", episodes.LAVA),
}
_PORTABLE_KINDS = {"key": episodes.KEY, "ball": episodes.BALL, "box": episodes.BOX}
_LARGEST_SIDE = 2**15 - 1
_MOST_STEPS = 2**31 - 1


class Unsupported(Exception):
    """The compiled rules cannot play this. The message says why, as a clause."""


class Task(NamedTuple):
    """A task's number in `rules`, and what its rule speaks of.

    Attributes:
        number: Which rule applies.
        target: The object that is to be marked.
        things: The looks of up to two things.
        places: Up to two places.
    """

    number: int
    target: Any = None
    things: tuple[int, int] = (0, 0)
    places: tuple[Place, Place] = ((0, 0), (0, 0))


def _take_target(env: Any) -> Task:
    return Task(rules.TAKE_TARGET, target=env.obj)


def _unlock(env: Any) -> Task:
    return Task(rules.UNLOCK, places=(_place_of_door(env, env.door), (0, 0)))


def _red_then_blue(env: Any) -> Task:
    places = _place_of_door(env, env.red_door), _place_of_door(env, env.blue_door)
    return Task(rules.RED_THEN_BLUE, places=places)


def _memory(env: Any) -> Task:
    if not (isinstance(env.success_pos, tuple) and isinstance(env.failure_pos, tuple)):
        raise Unsupported("its success_pos or failure_pos is no tuple")
    return Task(rules.MEMORY, places=(env.success_pos, env.failure_pos))


def _fetch(env: Any) -> Task:
    return Task(rules.FETCH, things=(_look(env.targetType, env.targetColor), 0))


def _go_to_door(env: Any) -> Task:
    return Task(rules.GO_TO_DOOR, places=(env.target_pos, (0, 0)))


def _go_to_object(env: Any) -> Task:
    return Task(rules.GO_TO_OBJECT, things=(_look(env.targetType, env.target_color), 0))


def _put_near(env: Any) -> Task:
    things = _look(env.move_type, env.moveColor), _look(env.target_type, env.target_color)
    return Task(rules.PUT_NEAR, things=things, places=((0, 0), env.target_pos))


# By the class whose `step` holds the rule.
_TASKS: dict[type, Callable[[Any], Task]] = {
    MiniGridEnv: lambda env: Task(rules.REACH_GOAL),
    envs.KeyCorridorEnv: _take_target,
    ObstructedMazeEnv: _take_target,
    envs.UnlockPickupEnv: _take_target,
    envs.BlockedUnlockPickupEnv: _take_target,
    envs.UnlockEnv: _unlock,
    envs.RedBlueDoorEnv: _red_then_blue,
    envs.MemoryEnv: _memory,
    envs.FetchEnv: _fetch,
    envs.GoToDoorEnv: _go_to_door,
    envs.GoToObjectEnv: _go_to_object,
    envs.PutNearEnv: _put_near,
}


@cache
def task_reader(env_class: type) -> Callable[[Any], Task]:
    """Find the task of a class by whose `step` it inherits.

    Args:
        env_class: A subclass of `MiniGridEnv`.

    Returns:
        The function that reads the task from an env of that class.

    Raises:
        Unsupported: If no compiled rule is that `step`'s.
    """
    bases = env_class.__mro__[: env_class.__mro__.index(MiniGridEnv)]
    owners = [base for base in bases if "step" in vars(base)] or [MiniGridEnv]
    if len(owners) > 1 or owners[0] not in _TASKS:
        raise Unsupported(f"{owners[0].__name__}.step has rules of its own")
    return _TASKS[owners[0]]


def row_of(env: Any, limit: int) -> bytes:
    """Read the start of an episode.

    Args:
        env: A `MiniGridEnv` whose grid has just been generated.
        limit: The step at which the episode is cut.

    Returns:
        Its row, as `episodes` lays it out.

    Raises:
        Unsupported: If a row cannot hold it.
    """
    task = task_reader(env.__class__)(env)
    grid = env.grid
    # Most cells are empty, or share one wall.
    cell_of = {thing: _cell(thing, task.target) for thing in set(grid.grid)}
    cells = np.fromiter(map(cell_of.__getitem__, grid.grid), np.uint16, len(grid.grid))
    mission = env.mission.encode()
    if not (isinstance(env.max_steps, Integral) and 0 < int(env.max_steps) <= _MOST_STEPS):
        raise Unsupported(f"its max_steps is {env.max_steps!r}")
    if max(grid.width, grid.height) > _LARGEST_SIDE or not 0 <= env.agent_dir < 4:
        raise Unsupported("its grid is too large, or its agent has no heading")
    header = (
        *(0, env.max_steps, limit, episodes.RUNNING),
        *(*env.agent_pos, env.agent_dir, episodes.NOTHING),
        *(grid.width, grid.height, bool(env.see_through_walls), len(mission)),
        *(task.number, *task.things, *task.places[0], *task.places[1]),
    )
    row = np.array(header, episodes.HEADER).tobytes() + cells.tobytes() + mission
    return row.ljust(episodes.row_bytes(len(cells), len(mission)), b"\0")


def _cell(thing: Any, target: Any) -> int:
    if thing is None:
        return episodes.NOTHING
    cell = _byte(thing, target)
    if type(thing) is Box and thing.contains is not None:
        if type(thing.contains) is Box and thing.contains.contains is not None:
            raise Unsupported("it has a full box inside a box")
        cell |= _byte(thing.contains, target) << 8
    return cell


def _byte(thing: Any, target: Any) -> int:
    name, kind = OBJECTS.get(type(thing), (None, 0))
    if name is None or thing.type != name:
        raise Unsupported(f"it has an object of its own, {type(thing).__name__}")
    if name == "door":
        if thing.is_open and thing.is_locked:
            raise Unsupported("it has a door that is both open and locked")
        if thing.is_open:
            kind = episodes.OPEN_DOOR
        elif thing.is_locked:
            kind = episodes.LOCKED_DOOR
    mark = episodes.TARGET_BIT if thing is target else 0
    return kind << 3 | _colour(thing.color) | mark


def _colour(name: str) -> int:
    if COLOR_TO_IDX[name] >= episodes.NUM_COLOURS:
        raise Unsupported(f"it has a colour of its own, {name}")
    return COLOR_TO_IDX[name]


def _look(name: str, colour: str) -> int:
    if name not in _PORTABLE_KINDS:
        raise Unsupported(f"its task is about a {name}")
    return _PORTABLE_KINDS[name] << 3 | _colour(colour)


def _place_of_door(env: Any, door: Any) -> Place:
    if type(door) is not Door or door not in env.grid.grid:
        raise Unsupported("its task is about a door that is not in the grid")
    y, x = divmod(env.grid.grid.index(door), env.grid.width)
    return x, y
