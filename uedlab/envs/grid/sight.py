"""What an agent sees past walls, by MiniGrid's rule, which the mazes follow too.

The agent stands in the middle of the view's nearest row. Sight spreads sideways along a row, and
from there to the row beyond. A set of a row's cells is a number, with bit i for the i-th cell.
"""

import numpy as np

from uedlab.util.jit import jit

# A row's bits must fit one number.
WIDEST_VIEW = 61


@jit(inline="always")
def spread_sight(reached: int, clear: int) -> tuple[int, int]:
    """Follow sight through one row of a view.

    Args:
        reached: The cells that sight enters from the nearer row.
        clear: The cells that it can pass through.

    Returns:
        The row's visible cells, and the cells that sight enters in the row beyond. Both may have
        the bit just past the row's end, which means nothing.
    """
    while True:
        passed = reached & clear
        beyond = passed | passed << 1 | passed >> 1
        if reached | beyond == reached:
            return reached, beyond
        reached |= beyond


@jit
def hide(image: np.ndarray, is_clear: np.ndarray) -> None:
    """Zero the cells of a view that the agent cannot see.

    Args:
        image: (side, side, channels), from left to right and within that from far to near.
        is_clear: (side, side) whether sight passes through each cell.
    """
    side = len(image)
    reached = 1 << side // 2
    for row in range(side - 1, -1, -1):
        clear = 0
        for column in range(side):
            if is_clear[column, row]:
                clear |= 1 << column
        visible, reached = spread_sight(reached, clear)
        for column in range(side):
            if not visible >> column & 1:
                image[column, row] = 0
