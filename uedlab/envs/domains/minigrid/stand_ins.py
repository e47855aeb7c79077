"""Quicker stand-ins for the helpers of MiniGrid's generators, which give the same layouts.

They make the same draws in the same order. They do return plain ints and share one wall among
cells, which a user's code could notice, so only MiniGrid's own generators get them.
"""

from functools import cache
from typing import Any

import numpy as np
from minigrid.core.constants import COLOR_NAMES
from minigrid.core.grid import Grid
from minigrid.core.world_object import Wall
from minigrid.envs.multiroom import MultiRoom

from uedlab.envs.domains.minigrid.rooms import find_chain

_WALL = Wall()


class QuickGenerator:
    """Lays out the levels of one env.

    Args:
        original: A `MiniGridEnv` whose generator is wholly MiniGrid's.

    Attributes:
        env: A copy of it with the stand-ins, which holds the latest level. It is not for play.
    """

    def __init__(self, original: Any) -> None:
        env: Any = object.__new__(_with_stand_ins(original.__class__))
        vars(env).update(vars(original))
        self.env = env
        # One generator is seeded again and again, since making its C interface is slow.
        self._bits = np.random.PCG64()
        env.np_random = np.random.Generator(self._bits)
        env._next_uint32 = self._bits.ctypes.next_uint32
        env._random_state = self._bits.ctypes.state

    def lay_out(self, seed: int) -> None:
        """Do as much of `reset(seed=seed)` as makes the grid, the agent's pose and the task."""
        env = self.env
        self._bits.state = np.random.PCG64(seed).state
        env.agent_pos = (-1, -1)
        env.agent_dir = -1
        type(env)._gen_grid(env, env.width, env.height)
        underfoot = env.grid.get(*env.agent_pos)
        if underfoot and not underfoot.can_overlap():
            raise ValueError(f"the agent starts inside a {underfoot.type}")


class _QuickGrid(Grid):
    """Fills a line of walls in one go."""

    def horz_wall(self, x: int, y: int, length: int | None = None, obj_type: Any = Wall) -> None:
        length = self.width - x if length is None else length
        if obj_type is Wall and 0 <= x < x + length <= self.width and 0 <= y < self.height:
            first = y * self.width + x
            self.grid[first : first + length] = [_WALL] * length
        else:
            super().horz_wall(x, y, length, obj_type)

    def vert_wall(self, x: int, y: int, length: int | None = None, obj_type: Any = Wall) -> None:
        length = self.height - y if length is None else length
        if obj_type is Wall and 0 <= y < y + length <= self.height and 0 <= x < self.width:
            first = y * self.width + x
            self.grid[first : first + length * self.width : self.width] = [_WALL] * length
        else:
            super().vert_wall(x, y, length, obj_type)


class _QuickensGrids:
    """An attribute that makes each grid a quick one. With no `__get__`, reading costs nothing."""

    def __set__(self, env: Any, grid: Grid) -> None:
        grid.__class__ = _QuickGrid
        vars(env)["grid"] = grid


class _StandIns:
    """Goes before a MiniGrid class. The names and arguments are MiniGrid's."""

    grid = _QuickensGrids()

    def _rand_int(self: Any, low: int, high: int) -> int:
        """NumPy's `integers` spends most of its time on its arguments. This is Lemire's method."""
        count = int(high - low)
        if not 1 < count < 2**31:
            return int(self.np_random.integers(low, high))
        while True:
            product = self._next_uint32(self._random_state) * count
            if product & 0xFFFFFFFF >= 2**32 % count:
                return low + (product >> 32)

    def _placeRoom(
        self: Any,
        count: int,
        *,
        roomList: list[Any],
        **options: Any,
    ) -> None:
        """MultiRoom calls this until a chain is long enough, and here one call seldom fails."""
        chain = np.empty((count, 7), np.int64)
        sides = int(options["minSz"]), int(options["maxSz"])
        grid = int(self.width), int(self.height)
        bits = self.np_random.bit_generator
        placed = find_chain(bits, chain, sides, grid, options["entryDoorPos"])
        for left, top, width, height, x, y, _ in chain[:placed].tolist():
            roomList.append(MultiRoom((left, top), (width, height), (x, y), None))

    def connect_all(self: Any, door_colors: Any = COLOR_NAMES, max_itrs: int = 5000) -> list[Any]:
        """MiniGrid's own searches all rooms before each draw, and this only after a new door."""
        start = self.room_from_pos(*self.agent_pos)
        doors: list[Any] = []
        reached = {start}
        _reach_from(start, reached)
        for _ in range(max_itrs + 1):
            if len(reached) == self.num_rows * self.num_cols:
                return doors
            column = self._rand_int(0, self.num_cols)
            row = self._rand_int(0, self.num_rows)
            wall = self._rand_int(0, 4)
            room = self.room_grid[row][column]
            neighbour = room.neighbors[wall]
            if neighbour and not (room.doors[wall] or room.locked or neighbour.locked):
                colour = self._rand_elem(door_colors)
                doors.append(self.add_door(column, row, wall, colour, False)[0])
                for end in reached & {room, neighbour}:
                    _reach_from(end, reached)
        raise RecursionError("connect_all failed")


def _reach_from(room: Any, reached: set[Any]) -> None:
    """Add the rooms that doors lead to from one that has been reached."""
    for door, neighbour in zip(room.doors, room.neighbors, strict=True):
        if door and neighbour not in reached:
            reached.add(neighbour)
            _reach_from(neighbour, reached)


@cache
def _with_stand_ins(env_class: type) -> type:
    return type(env_class.__name__, (_StandIns, env_class), {})
