"""A grid level as a picture."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from uedlab.envs.grid.world import FLOOR, START, WALL, Cell, World, is_start

_AGENT, _GRID_LINE, _VIEW, _TRAIL = "#d6334a", "#e2ded3", "#4d9de0", "#e58e9a"
_SMOOTHING = 4
# In pixels. Smaller cells have no grid lines, and pieces and the agent outgrow them.
_LEGIBLE_SIDE = 4


def picture(
    world: World, level: np.ndarray, view: np.ndarray | None = None, trail: Iterable[Any] = ()
) -> np.ndarray:
    """Draw a level.

    Args:
        world: It gives the cells' looks.
        level: (height, width) cell codes.
        view: (height, width) which cells the agent sees. They are tinted.
        trail: The (y, x) of the cells where it has been. They get a dot.

    Returns:
        (height, width, 3) uint8, at most 640 pixels a side.
    """
    height, width = level.shape
    side = int(np.clip(640 // max(height, width), 1, 16))
    tiles = _tiles(world, side)[level]
    if view is not None:
        tinted = view & (level <= WALL)
        tiles[tinted] = 0.72 * tiles[tinted] + 0.28 * np.array(ImageColor.getrgb(_VIEW))
    drawn = tiles.transpose(0, 2, 1, 3, 4).reshape(height * side, width * side, 3)
    drawn = with_trail(drawn, trail, side)
    if side < _LEGIBLE_SIDE:
        pieces = [(level == code, world.cells[code].colour) for code in world.pieces]
        for cells, colour in (*pieces, (is_start(level), _AGENT)):
            for place in np.argwhere(cells) * side:
                top, left = (place - 2).clip(min=0)
                bottom, right = place + side + 2
                drawn[top:bottom, left:right] = ImageColor.getrgb(colour)
    return drawn


def with_trail(drawn: np.ndarray, trail: Iterable[Any], side: int) -> np.ndarray:
    """Put a dot on each (y, x) cell of a picture whose cells are `side` pixels wide."""
    first = side * 3 // 8
    colour = ImageColor.getrgb(_TRAIL)
    for y, x in trail:
        drawn[y * side :, x * side :][first : side - first, first : side - first] = colour
    return drawn


@cache
def _tiles(world: World, side: int) -> np.ndarray:
    """One square picture per cell code."""
    large = side * _SMOOTHING
    floor = world.cells[FLOOR]
    tiles = []
    for code in range(len(world.channels)):
        tile = Image.new("RGB", (large, large), floor.colour)
        _draw(ImageDraw.Draw(tile), world.cells.get(code, floor), large, floor.colour)
        if START <= code < START + 4:
            east = [(0.15, 0.12), (0.92, 0.5), (0.15, 0.88)]
            ImageDraw.Draw(tile).polygon([(x * large, y * large) for x, y in east], _AGENT)
            tile = tile.rotate(-90 * (code - START))
        tile = tile.reduce(_SMOOTHING)
        if code == FLOOR and side >= _LEGIBLE_SIDE:
            ImageDraw.Draw(tile).line([(0, side), (0, 0), (side, 0)], _GRID_LINE)
        tiles.append(np.asarray(tile))
    return np.stack(tiles)


def _draw(pen: ImageDraw.ImageDraw, cell: Cell, side: int, floor: str) -> None:
    def box(*shares: float) -> list[float]:
        return [share * side for share in shares]

    if cell.shape == "key":
        pen.ellipse(box(0.25, 0.03, 0.75, 0.53), cell.colour)
        pen.ellipse(box(0.41, 0.19, 0.59, 0.37), floor)
        for part in ((0.41, 0.5, 0.59, 0.95), (0.59, 0.62, 0.78, 0.72), (0.59, 0.84, 0.78, 0.95)):
            pen.rectangle(box(*part), cell.colour)
        return
    pen.rectangle(box(0, 0, 1, 1), cell.colour)
    if cell.shape == "door":
        pen.ellipse(box(0.36, 0.22, 0.64, 0.5), floor)
        pen.polygon(box(0.5, 0.3, 0.65, 0.78, 0.35, 0.78), floor)
    elif cell.shape == "frame":
        pen.rectangle(box(0.14, 0.14, 0.86, 0.86), floor)
