"""Sokoban as Mead et al. (2025) pose it: the agent turns, sees a small window, and may restart.

A level is (height, width) of bits. All that lies outside it is wall.
"""

import numpy as np

WALL = 1
BOX = 2
TARGET = 4
AGENT = 8
# The agent's cell also holds its heading times this.
HEADING = 16
# The most cells along a side of a level, and of the agent's window.
LARGEST_SIDE = 512
EAST, SOUTH, WEST, NORTH = range(4)
LEFT, RIGHT, FORWARD, NOTHING, RESTART = range(5)
DOWN = (0, 1, 0, -1)
ACROSS = (1, 0, -1, 0)
# A state has the cells as they are, the level, and four numbers in the corner of a third layer.
NOW, START, NUMBERS = range(3)
ROW = (2, 0, 0)
COLUMN = (2, 0, 1)
FACING = (2, 1, 0)
TIME = (2, 1, 1)


def generate(
    rng: np.random.Generator, side: int = 9, most_boxes: int = 10, screened: bool = False
) -> np.ndarray:
    """Walls, boxes and targets at random. `screened` draws again while some box is stuck."""
    if side > LARGEST_SIDE:
        raise ValueError(f"`side` must be at most {LARGEST_SIDE}")
    cells = side * side
    walls = round(15 * side * side / 81)
    if side < 3 or not 1 <= most_boxes <= (cells - walls - 1) // 2:
        raise ValueError(f"a side of {side} has no room for 1 to {most_boxes} boxes")
    while True:
        draws = rng.random((4, cells))
        level = np.zeros(cells, np.uint8)
        level[(draws[0, :walls] * cells).astype(int)] = WALL
        count = 1 + int(draws[0, -1] * most_boxes)
        boxes, targets = (draws[1:3] + level).argsort()[:, :count]
        level[boxes] = BOX
        level[targets] |= TARGET
        level[(draws[3] + level).argmin()] = AGENT + HEADING * int(draws[0, -2] * 4)
        if not (screened and has_stuck_box(level.reshape(side, side))):
            return level.reshape(side, side)


def mutate(level: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Nothing, a toggled wall, one more box and target, or one fewer of each."""
    cells = level.reshape(-1)
    (kind, *shares) = rng.random(3).tolist()
    if kind < 0.25:
        return level
    if kind < 0.5:
        options = [cells <= WALL]
        bits = [WALL]
    elif kind < 0.75:
        bits = [BOX, TARGET]
        options = [cells & (WALL | AGENT | bit) == 0 for bit in bits]
    else:
        bits = [BOX, TARGET]
        options = [cells & bit > 0 for bit in bits]
    places = [option.nonzero()[0] for option in options]
    if all(map(len, places)):
        for own, bit, share in zip(places, bits, shares, strict=False):
            cells[own[int(share * len(own))]] ^= bit
    return cells.reshape(level.shape)


def has_stuck_box(level: np.ndarray) -> bool:
    """Whether some box could reach no target even if it were alone."""
    free = {(y, x) for y, x in np.argwhere(level & WALL == 0).tolist()}
    reached = [(y, x) for y, x in np.argwhere(level & TARGET).tolist()]
    for y, x in reached:  # pull a box away from the targets; the list grows
        for dy, dx in zip(DOWN, ACROSS, strict=True):
            box = y + dy, x + dx
            if box in free and (y + 2 * dy, x + 2 * dx) in free and box not in reached:
                reached.append(box)
    return any((y, x) not in reached for y, x in np.argwhere(level & BOX).tolist())


def reset(level: np.ndarray) -> np.ndarray:
    state = np.zeros((3, level.shape[0], level.shape[1]), np.int32)
    for y in range(level.shape[0]):
        for x in range(level.shape[1]):
            state[START, y, x] = level[y, x]
    _restart(state)
    return state


def step(state: np.ndarray, action: int, max_steps: int = 250) -> tuple[float, bool, bool]:
    state[TIME] += 1
    if action in (LEFT, RIGHT):
        state[FACING] = (state[FACING] + 2 * action + 3) % 4
    elif action == FORWARD:
        dy, dx = DOWN[state[FACING]], ACROSS[state[FACING]]
        y, x = state[ROW] + dy, state[COLUMN] + dx
        if _cell(state, y, x) & BOX and not _cell(state, y + dy, x + dx) & (WALL | BOX):
            state[NOW, y, x] -= BOX
            state[NOW, y + dy, x + dx] += BOX
        if not _cell(state, y, x) & (WALL | BOX):
            state[ROW] = y
            state[COLUMN] = x
    elif action == RESTART:
        _restart(state)
    placed = astray = 0
    for y in range(state.shape[1]):
        for x in range(state.shape[2]):
            placed += state[NOW, y, x] == BOX | TARGET
            astray += state[NOW, y, x] == BOX or state[NOW, y, x] == TARGET
    won = placed > 0 and astray == 0
    return won * (1 - 0.9 * state[TIME] / max_steps), won or state[TIME] == max_steps, won


def observe(state: np.ndarray, view: int = 5) -> np.ndarray:
    """Planes of walls, boxes and targets, each [column, row] facing up, and then the heading."""
    if not 1 <= view <= LARGEST_SIDE:
        raise ValueError("`view` must be from 1 to 512")  # compiled code takes only fixed messages
    seen = np.zeros(3 * view * view + 4, np.bool_)
    facing = state[FACING]
    for column in range(view):
        for row in range(view):
            ahead = view - 1 - row
            right = column - view // 2
            y = state[ROW] + ahead * DOWN[facing] + right * ACROSS[facing]
            x = state[COLUMN] + ahead * ACROSS[facing] - right * DOWN[facing]
            cell = _cell(state, y, x)
            for plane in range(3):
                seen[(plane * view + column) * view + row] = cell >> plane & 1
    seen[3 * view * view + facing] = True
    return seen


def _cell(state: np.ndarray, y: int, x: int) -> int:
    return state[NOW, y, x] if 0 <= y < state.shape[1] and 0 <= x < state.shape[2] else WALL


def _restart(state: np.ndarray) -> None:
    for y in range(state.shape[1]):
        for x in range(state.shape[2]):
            state[NOW, y, x] = state[START, y, x] % AGENT
            if state[START, y, x] & AGENT:
                state[ROW], state[COLUMN], state[FACING] = y, x, state[START, y, x] // HEADING
