"""The driver's 96 x 96 view, drawn straight at that size as indices into `PALETTE`.

Positions are on dcd's 1000 x 800 canvas, y up. A pixel takes the colour at its centre.
"""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from uedlab.util.jit import jit

SIDE = 96
DASHBOARD_TOP = 84
BLACK, GRASS, LIGHT_GRASS, ROAD, _, _, WHITE, RED, STRIPE, HULL, BLUE, VIOLET, GREEN = range(13)
PALETTE = np.array(
    [
        *((0, 0, 0), (102, 204, 102), (102, 230, 102), (102,) * 3, (105,) * 3, (107,) * 3),
        *((255,) * 3, (255, 0, 0), (76,) * 3, (204, 0, 0), (0, 0, 255), (51, 0, 255), (0, 255, 0)),
    ],
    np.uint8,
)
# The columns of `bodies`, whose rows are the four wheels and then the hull.
X, Y, ANGLE, OMEGA, PHASE = range(5)
# x, y and the angle by which the world is turned.
Camera = tuple[float, float, float]

_ZOOM = 16.2
_PER_X = SIDE / 1000
_PER_Y = SIDE / 800
_VISIBLE_RADIUS = 70.0  # the canvas's far corner, plus a road's width
_WHEEL_HALF_WIDTH = 0.28
_WHEEL_RADIUS = 0.54
# Two columns by five rows for 0 to 9, then the minus sign.
_GLYPHS = np.array(
    [
        [int(bit) for bit in glyph]
        for glyph in (
            *("1111111111", "0111010101", "1101111011", "1101110111", "1011110101", "1110110111"),
            *("1010111111", "1101010101", "1111001111", "1111110101", "0000110000"),
        )
    ]
).reshape(-1, 5, 2)
_kernel = jit(error_model="numpy")
# These make no arrays, and counting references to their arguments would take longer than they do.
_helper = register_jitable(_nrt=False, error_model="numpy")


@_helper
def _fill(image: np.ndarray, corners: Any, colour: int) -> None:
    """A convex polygon, given as (column, row) pairs."""
    top, bottom = np.inf, -np.inf
    for k in range(len(corners)):
        top, bottom = min(top, corners[k][1]), max(bottom, corners[k][1])
    for row in range(max(math.ceil(top), 0), min(math.ceil(bottom), SIDE)):
        left, right = np.inf, -np.inf
        x0, y0 = corners[-1][0], corners[-1][1]
        for k in range(len(corners)):
            x1, y1 = corners[k][0], corners[k][1]
            if (y0 <= row) != (y1 <= row):
                crossing = x0 + (row - y0) * (x1 - x0) / (y1 - y0)
                left, right = min(left, crossing), max(right, crossing)
            x0, y0 = x1, y1
        if left < right:
            for column in range(max(math.ceil(left), 0), min(math.ceil(right), SIDE)):
                image[np.uint32(row), np.uint32(column)] = colour


@_kernel
def _view_of(x: float, y: float, angle: float, camera: Camera) -> tuple[float, ...]:
    """The affine map to (column, row) from the frame of a body at this pose."""
    cos, sin = _ZOOM * math.cos(camera[2]), _ZOOM * math.sin(camera[2])
    x, y = x - camera[0], y - camera[1]
    column = (500 + cos * x - sin * y) * _PER_X - 0.5
    row = 95.5 - (200 + sin * x + cos * y) * _PER_Y
    cos, sin = _ZOOM * math.cos(camera[2] + angle), _ZOOM * math.sin(camera[2] + angle)
    return cos * _PER_X, -sin * _PER_X, column, -sin * _PER_Y, -cos * _PER_Y, row


@_helper
def _pixel(x: float, y: float, view: tuple[float, ...]) -> tuple[float, float]:
    return view[0] * x + view[1] * y + view[2], view[3] * x + view[4] * y + view[5]


@_helper
def _quad(image: np.ndarray, points: Any, view: tuple[float, ...], colour: int) -> None:
    """As two triangles, since a tile in a tight bend crosses itself."""
    a, b = _pixel(points[0][0], points[0][1], view), _pixel(points[1][0], points[1][1], view)
    c = _pixel(points[2][0], points[2][1], view)
    d = _pixel(points[3][0], points[3][1], view)
    if max(a[0], b[0], c[0], d[0]) > -1 and min(a[0], b[0], c[0], d[0]) < SIDE:
        _fill(image, (a, b, c), colour)
        _fill(image, (a, c, d), colour)


@_kernel
def _ground(image: np.ndarray, camera: Camera, playfield: float) -> None:
    scale = 20 / playfield  # to units of one square
    cos, sin = math.cos(camera[2]) * scale / _ZOOM, math.sin(camera[2]) * scale / _ZOOM
    for row in range(DASHBOARD_TOP):
        up = (95.5 - row) / _PER_Y - 200
        for column in range(SIDE):
            right = (column + 0.5) * (1 / _PER_X) - 500
            x = camera[0] * scale + cos * right + sin * up
            y = camera[1] * scale - sin * right + cos * up
            odd = (np.int32(np.floor(x)) | np.int32(np.floor(y))) & 1
            image[row, column] = (LIGHT_GRASS - odd) * ((abs(x) <= 20) & (abs(y) <= 20))


