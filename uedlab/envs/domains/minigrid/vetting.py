"""Finding any rule that a MiniGrid env has of its own, by looking at its code and not by playing.

Play could miss a rule that seldom applies. So an env is refused for having the means to change a
rule, whether or not it does. Each `require_` function raises `Unsupported` with the reason.
"""

import dis
from collections import Counter
from collections.abc import Iterator
from types import CodeType
from typing import Any

import gymnasium
from gymnasium import spaces, wrappers
from minigrid.core.actions import Actions
from minigrid.core.grid import Grid
from minigrid.core.world_object import Box, WorldObj
from minigrid.envs import GoToDoorEnv
from minigrid.minigrid_env import MiniGridEnv
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper

from uedlab.envs.adapters.gymnasium_ids.step_limit import layers_of
from uedlab.envs.domains.minigrid.lanes import Interface
from uedlab.envs.domains.minigrid.reading import OBJECTS, Unsupported, task_reader
from uedlab.envs.domains.minigrid.references import is_as_shipped, references
from uedlab.envs.domains.minigrid.rules import NUM_ACTIONS
from uedlab.envs.domains.minigrid.simulator import MiniGridAdapter
from uedlab.envs.grid.sight import WIDEST_VIEW
from uedlab.envs.nesting import BARE

# All that MiniGrid calls on an env, other than to lay it out, while it is played and drawn.
_ENV_RULES = {
    *("step", "reset", "_reward", "front_pos", "dir_vec", "right_vec"),
    *("gen_obs", "gen_obs_grid", "get_view_exts", "get_view_coords"),
    *("get_frame", "get_full_render", "__getattribute__", "__setattr__"),
}
# And likewise on an object.
_OBJECT_RULES = {"can_overlap", "can_pickup", "see_behind", "toggle", "encode", "render"}
# Wrappers that the compiled env stands in for.
_WRAPPERS = (
    *(wrappers.OrderEnforcing, wrappers.PassiveEnvChecker, wrappers.TimeLimit),
    *(wrappers.RecordEpisodeStatistics, ImgObsWrapper, FullyObsWrapper),
)
# Methods that take no part in laying out a level, or only give its text.
_HARMLESS = {"__init__", "__repr__", "__str__", "_gen_mission", "close", "render"}
# What a row holds of an env. As a property, any of them could change in play.
_STATE = {
    *("grid", "width", "height", "agent_pos", "agent_dir", "carrying", "step_count", "max_steps"),
    *("mission", "see_through_walls", "agent_view_size", "actions", "render_mode"),
    *("obj", "door", "red_door", "blue_door", "success_pos", "failure_pos", "target_pos"),
    *("targetType", "targetColor", "target_type", "target_color", "move_type", "moveColor"),
}


def require_stock_code(adapter: MiniGridAdapter) -> None:
    """Refuse an env whose class, wrappers or objects are written to play otherwise.

    Args:
        adapter: The env.
    """
    env_class: type = type(adapter.inner)
    task_reader(env_class)
    for layer in list(layers_of(adapter.env))[:-1]:
        if type(layer) not in _WRAPPERS or vars(layer).keys() & {"step", "reset", "observation"}:
            raise Unsupported(f"it is wrapped in {type(layer).__name__}")
    for owner, name, member in _members(env_class):
        is_rule = name in _ENV_RULES or (name in _STATE and hasattr(member, "__set__"))
        # `task_reader` has vouched for whose `step` it is.
        is_known = (owner is MiniGridEnv or name == "step") and is_as_shipped(member)
        if is_rule and not is_known:
            raise Unsupported(f"{owner.__name__}.{name} has rules of its own")
    for stock_class in (Grid, *OBJECTS, ImgObsWrapper, FullyObsWrapper):
        for owner, name, member in _members(stock_class):
            if not is_as_shipped(member):
                raise Unsupported(f"{owner.__name__}.{name} has been replaced")
    require_stock_attributes(adapter)


def require_stock_attributes(adapter: MiniGridAdapter) -> None:
    """Refuse an env that has been given rules of its own since it was made.

    Args:
        adapter: The env, before or after a reset.
    """
    env = adapter.inner
    for name in adapter.own_attributes().keys() & _ENV_RULES:
        raise Unsupported(f"its {name} has been replaced")
    if env.actions is not Actions:
        raise Unsupported("it has actions of its own")
    if env.render_mode == "human":
        raise Unsupported("it draws each step on the screen")
    if type(env.grid) is not Grid or any(map(callable, vars(env.grid).values())):
        raise Unsupported("it has a grid of its own")


