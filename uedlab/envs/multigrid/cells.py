"""A maze level is a uint8 array `level[y, x]` of these codes, outer wall included."""

import numpy as np

FLOOR, WALL, GOAL, LAVA = 0, 1, 2, 3
START = 4  # plus the heading: 0 east, 1 south, 2 west, 3 north

# One step forward, by heading.
DX = np.array([1, 0, -1, 0])
DY = np.array([0, 1, 0, -1])

# The three observation channels of each code.
CHANNELS = np.array(
    [(1, 0, 0), (2, 5, 0), (8, 1, 0), (9, 0, 0), *((10, 0, heading) for heading in range(4))],
    np.uint8,
)


def empty_rooms(count: int, size: int) -> np.ndarray:
    rooms = np.full((count, size, size), WALL, np.uint8)
    rooms[:, 1:-1, 1:-1] = FLOOR
    return rooms


def whole_grid_images(levels: np.ndarray) -> np.ndarray:
    """Observations of whole levels, indexed [level][x][y][channel]."""
    return CHANNELS[levels.transpose(0, 2, 1)]
