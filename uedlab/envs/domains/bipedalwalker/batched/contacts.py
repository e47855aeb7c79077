"""Contacts between the legs and the ground, for a block of lanes.

After the joints' rows, a block has slots. In each lane a slot holds one manifold, of any leg, or
none if its `BODY` is 0. The hull needs none, since its first touch ends the episode.
"""

import numpy as np

from uedlab.envs.domains.bipedalwalker.batched.joints import triple
from uedlab.envs.domains.bipedalwalker.batched.simd import (
    Wide,
    clamp,
    cos_sin,
    kernel,
    least,
    load,
    most,
    spread,
    store,
    where,
)
from uedlab.envs.domains.bipedalwalker.batched.walker import (
    FRICTION,
    INVERSE_INERTIA,
    INVERSE_MASS,
    NUM_BODIES,
    SKIN,
    SLOP,
    VX,
    X,
)

# A manifold is a face, as its normal and a point on it, and one or two points of the other shape.
# What belongs to the body is in the body's frame. `ON_BODY` says whether the face does.
BODY, ON_BODY, COUNT, NORMAL_X, NORMAL_Y, FACE_X, FACE_Y, POINTS = range(8)
# Each point's rows, from `POINTS` on: its place, and its impulses.
POINT_X, POINT_Y, PRESSURE, GRIP = range(POINT_ROWS := 4)
MANIFOLD_ROWS = POINTS + 2 * POINT_ROWS
# The normal from the ground to the body; the body's inverse mass and inertia; the points' matrix
# and its inverse; and the inverses of its diagonal.
_NX, _NY, _MASS, _INERTIA, _K11, _K12, _K22, _I11, _I12, _I22, _M1, _M2, _LEVERS = range(
    MANIFOLD_ROWS, MANIFOLD_ROWS + 13
)
# From `_LEVERS` on, for each point: its levers across and along the ground, and its mass along it.
SLOT_ROWS = _LEVERS + 6
_MOST_CONDITION = 1000
_MOST_CORRECTION = 0.2


@kernel(forceinline=True)
def _of_body(block: np.ndarray, body: Wide, first: int) -> tuple[Wide, Wide, Wide]:
    """Three rows of each lane's own body."""
    x, y, turn = triple(block, 6 + first)
    for other in range(2, NUM_BODIES):
        ox, oy, other_turn = triple(block, 6 * other + first)
        is_it = body == other
        x = where(is_it, ox, x)
        y = where(is_it, oy, y)
        turn = where(is_it, other_turn, turn)
    return x, y, turn


@kernel(forceinline=True)
def _to_body(block: np.ndarray, body: Wide, first: int, x: Wide, y: Wide, turn: Wide) -> None:
    for other in range(1, NUM_BODIES):
        row = 6 * other + first
        is_it = body == other
        store(block, row, where(is_it, x, load(block, row)))
        store(block, row + 1, where(is_it, y, load(block, row + 1)))
        store(block, row + 2, where(is_it, turn, load(block, row + 2)))


@kernel(forceinline=True)
def _inverse_masses(body: Wide) -> tuple[Wide, Wide]:
    is_thigh = (body - 2) * (body - 2) == 1
    mass = where(is_thigh, INVERSE_MASS[1], INVERSE_MASS[2])
    return mass, where(is_thigh, INVERSE_INERTIA[1], INVERSE_INERTIA[2])


@kernel(forceinline=True)
def _locate(
    block: np.ndarray, at: int, point: int, x: Wide, y: Wide, angle: Wide
) -> tuple[Wide, Wide, Wide, Wide, Wide]:
    """With the body at this pose: the normal, the point from its centre, and the outlines' gap."""
    cos, sin = cos_sin(angle)
    on_body = load(block, at + ON_BODY) > 0
    row = at + POINTS + point * POINT_ROWS
    nx, ny, fx = triple(block, at + NORMAL_X)
    fy = load(block, at + FACE_Y)
    px, py = load(block, row + POINT_X), load(block, row + POINT_Y)
    # Of the face's point and the other shape's, one turns with the body and one is the ground's.
    own_x, own_y = where(on_body, fx, px), where(on_body, fy, py)
    own_x, own_y = cos * own_x - sin * own_y, sin * own_x + cos * own_y
    ground_x, ground_y = where(on_body, px, fx) - x, where(on_body, py, fy) - y
    nx, ny = where(on_body, sin * ny - cos * nx, nx), where(on_body, -1 * sin * nx - cos * ny, ny)
    gap = (own_x - ground_x) * nx + (own_y - ground_y) * ny
    return nx, ny, where(on_body, ground_x, own_x), where(on_body, ground_y, own_y), gap