def require_stock_objects(env: Any) -> None:
    """Refuse a level whose objects have been tampered with. `row_of` checks their classes.

    Args:
        env: A `MiniGridEnv` that has just been reset.
    """
    counts = Counter(env.grid.grid)
    del counts[None]
    counts.update([box.contains for box in counts if type(box) is Box and box.contains])
    for thing, count in counts.items():
        if not _OBJECT_RULES.isdisjoint(vars(thing)):
            raise Unsupported(f"a {thing.type} of its has rules of its own")
        if count > 1 and thing.type in ("door", "key", "ball", "box"):
            raise Unsupported(f"one {thing.type} of its stands in several places")


def require_enclosed(env: Any) -> None:
    """Refuse a level in which the agent could face the grid's edge, where MiniGrid fails.

    Args:
        env: A `MiniGridEnv` that has just been reset.
    """
    # An episode ends on a goal and in lava, and in one task at any attempt to open a door.
    barriers = {"wall", "goal", "lava"} | ({"door"} if isinstance(env, GoToDoorEnv) else set())
    reached = [tuple(map(int, env.agent_pos))]
    known = set(reached)
    for x, y in reached:  # the list grows
        if not (0 < x < env.grid.width - 1 and 0 < y < env.grid.height - 1):
            raise Unsupported("its agent can reach the edge of its grid")
        for cell in {(x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1)} - known:
            known.add(cell)
            if getattr(env.grid.get(*cell), "type", None) not in barriers:
                reached.append(cell)


def require_no_own_objects(adapter: MiniGridAdapter) -> None:
    """Refuse a generator that refers to a class of object of its own, however seldom it uses it.

    Args:
        adapter: The env.
    """
    for value in references(type(adapter.inner), [adapter.own_attributes(), adapter.applies]):
        is_object_class = isinstance(value, type) and issubclass(value, WorldObj)
        if is_object_class and value is not WorldObj and value not in OBJECTS:
            raise Unsupported(f"it has an object of its own, {value.__name__}")
        if isinstance(value, CodeType):
            for instruction in dis.get_instructions(value):
                # The second is how the body of a class defines a method.
                assigns = instruction.opname in ("STORE_ATTR", "STORE_NAME")
                if assigns and instruction.argval in _OBJECT_RULES | _ENV_RULES:
                    raise Unsupported(f"{value.co_name} sets {instruction.argval} itself")


def has_stock_generator(adapter: MiniGridAdapter) -> bool:
    """Ask whether no code but MiniGrid's takes part in laying out an env's levels.

    Args:
        adapter: The env.

    Returns:
        True for a stock class with any arguments, and for a subclass that only chooses those.
    """
    members = [member for _, name, member in _members(type(adapter.inner)) if name not in _HARMLESS]
    if adapter.applies or not all(map(is_as_shipped, members)):
        return False
    # An argument may be a function too, such as an `obstacle_type`.
    functions = filter(callable, adapter.own_attributes().values())
    return all(function is Actions or function in tuple(OBJECTS) for function in functions)


def interface_of(adapter: MiniGridAdapter) -> Interface:
    """Read an env's spaces, and refuse any that are not MiniGrid's.

    Args:
        adapter: The env.

    Returns:
        What the compiled env needs to offer the same ones.
    """
    env = adapter.inner
    actions = adapter.action_space
    if not (
        isinstance(actions, spaces.Discrete) and not actions.start and actions.n <= NUM_ACTIONS
    ):
        raise Unsupported(f"its actions are {actions}")
    if env.agent_view_size > WIDEST_VIEW:
        raise Unsupported(f"its view is wider than {WIDEST_VIEW} cells")
    layers = {type(layer) for layer in layers_of(adapter.env)}
    names = {BARE} if ImgObsWrapper in layers else {"direction", "image", "mission"}
    if set(adapter.observation_space) != names:
        raise Unsupported(f"it observes {', '.join(adapter.observation_space)}")
    return Interface(
        adapter.observation_space, actions, env.agent_view_size, FullyObsWrapper in layers
    )


def _members(some_class: type) -> Iterator[tuple[type, str, Any]]:
    """The class, name and value of each member, other than Gymnasium's and Python's."""
    for owner in some_class.__mro__:
        if owner not in gymnasium.ObservationWrapper.__mro__:
            for name, member in vars(owner).items():
                yield owner, name, member
