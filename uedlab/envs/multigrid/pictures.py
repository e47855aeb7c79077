"""A maze as a picture."""

from functools import cache

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from uedlab.envs.multigrid.cells import FLOOR, GOAL, LAVA, START, WALL

_COLOURS = {FLOOR: "#f6f4ee", WALL: "#414a5a", GOAL: "#2fa866", LAVA: "#f08a24"}
_AGENT, _GRID_LINE = "#d6334a", "#e2ded3"
_SMOOTHING = 4
# In pixels. Smaller cells have no grid lines, and the goal and the agent outgrow them.
_LEGIBLE_SIDE = 4


def picture(level: np.ndarray) -> np.ndarray:
    """(height, width, 3) uint8, at most 640 pixels a side."""
    height, width = level.shape
    side = int(np.clip(640 // max(height, width), 1, 16))
    drawn = _tiles(side)[level].transpose(0, 2, 1, 3, 4).reshape(height * side, width * side, 3)
    if side < _LEGIBLE_SIDE:
        for cells, colour in ((level == GOAL, _COLOURS[GOAL]), (level >= START, _AGENT)):
            for place in np.argwhere(cells) * side:
                (top, left), (bottom, right) = (place - 2).clip(min=0), place + side + 2
                drawn[top:bottom, left:right] = ImageColor.getrgb(colour)
    return drawn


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
        if code == FLOOR and side >= _LEGIBLE_SIDE:
            ImageDraw.Draw(tile).line([(0, side), (0, 0), (side, 0)], _GRID_LINE)
        tiles.append(np.asarray(tile))
    return np.stack(tiles)
