"""The key maze's cells and step rule."""

from uedlab.envs.grid.world import COMMON_CELLS, FORWARD, GOAL, WALL, WON, Cell, Effect, World

KEY, DOOR = 8, 9
# How those two look later. No level holds them.
TAKEN_KEY, OPEN_DOOR = 10, 11
NO_KEY, KEY_HELD, DOOR_OPEN = range(3)
OPEN = 3


def _rule(phase: int, action: int, ahead: int) -> Effect:
    if action == OPEN:
        return Effect(phase=DOOR_OPEN) if (phase, ahead) == (KEY_HELD, DOOR) else Effect()
    assert action == FORWARD
    if ahead == GOAL:
        return Effect(ending=WON)
    if ahead == KEY:
        return Effect(moves=True, phase=max(phase, KEY_HELD))
    return Effect(moves=ahead != WALL and (ahead != DOOR or phase == DOOR_OPEN))


def _looks(phase: int, cell: int) -> int:
    if cell == KEY and phase != NO_KEY:
        return TAKEN_KEY
    return OPEN_DOOR if (cell, phase) == (DOOR, DOOR_OPEN) else cell


_GOLD = "#d9950b"
_CELLS = {
    **COMMON_CELLS,
    DOOR: Cell("door", "D", (4, 1, 0), _GOLD, "door", is_piece=True),
    KEY: Cell("key", "K", (5, 1, 0), _GOLD, "key", is_piece=True),
    TAKEN_KEY: Cell("taken key", "", (5, 2, 0), "#e9e2cd", "key", shows_underfoot=True),
    OPEN_DOOR: Cell("open door", "", (4, 2, 0), _GOLD, "frame", shows_underfoot=True),
}
KEY_MAZE = World(_CELLS, 4, _rule, num_phases=3, looks=_looks)
