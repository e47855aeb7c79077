"""The maze's cells, its step rule and its symbols in text."""

from functools import partial

from uedlab.envs.grid import text
from uedlab.envs.grid.world import (
    COMMON_CELLS,
    FORWARD,
    GOAL,
    GOES_ON,
    LOST,
    WALL,
    WON,
    Cell,
    Effect,
    World,
)

LAVA = 3


def _rule(phase: int, action: int, ahead: int) -> Effect:
    if action != FORWARD or ahead == WALL:
        return Effect()
    return Effect(moves=True, ending={GOAL: WON, LAVA: LOST}.get(ahead, GOES_ON))


MAZE = World({**COMMON_CELLS, LAVA: Cell("lava", "L", (9, 0, 0), "#f08a24")}, 7, _rule)


from_text = partial(text.from_text, MAZE)
to_text = partial(text.to_text, MAZE)
