"""The bookkeeping of several searches at once, as in Go-Explore (Ecoffet et al., 2019).

A *cell* is an observation with its numbers rounded. A search keeps the best way that it knows to
each cell. A lane returns to a cell that has seldom been chosen, and plays a short *burst* of random
actions from there.

A *feature* is one number of an observation with its rounded value. The cells that brought a feature
first or soonest are *pioneers*, and get a share of the bursts to themselves. They lead the way
where cells are too many to try them all (Lipovetzky and Geffner, 2012).
"""

import numpy as np

from uedlab.util.jit import jit

# These were tuned on the steps that it takes to win MiniGrid's levels and our own games'.
_PIONEER_SHARE = 0.3
_RECENT_SHARE = 0.5
_TOURNAMENT = 8
_LONGEST_BURST = 64
# Measurements come in units of this many bits below a standard deviation. A search first drops
# them all from its cells, and takes one back whenever it stalls. Features keep two.
FINE_BITS = 5
_FEATURE_BITS = 2
_FEATURE_SLOTS = 2**13
# A search has stalled after this many steps without a new cell, and more for each that it has.
_PATIENCE = 500
_PATIENCE_PER_CELL = 30
# Returns that differ by less are equal.
_ROUND_OFF = 1e-9

NONE = -1
SEARCH = np.dtype(
    [
        ("is_open", bool),
        ("steps", np.int64),
        ("cells", np.int64),
        ("pioneers", np.int64),
        ("last_news", np.int64),  # its steps when it last found a cell
        ("refinements", np.int64),  # the bits that it has taken back
        ("coarser_cells", np.int64),  # its cells when it last took one
        ("last_move", np.int64),  # of the episode that it won
        ("earlier_return", float),  # of that episode, before its last step
    ],
    align=True,
)
# A move is one step of one lane, numbered in the order of play. It names the way up to there.
CELL = np.dtype(
    [("total_reward", float), ("move", np.int32), ("depth", np.int32), ("visits", np.int32)],
    align=True,
)
LANE = np.dtype(
    [
        ("search", np.int64),
        ("move", np.int64),
        ("depth", np.int64),
        ("steps_left", np.int64),  # of its burst
        ("turn", np.int64),  # it counts up with each burst from the same cell
        ("total_reward", float),
    ]
)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Archive:
    """The cells of several searches, and the lanes that play for them.

    Args:
        count: How many searches.
        num_lanes: How many lanes they share.
        capacity: The most cells of one search, a power of two. Its start is the first.
        most_steps: The most steps of one search.

    Attributes:
        searches: (searches,) records of the type `SEARCH`.
        lanes: (lanes,) records of the type `LANE`.
    """

    def __init__(self, count: int, num_lanes: int, capacity: int, most_steps: int) -> None:
        self._most_steps = most_steps
        self.searches = np.zeros(count, SEARCH)
        self.searches["is_open"] = True
        self.searches["cells"] = self.searches["pioneers"] = 1
        self.searches["last_move"] = NONE
        self.lanes = np.zeros(num_lanes, LANE)
        self.lanes["move"] = NONE
        self._cells = np.empty((count, capacity), CELL)
        self._cells[:, 0] = 0.0, NONE, 0, 0
        self._pioneers = np.zeros((count, capacity), np.int32)
        # Hash tables: from a cell's key to its number, and from a feature to its least depth.
        self._keys = np.zeros((count, 2 * capacity), np.uint32)
        self._numbers = np.empty(self._keys.shape, np.int32)
        self._feature_depths = np.full((count, _FEATURE_SLOTS), 2**16 - 1, np.uint16)
        # For each round of steps, the move that came before each lane's.
        self._earlier_moves: list[np.ndarray] = []

    def assign(self, shortest_burst: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Send each lane whose burst is over to a cell of an open search.

        Args:
            shortest_burst: The fewest steps of a burst.
            seed: Fixes the choices.

        Returns:
            (n,) those lanes, and (n,) their cells, numbered through all searches. With no search
            left open, there are none.
        """
        state = self.searches, self._cells, self._pioneers, self.lanes
        return _assign(*state, shortest_burst, np.uint64(seed))

    def note(
        self,
        numbers: np.ndarray,
        is_measure: np.ndarray,
        rewards: np.ndarray,
        ended: np.ndarray,
        won: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take in one step of every lane.

        Args:
            numbers: (lanes, size) int32 observations.
            is_measure: (size,) int32: 1 for a measurement, and 0 for a number that is kept whole.
            rewards: (lanes,) rewards.
            ended: (lanes,) whether the episode ended.
            won: (lanes,) whether it ended in a success.

        Returns:
            (n,) the lanes that are in a new cell, or have come to a known one by a better way, and
            (n,) those cells, numbered through all searches.
        """
        first_move = len(self._earlier_moves) * len(self.lanes)
        self._earlier_moves.append(self.lanes["move"].astype(np.int32))
        _advance(self.searches, self.lanes, first_move, np.asarray(rewards, float), ended, won)
        tables = self._keys, self._numbers, self._feature_depths
        state = self.searches, self._cells, self._pioneers, self.lanes
        found = _file(*state, *tables, numbers, is_measure, ended)
        _close_spent(self.searches, self._cells.shape[1], self._most_steps, is_measure)
        return found

    def winning_moves(self, search: int) -> list[tuple[int, int]]:
        """The round and the lane of each step of the episode that a search won, if it won."""
        moves = []
        move = self.searches["last_move"].item(search)
        while move != NONE:
            round_, lane = divmod(move, len(self.lanes))
            moves.append((round_, lane))
            move = self._earlier_moves[round_].item(lane)
        return moves[::-1]


def compile_kernels() -> None:
    """Compile the archive's code now, or load it, so that no budget of time pays for that."""
    archive = Archive(count=1, num_lanes=1, capacity=2, most_steps=1)
    archive.assign(shortest_burst=1, seed=0)
    numbers = np.zeros((1, 1), np.int32)
    archive.note(numbers, numbers[0], np.zeros(1), np.zeros(1, bool), np.zeros(1, bool))


@jit
def _advance(
    searches: np.ndarray,
    lanes: np.ndarray,
    first_move: int,
    rewards: np.ndarray,
    ended: np.ndarray,
    won: np.ndarray,
) -> None:
    for index in range(len(lanes)):
        lane = lanes[index]
        search = searches[lane.search]
        lane.move = first_move + index
        lane.depth += 1
        lane.total_reward += rewards[index]
        lane.steps_left = 0 if ended[index] else lane.steps_left - 1
        if not search.is_open:
            continue
        search.steps += 1
        if won[index]:
            search.last_move = lane.move
            search.earlier_return = lane.total_reward - rewards[index]
            search.is_open = False


@jit
def _file(
    searches: np.ndarray,
    cells: np.ndarray,
    pioneers: np.ndarray,
    lanes: np.ndarray,
    keys: np.ndarray,
    cell_numbers: np.ndarray,
    feature_depths: np.ndarray,
    numbers: np.ndarray,
    is_measure: np.ndarray,
    ended: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    capacity = cells.shape[1]
    found_lanes = np.empty(len(lanes), np.int64)
    found_cells = np.empty(len(lanes), np.int64)
    count = 0
    features = np.empty(len(is_measure), np.uint32)
    for index in range(len(lanes)):
        lane = lanes[index]
        search = searches[lane.search]
        if ended[index] or not search.is_open or search.cells == capacity:
            continue

        key = _hash(numbers, index, is_measure, search.refinements, features)
        slot = key & (2 * capacity - 1)
        while keys[lane.search, slot] != 0 and keys[lane.search, slot] != key:
            slot = (slot + 1) & (2 * capacity - 1)
        is_new = keys[lane.search, slot] == 0
        if is_new:
            keys[lane.search, slot] = key
            cell_numbers[lane.search, slot] = search.cells
            search.cells += 1
            search.last_news = search.steps

        number = cell_numbers[lane.search, slot]
        cell = cells[lane.search, number]
        gain = lane.total_reward - cell.total_reward
        is_better = gain > _ROUND_OFF or (gain > -_ROUND_OFF and lane.depth < cell.depth)
        if not (is_new or is_better):
            continue
        cell.total_reward = lane.total_reward
        cell.move = lane.move
        cell.depth = lane.depth
        # A better way to a cell is also a better way to those beyond, which must hear of it.
        cell.visits = 0
        found_lanes[count] = index
        found_cells[count] = lane.search * capacity + number
        count += 1

        _hash(numbers, index, is_measure, _FEATURE_BITS, features)
        is_pioneer = False
        for feature in features:
            slot = feature % _FEATURE_SLOTS
            if lane.depth < feature_depths[lane.search, slot]:
                feature_depths[lane.search, slot] = lane.depth
                is_pioneer = True
        if is_pioneer and search.pioneers < capacity:
            pioneers[lane.search, search.pioneers] = number
            search.pioneers += 1
    return found_lanes[:count], found_cells[:count]


@jit
def _hash(
    numbers: np.ndarray, lane: int, is_measure: np.ndarray, bits: int, features: np.ndarray
) -> np.uint32:
    """Write a hash of each of a lane's features, with so many fine bits, and give one of them all.

    It is in 32-bit arithmetic, which vector units have.
    """
    key = np.uint32(0)
    dropped = np.int32(FINE_BITS - bits)
    for place in range(len(features)):
        number = numbers[lane, place]
        value = np.uint32(number >> dropped if is_measure[place] else number)
        mix = np.uint32(value * np.uint32(0x85EBCA6B) + np.uint32(place) * np.uint32(0x9E3779B1))
        mix = np.uint32(np.uint32(mix ^ mix >> np.uint32(15)) * np.uint32(0xC2B2AE35))
        features[place] = mix ^ mix >> np.uint32(16)
        key = np.uint32(key + features[place])
    return max(key, np.uint32(1))  # 0 marks a free slot


@jit
def _close_spent(
    searches: np.ndarray, capacity: int, most_steps: int, is_measure: np.ndarray
) -> None:
    for search in searches:
        if search.steps - search.last_news > _PATIENCE + _PATIENCE_PER_CELL * search.cells:
            # The old cells stay. If the last bit did not even double them, it told nothing apart.
            has_helped = search.cells > 2 * search.coarser_cells or search.refinements > 1
            if is_measure.any() and has_helped and search.refinements < FINE_BITS:
                search.refinements += 1
                search.coarser_cells = search.cells
                search.last_news = search.steps
            else:
                search.is_open = False
        if search.steps >= most_steps or search.cells == capacity:
            search.is_open = False


@jit
def _assign(
    searches: np.ndarray,
    cells: np.ndarray,
    pioneers: np.ndarray,
    lanes: np.ndarray,
    shortest_burst: int,
    seed: np.uint64,
) -> tuple[np.ndarray, np.ndarray]:
    still_open = np.array([index for index in range(len(searches)) if searches[index].is_open])
    sent_lanes = np.empty(len(lanes), np.int64)
    sent_cells = np.empty(len(lanes), np.int64)
    stream = np.full(1, seed)
    count = 0
    for index in range(len(lanes) if len(still_open) else 0):
        lane = lanes[index]
        if lane.steps_left > 0 and searches[lane.search].is_open:
            continue
        lane.search = still_open[index % len(still_open)]
        search = searches[lane.search]

        among_pioneers = _uniform(stream) < _PIONEER_SHARE
        favours_recent = _uniform(stream) < _RECENT_SHARE
        size = search.pioneers if among_pioneers else search.cells
        # For recent cells, each doubling of the age is about as likely as the next.
        doublings = np.log2(size) if favours_recent else 0.0
        chosen = NONE
        for _ in range(_TOURNAMENT):
            span = size >> int(_uniform(stream) * doublings)
            number = size - 1 - int(_uniform(stream) * span)
            if among_pioneers:
                number = pioneers[lane.search, number]
            visits = cells[lane.search, number].visits
            if chosen == NONE or visits < cells[lane.search, chosen].visits:
                chosen = number

        cell = cells[lane.search, chosen]
        cell.visits += 1
        lane.total_reward = cell.total_reward
        lane.move = cell.move
        lane.depth = cell.depth
        lane.turn = chosen + cell.visits
        # Short bursts give short paths. A few long ones cross places that all look alike.
        lane.steps_left = int(min(shortest_burst / np.sqrt(_uniform(stream)), _LONGEST_BURST))
        sent_lanes[count] = index
        sent_cells[count] = lane.search * cells.shape[1] + chosen
        count += 1
    return sent_lanes[:count], sent_cells[:count]


@jit(inline="always")
def _uniform(stream: np.ndarray) -> float:
    """A draw between 0 and 1. Numba's own generator belongs to the user's game."""
    stream[0] += _GOLDEN
    bits = stream[0]  # SplitMix64 (Steele et al., 2014)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return ((bits >> np.uint64(12)) + 0.5) / 2**52
