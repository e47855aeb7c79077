"""What a grid student is asked to remember: where it has stood, and where there is more to see."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from uedlab.envs.grid.env import HEADING, VIEW, GridEnv, X, Y
from uedlab.envs.grid.world import DX, DY, FORWARD, GOES_ON, WON, World
from uedlab.envs.vector import Levels, Observations, RecallEnv, Snapshots, Step
from uedlab.util.jit import jit

# What a lane knows of a cell. The outer ring counts as seen from the start.
_UNSEEN, _OPEN, _VISITED, _SEEN_GOAL, _BLOCKED, _SEEN_ITEM = range(6)
_WAYS = VIEW**2
# The same as sets of cells, for the search.
_PASSABLE, _UNSEEN_CELLS, _GOALS, _ITEMS = range(4)
_SOUGHT = _UNSEEN, _SEEN_GOAL, _SEEN_ITEM


class RecallGridEnv(GridEnv, RecallEnv):
    """The questions, in order. For each cell of the view: had it stood there before this step? For
    ahead, right, behind and left: does a shortest way start there, to the goal if that has been in
    view, and else to the nearest cell that has not? Such a way takes unseen cells for floor.

    In a world with phases, a goal to which there is no such way is passed over for an item that
    has been in view, which is a cell that changes the phase when it is entered.

    The answers follow from the student's own views and actions, but for two things: they know
    where the outer ring is, and they look through opaque walls.
    """

    saved = ("maps", "goal_seen", "current")
    question_weights = np.array([2 / 3 / _WAYS] * _WAYS + [1 / 3 / 4] * 4, np.float32)

    def __init__(self, num_lanes: int, *arguments: Any) -> None:
        super().__init__(num_lanes, *arguments)
        self._roles = _roles(self.world)
        self.maps = np.full(self.grids.shape, _BLOCKED, np.uint8)
        self.goal_seen = np.zeros(num_lanes, bool)
        self.current = np.zeros((num_lanes, len(self.question_weights)), np.uint8)
        self._follow_maps()

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        observations = super().reset(lanes, levels)
        if self.maps.shape != self.grids.shape:
            self.maps = np.full(self.grids.shape, _BLOCKED, np.uint8)
            self._follow_maps()
        self._forget(np.asarray(lanes))
        return observations

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        observations = super().restore(lanes, snapshots, rng)
        # The student's memory is blank at a restored state, so nothing earlier is asked of it.
        self._forget(lanes)
        return observations

    def step(self, actions: np.ndarray) -> Step:
        before = self.phases.copy()
        step = super().step(actions)
        lanes = np.flatnonzero(self.phases != before)
        if len(lanes):
            maps = self.maps[lanes]
            now = self._roles[self.phases[lanes, None, None], self.grids[lanes]]
            self.maps[lanes] = maps = np.where((maps == _UNSEEN) | (maps == _VISITED), maps, now)
            self._bits[lanes] = _as_bits(maps)
        self._ask(self._all_lanes)
        return step

    def answers(self) -> np.ndarray:
        return self.current.copy()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._follow_maps()

    def _forget(self, lanes: np.ndarray) -> None:
        self.maps[lanes], self._bits[lanes] = self._blank
        self.goal_seen[lanes] = False
        self._ask(lanes)

    def _follow_maps(self) -> None:
        blank = np.full(self.maps[:1].shape, _BLOCKED, np.uint8)
        blank[:, 1:-1, 1:-1] = _UNSEEN
        self._blank, self._bits = (blank, _as_bits(blank)), _as_bits(self.maps)
        self._rings = np.zeros((2, self._bits.shape[2]), np.uint64)

    def _ask(self, lanes: np.ndarray) -> None:
        known = self.maps, self._bits, self.goal_seen
        state = self.grids, self.agents, self.phases, self._roles
        _answer(*state, lanes, *known, self.current, self._rings)


def _roles(world: World) -> np.ndarray:
    """(phases, codes): what a cell that has been seen is to the search."""
    moves, after, ending = np.moveaxis(world.effects, -1, 0)
    enters = ((moves == 1) & (ending == GOES_ON))[:, FORWARD]
    # A door counts as open to whoever can open it.
    can_enter = enters[after, np.arange(enters.shape[1])].any(axis=1) | enters
    is_item = enters & (after[:, FORWARD] != np.arange(world.num_phases)[:, None])
    conditions = [(ending == WON).any(axis=1), is_item, can_enter]
    return np.select(conditions, [_SEEN_GOAL, _SEEN_ITEM, _OPEN], _BLOCKED).astype(np.uint8)


def _as_bits(maps: np.ndarray) -> np.ndarray:
    """(lanes, sets, words): a bit for each cell, row after row, between margins of zeros."""
    lanes, height, width = maps.shape
    sets = np.stack([maps != _BLOCKED, *(maps == cell for cell in _SOUGHT)], axis=1)
    margin = 64 * _margin(width)
    padding = (0, 0), (0, 0), (margin, margin + -height * width % 64)
    cells = np.pad(sets.reshape(lanes, -1, height * width), padding)
    return np.packbits(cells, axis=-1, bitorder="little").view("<u8")


@register_jitable
def _margin(width: int) -> int:
    """The words that a shift by one row reaches."""
    return width // 64 + 1


@jit
def _answer(
    grids: np.ndarray,
    agents: np.ndarray,
    phases: np.ndarray,
    roles: np.ndarray,
    lanes: np.ndarray,
    maps: np.ndarray,
    bits: np.ndarray,
    goal_seen: np.ndarray,
    answers: np.ndarray,
    rings: np.ndarray,
) -> None:
    """Adds each lane's view to its map, and fills in its answers."""
    _, height, width = grids.shape
    first_bit = 64 * _margin(width)
    for lane in lanes:
        x = agents[lane, X]
        y = agents[lane, Y]
        heading = agents[lane, HEADING]
        if not (0 < x < width - 1 and 0 < y < height - 1):  # it has never been reset
            continue
        dx, dy = DX[heading], DY[heading]
        for i in range(VIEW):
            for j in range(VIEW):
                ahead = VIEW - 1 - j
                right = i - VIEW // 2
                # Cells beyond the outer ring read as the ring, which is blocked.
                cell_x = min(max(x + ahead * dx - right * dy, 0), width - 1)
                cell_y = min(max(y + ahead * dy + right * dx, 0), height - 1)
                known = maps[lane, cell_y, cell_x]
                answers[lane, i * VIEW + j] = known == _VISITED
                if known == _UNSEEN:
                    role = roles[phases[lane], grids[lane, cell_y, cell_x]]
                    maps[lane, cell_y, cell_x] = role
                    is_blocked = role == _BLOCKED
                    is_goal = role == _SEEN_GOAL
                    goal_seen[lane] |= is_goal
                    place = first_bit + cell_y * width + cell_x
                    bit = np.uint64(1) << np.uint64(place & 63)
                    bits[lane, _PASSABLE, place >> 6] ^= bit * np.uint64(is_blocked)
                    bits[lane, _UNSEEN_CELLS, place >> 6] ^= bit
                    bits[lane, _GOALS, place >> 6] |= bit * np.uint64(is_goal)
                    bits[lane, _ITEMS, place >> 6] |= bit * np.uint64(role == _SEEN_ITEM)
        maps[lane, y, x] = _VISITED
        place = first_bit + y * width + x
        bit = np.uint64(1) << np.uint64(place & 63)
        bits[lane, _PASSABLE, place >> 6] |= bit
        bits[lane, _GOALS, place >> 6] &= ~bit
        ways = 0
        for sought in (_GOALS, _ITEMS, _UNSEEN_CELLS):
            is_plain = sought == (_GOALS if goal_seen[lane] else _UNSEEN_CELLS)
            if ways == 0 and (is_plain or len(roles) > 1):
                ways = _first_moves(bits, lane, sought, place, width, rings)
        for turns in range(4):
            answers[lane, _WAYS + turns] = (ways >> ((heading + turns) & 3)) & 1