@kernel()
def start_contact(block: np.ndarray, at: int) -> None:
    """Work out what stays fixed through a step, and apply the impulses that the slot came with."""
    body, on_body, count = triple(block, at + BODY)
    x, y, angle = _of_body(block, body, X)
    mass, inertia = _inverse_masses(body)
    for point in range(2):
        nx, ny, rx, ry, gap = _locate(block, at, point, x, y, angle)
        halfway = (on_body - 0.5) * gap  # the impulse acts midway between the outlines
        along = -1 * (rx * nx + ry * ny + halfway)
        store(block, at + _LEVERS + 3 * point, rx * ny - ry * nx)
        store(block, at + _LEVERS + 3 * point + 1, along)
        store(block, at + _LEVERS + 3 * point + 2, 1 / (mass + inertia * along * along))
    r1, r2 = load(block, at + _LEVERS), load(block, at + _LEVERS + 3)
    k11 = mass + inertia * r1 * r1
    k12 = mass + inertia * r1 * r2
    k22 = mass + inertia * r2 * r2
    determinant = k11 * k22 - k12 * k12
    # Two points that nearly coincide count as the first alone.
    is_pair = where(count > 1, _MOST_CONDITION * determinant - k11 * k11, 0) > 0
    k12 = where(is_pair, k12, 0)
    scale = where(is_pair, 1 / determinant, 0)
    i11 = where(is_pair, k22 * scale, 1 / k11)
    m2 = where(is_pair, 1 / k22, 0)
    fixed = nx, ny, mass, inertia, k11, k12, k22, i11, -1 * k12 * scale, k11 * scale, 1 / k11, m2
    for row, value in enumerate(fixed):
        store(block, at + _NX + row, value)
    second = at + POINTS + POINT_ROWS
    for row in (second + PRESSURE, second + GRIP):
        store(block, row, where(is_pair, load(block, row), 0))
    vx, vy, spin = _of_body(block, body, VX)
    for point in range(2):
        row = at + POINTS + point * POINT_ROWS
        across, along, _ = triple(block, at + _LEVERS + 3 * point)
        pressure = load(block, row + PRESSURE)
        grip = load(block, row + GRIP)
        vx, vy = vx + mass * (pressure * nx + grip * ny), vy + mass * (pressure * ny - grip * nx)
        spin += inertia * (pressure * across + grip * along)
    _to_body(block, body, VX, vx, vy, spin)


@kernel(forceinline=True)
def solve_contact(block: np.ndarray, at: int) -> None:
    """One iteration: friction at each point, then both points' pressures together."""
    body = load(block, at + BODY)
    vx, vy, spin = _of_body(block, body, VX)
    nx, ny, mass = triple(block, at + _NX)
    inertia = load(block, at + _INERTIA)
    rise = vx * nx + vy * ny
    slide = vx * ny - vy * nx
    gripped = spread(0)
    for point in range(2):
        row = at + POINTS + point * POINT_ROWS
        _, along, own_mass = triple(block, at + _LEVERS + 3 * point)
        old = load(block, row + GRIP)
        bound = FRICTION * load(block, row + PRESSURE)
        new = clamp(old - own_mass * (slide + spin * along), -1 * bound, bound)
        store(block, row + GRIP, new)
        slide += mass * (new - old)
        spin += inertia * along * (new - old)
        gripped += new - old

    # The pressures that stop both points without pulling: those of the pair if neither is
    # negative, and else of the one point that still presses.
    first, second = at + POINTS + PRESSURE, at + POINTS + POINT_ROWS + PRESSURE
    old1 = load(block, first)
    old2 = load(block, second)
    r1 = load(block, at + _LEVERS)
    r2 = load(block, at + _LEVERS + 3)
    k11, k12, k22 = triple(block, at + _K11)
    i11, i12, i22 = triple(block, at + _I11)
    b1, b2 = k11 * old1 + k12 * old2 - rise - spin * r1, k12 * old1 + k22 * old2 - rise - spin * r2
    pair1, pair2 = i11 * b1 + i12 * b2, i12 * b1 + i22 * b2
    alone1, alone2 = most(b1 * load(block, at + _M1), 0), most(b2 * load(block, at + _M2), 0)
    is_pair = least(pair1, pair2) >= 0
    is_first = k12 * alone1 >= b2
    new1 = where(is_pair, pair1, where(is_first, alone1, 0))
    new2 = where(is_pair, pair2, where(is_first, 0, alone2))
    store(block, first, new1)
    store(block, second, new2)
    pressed = new1 - old1 + (new2 - old2)
    spin += inertia * (r1 * (new1 - old1) + r2 * (new2 - old2))
    vx, vy = vx + mass * (pressed * nx + gripped * ny), vy + mass * (pressed * ny - gripped * nx)
    _to_body(block, body, VX, vx, vy, spin)


@kernel(forceinline=True)
def correct_contact(block: np.ndarray, at: int, going: Wide, share: float) -> Wide:
    """Undo `share` of each point's overlap, in the lanes where `going` is 1.

    Returns:
        The deepest overlap that it met.
    """
    body, _, count = triple(block, at + BODY)
    x, y, angle = _of_body(block, body, X)
    mass, inertia = _inverse_masses(body)
    deepest = spread(0)
    for point in range(2):
        nx, ny, rx, ry, gap = _locate(block, at, point, x, y, angle)
        overlap = where(count > point, SKIN - gap, 0)
        lever = rx * ny - ry * nx
        deepest = most(deepest, overlap)
        push = most(least(share * (overlap - SLOP), _MOST_CORRECTION), 0) * going
        push /= mass + inertia * lever * lever
        x += mass * push * nx
        y += mass * push * ny
        angle += inertia * lever * push
    _to_body(block, body, X, x, y, angle)
    return deepest