@_kernel
def draw_scene(
    image: np.ndarray,
    camera: Camera,
    playfield: float,
    tiles: np.ndarray,
    colours: np.ndarray,
    kerbs: np.ndarray,
    has_kerb: np.ndarray,
) -> None:
    _ground(image, camera, playfield)
    view = _view_of(0.0, 0.0, 0.0, camera)
    for i in range(len(tiles)):
        x, y = tiles[i, 0, 0], tiles[i, 0, 1]
        reach = _VISIBLE_RADIUS + abs(tiles[i, 3, 0] - x) + abs(tiles[i, 3, 1] - y)
        if abs(x - camera[0]) < reach and abs(y - camera[1]) < reach:
            _quad(image, tiles[i], view, colours[i])
            if has_kerb[i]:
                _quad(image, kerbs[i], view, WHITE + i % 2)


@_kernel
def any_well_in_view(nodes: np.ndarray, camera: Camera) -> bool:
    """Whether a node is at least half a road's width from every edge of the scene."""
    view = _view_of(0.0, 0.0, 0.0, camera)
    for k in range(len(nodes)):
        column, row = _pixel(nodes[k, 0], nodes[k, 1], view)
        if 11 < column < SIDE - 12 and 13 < row < DASHBOARD_TOP - 14:
            return True
    return False


@_kernel
def _band(
    image: np.ndarray, view: tuple[float, ...], front: float, back: float, colour: int
) -> None:
    """Across a wheel, between two shares of its radius."""
    x = _WHEEL_HALF_WIDTH
    front = front * _WHEEL_RADIUS
    back = back * _WHEEL_RADIUS
    _quad(image, ((-x, front), (x, front), (x, back), (-x, back)), view, colour)


@_kernel
def draw_car(image: np.ndarray, camera: Camera, bodies: np.ndarray, hull: np.ndarray) -> None:
    """`hull` is convex polygons, padded to one length by repeating a corner."""
    for wheel in bodies[:4]:
        view = _view_of(wheel[X], wheel[Y], wheel[ANGLE], camera)
        _band(image, view, 1.0, -1.0, BLACK)
        first, second = wheel[PHASE], wheel[PHASE] + 1.2
        if min(math.sin(first), math.sin(second)) <= 0:  # else the stripe is underneath
            _band(image, view, _stripe_edge(first), _stripe_edge(second), STRIPE)
    view = _view_of(bodies[4, X], bodies[4, Y], bodies[4, ANGLE], camera)
    corners = np.empty_like(hull[0])
    for polygon in hull:
        for k in range(len(polygon)):
            corners[k, 0], corners[k, 1] = _pixel(polygon[k, 0], polygon[k, 1], view)
        _fill(image, corners, HULL)


@_kernel
def _stripe_edge(phase: float) -> float:
    return math.copysign(1.0, math.cos(phase)) if math.sin(phase) > 0 else math.cos(phase)


@_kernel
def _bar(image: np.ndarray, x: float, y: float, width: float, height: float, colour: int) -> None:
    canvas = (x, y), (x + width, y), (x + width, y + height), (x, y + height)
    _quad(image, canvas, (_PER_X, 0.0, -0.5, 0.0, -_PER_Y, 95.5), colour)


@_kernel
def draw_dashboard(image: np.ndarray, bodies: np.ndarray, speed: float, steering: float) -> None:
    image[DASHBOARD_TOP:] = BLACK
    _bar(image, 125.0, 20.0, 25.0, 0.4 * speed, WHITE)
    for k in range(4):
        _bar(image, 175.0 + 25 * k, 20.0, 25.0, 0.2 * bodies[k, OMEGA], BLUE + k // 2)
    _bar(image, 500.0, 40.0, -250 * steering, 40.0, GREEN)
    _bar(image, 750.0, 40.0, -20 * bodies[4, OMEGA], 40.0, RED)


@_kernel
def draw_score(image: np.ndarray, score: int) -> None:
    for place in range(4):
        glyph = 10 if place == 0 and score < 0 else abs(score) // 10 ** (3 - place) % 10
        for row in range(5):
            for column in range(2):
                if _GLYPHS[glyph, row, column]:
                    image[88 + row, 2 + 3 * place + column] = WHITE


@_kernel
def coloured(image: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Channels first."""
    result = np.empty((palette.shape[1], *image.shape), np.uint8)
    for channel in range(palette.shape[1]):
        shades = palette[:, channel].copy()
        for row in range(image.shape[0]):
            for column in range(image.shape[1]):
                result[channel, row, column] = shades[image[row, column]]
    return result


@_kernel
def mean_green(image: np.ndarray) -> float:
    total = 0
    for colour in image.ravel():
        total += PALETTE[colour, 1]
    return total / image.size