@register_jitable(_nrt=False)
def _first_moves(
    bits: np.ndarray, lane: int, sought: int, start: int, width: int, rings: np.ndarray
) -> int:
    """A bit for each heading that begins a shortest way to a `sought` cell; 0 if there is none.

    The sought cells spread by a move at a time, 64 cells to an operation, until they are beside
    the start. `rings` is room for the cells reached before and after a move.
    """
    margin = _margin(width)
    one = np.uint64(1)
    last = np.uint64(63)
    words = margin - 1
    rest = np.uint64(width & 63)
    others = np.uint64(63 - (width & 63))
    for word in range(margin, bits.shape[2] - margin):
        rings[0, word] = bits[lane, sought, word]
    now = 0
    added = one
    while added:
        ways = np.int64(0)
        for heading in range(4):
            beside = start + DX[heading] + DY[heading] * width
            ways |= np.int64((rings[now, beside >> 6] >> np.uint64(beside & 63)) & one) << heading
        if ways:
            return int(ways)
        added = np.uint64(0)
        for word in range(margin, bits.shape[2] - margin):
            own = rings[now, word]
            near = own << one | rings[now, word - 1] >> last
            near |= own >> one | rings[now, word + 1] << last
            near |= rings[now, word - words] << rest | rings[now, word - margin] >> one >> others
            near |= rings[now, word + words] >> rest | rings[now, word + margin] << one << others
            new = near & bits[lane, _PASSABLE, word] & ~own
            rings[1 - now, word] = own | new
            added = added | new
        now = 1 - now
    return 0
