"""Terrain as a picture."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from uedlab.envs.bipedalwalker.terrain import Terrain

Polygon = Sequence[tuple[float, float]]
_SKY, _GROUND, _OBSTACLE = "#e4ecf6", "#6a9a52", "#414a5a"
_LIMBS = ("#e08a97", "#e08a97", "#d6334a", "#d6334a", "#6b3fa0")  # far leg, near leg, hull
_FAR_BELOW = -1000


def _draw(
    terrain: Terrain,
    limbs: Sequence[Polygon],
    left: float,
    middle: float,
    scale: float,
    size: tuple[int, int],
) -> np.ndarray:
    ends = [(terrain.points[-1][0], _FAR_BELOW), (terrain.points[0][0], _FAR_BELOW)]
    shapes: list[tuple[Polygon, str]] = [([*terrain.points, *ends], _GROUND)]
    shapes += [([(a, b), (c, b), (c, d), (a, d)], _OBSTACLE) for a, b, c, d in terrain.boxes]
    image = Image.new("RGB", size, _SKY)
    for polygon, colour in (*shapes, *zip(limbs, _LIMBS, strict=False)):
        pixels = [((x - left) * scale, size[1] / 2 - (y - middle) * scale) for x, y in polygon]
        ImageDraw.Draw(image).polygon(pixels, colour)
    return np.asarray(image)


def overview(terrain: Terrain) -> np.ndarray:
    heights = [y for _, y in terrain.points]
    height = int(max(max(heights) - min(heights) + 8, 16) * 6)
    return _draw(terrain, (), 0, (max(heights) + min(heights)) / 2, 6, (556, height))


def close_up(terrain: Terrain, limbs: Sequence[Polygon], x: float, y: float) -> np.ndarray:
    return _draw(terrain, limbs, x - 4, y, 24, (400, 240))
