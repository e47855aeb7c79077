"""A maze as a picture."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw

from uedlab.envs.multigrid.cells import FLOOR, GOAL, LAVA, START, WALL

_COLOURS = {FLOOR: "#f6f4ee", WALL: "#414a5a", GOAL: "#2fa866", LAVA: "#f08a24"}
_AGENT, _GRID_LINE = "#d6334a", "#e2ded3"
_SMOOTHING = 4


def picture(level: np.ndarray) -> np.ndarray:
    height, width = level.shape
    side = int(np.clip(640 // max(height, width), 4, 16))
    return _tiles(side)[level].transpose(0, 2, 1, 3, 4).reshape(height * side, width * side, 3)


@cache
def _tiles(side: int) -> np.ndarray:
    """One square picture per cell code."""
    large = side * _SMOOTHING
    tiles = []
    for code in range(START + 4):
        tile = Image.new("RGB", (large, large), _COLOURS.get(code, _COLOURS[FLOOR]))
        if code >= START:
            east = [(0.15, 0.12), (0.92, 0.5), (0.15, 0.88)]
            ImageDraw.Draw(tile).polygon([(x * large, y * large) for x, y in east], _AGENT)
            tile = tile.rotate(-90 * (code - START))
        tile = tile.reduce(_SMOOTHING)
        if code == FLOOR:
            ImageDraw.Draw(tile).line([(0, side), (0, 0), (side, 0)], _GRID_LINE)
        tiles.append(np.asarray(tile))
    return np.stack(tiles)
