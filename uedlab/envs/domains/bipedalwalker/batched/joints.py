"""The four motor joints with limits, for a block of lanes.

A block is a (rows, WIDTH) float32 array: six rows for each body, then those of each joint.
"""

import numpy as np

from uedlab.envs.domains.bipedalwalker.batched.simd import (
    Wide,
    clamp,
    cos_sin,
    kernel,
    least,
    load,
    most,
    store,
    where,
)
from uedlab.envs.domains.bipedalwalker.batched.walker import (
    ANGLE,
    ANGULAR_SLOP,
    CHILD_ANCHOR,
    INVERSE_INERTIA,
    INVERSE_MASS,
    LOWER,
    NUM_BODIES,
    NUM_JOINTS,
    PARENT_ANCHORS,
    PARENTS,
    REST_ANGLES,
    SLOP,
    UPPER,
    VX,
    X,
)

# A joint's rows. The first five last from step to step: its impulses, and which limit it is at.
PIN_X, PIN_Y, LIMIT, MOTOR, SIDE, SPEED, MOST_MOTOR = range(7)
KEPT = 5
# The arms from both centres to the pin; the inverse of the pin's matrix; how the limit's impulse
# moves the pin; the limit's row of the whole inverse; the bounds on its impulse.
_AX, _AY, _BX, _BY, _XX, _XY, _YY, _ZX, _ZY, _LX, _LY, _LZ, _LOW, _HIGH = range(7, 21)
FIRST_JOINT = 6 * NUM_BODIES
JOINT_ROWS = 21
END_OF_JOINTS = FIRST_JOINT + NUM_JOINTS * JOINT_ROWS
_MOST_CORRECTION = np.radians(8)


@kernel(forceinline=True)
def triple(block: np.ndarray, row: int) -> tuple[Wide, Wide, Wide]:
    return load(block, row), load(block, row + 1), load(block, row + 2)


@kernel(forceinline=True)
def _push(block: np.ndarray, body: int, first: int, x: Wide, y: Wide, turn: Wide) -> None:
    """Apply an impulse to a body's velocity or its position, whose rows start at `first`."""
    row = 6 * body + first
    store(block, row, load(block, row) + INVERSE_MASS[body] * x)
    store(block, row + 1, load(block, row + 1) + INVERSE_MASS[body] * y)
    store(block, row + 2, load(block, row + 2) + INVERSE_INERTIA[body] * turn)


@kernel(forceinline=True)
def _push_apart(
    block: np.ndarray, joint: int, first: int, arms: tuple[Wide, ...], x: Wide, y: Wide, turn: Wide
) -> None:
    ax, ay, bx, by = arms
    _push(block, PARENTS[joint], first, -1 * x, -1 * y, ay * x - ax * y - turn)
    _push(block, joint + 1, first, x, y, bx * y - by * x + turn)


@kernel(forceinline=True)
def _arms(joint: int, parent_angle: Wide, child_angle: Wide) -> tuple[Wide, Wide, Wide, Wide]:
    cos, sin = cos_sin(parent_angle)
    anchor = PARENT_ANCHORS[joint]
    ax, ay = cos * anchor.real - sin * anchor.imag, sin * anchor.real + cos * anchor.imag
    cos, sin = cos_sin(child_angle)
    return ax, ay, -CHILD_ANCHOR * sin, CHILD_ANCHOR * cos


@kernel(forceinline=True)
def _pin_inverse(joint: int, arms: tuple[Wide, ...]) -> tuple[Wide, Wide, Wide]:
    """The symmetric matrix from the pin's relative motion to the impulse that causes it."""
    ax, ay, bx, by = arms
    a = PARENTS[joint]
    b = joint + 1
    mass = INVERSE_MASS[a] + INVERSE_MASS[b]
    ia = INVERSE_INERTIA[a]
    ib = INVERSE_INERTIA[b]
    xx = mass + ia * ay * ay + ib * by * by
    yy = mass + ia * ax * ax + ib * bx * bx
    xy = ia * ax * ay + ib * bx * by
    scale = 1 / (xx * yy - xy * xy)
    return yy * scale, xy * scale, xx * scale


@kernel()
def start_joint(block: np.ndarray, joint: int) -> None:
    """Work out what stays fixed through a step, and apply the last step's impulses."""
    at = FIRST_JOINT + joint * JOINT_ROWS
    a = PARENTS[joint]
    b = joint + 1
    parent_angle = load(block, 6 * a + ANGLE)
    child_angle = load(block, 6 * b + ANGLE)
    ax, ay, bx, by = arms = _arms(joint, parent_angle, child_angle)
    xx, xy, yy = _pin_inverse(joint, arms)
    ia, ib = INVERSE_INERTIA[a], INVERSE_INERTIA[b]
    kx, ky = -ia * ay - ib * by, ia * ax + ib * bx
    zx, zy = xx * kx + xy * ky, xy * kx + yy * ky
    lz = 1 / (ia + ib - kx * zx - ky * zy)
    angle = child_angle - parent_angle - REST_ANGLES[joint]
    side = where(angle <= LOWER[joint], -1, where(angle >= UPPER[joint], 1, 0))
    low, high = where(side > 0, -np.inf, 0), where(side < 0, np.inf, 0)
    for row, value in enumerate((*arms, xx, xy, yy, zx, zy, zx * lz, zy * lz, lz, low, high)):
        store(block, at + _AX + row, value)
    x, y, limit = triple(block, at + PIN_X)
    limit = where(side == load(block, at + SIDE), limit, 0)
    store(block, at + LIMIT, limit)
    store(block, at + SIDE, side)
    _push_apart(block, joint, VX, arms, x, y, limit + load(block, at + MOTOR))


@kernel(forceinline=True)
def solve_joint(block: np.ndarray, joint: int) -> None:
    """One iteration: the motor, then the pin and the limit together."""
    at = FIRST_JOINT + joint * JOINT_ROWS
    a = PARENTS[joint]
    b = joint + 1
    avx, avy, aw = triple(block, 6 * a + VX)
    bvx, bvy, bw = triple(block, 6 * b + VX)
    ia, ib = INVERSE_INERTIA[a], INVERSE_INERTIA[b]
    old = load(block, at + MOTOR)
    bound = load(block, at + MOST_MOTOR)
    new = clamp(old + (load(block, at + SPEED) + aw - bw) * (1 / (ia + ib)), -1 * bound, bound)
    store(block, at + MOTOR, new)
    aw, bw = aw - ia * (new - old), bw + ib * (new - old)

    ax, ay, bx = triple(block, at + _AX)
    by = load(block, at + _BY)
    dx, dy = avx - bvx - aw * ay + bw * by, avy - bvy + aw * ax - bw * bx
    lx, ly, lz = triple(block, at + _LX)
    old = load(block, at + LIMIT)
    new = old + lz * (aw - bw) - lx * dx - ly * dy
    new = clamp(new, load(block, at + _LOW), load(block, at + _HIGH))
    xx, xy, yy = triple(block, at + _XX)
    turn = new - old
    x = xx * dx + xy * dy - load(block, at + _ZX) * turn
    y = xy * dx + yy * dy - load(block, at + _ZY) * turn
    store(block, at + LIMIT, new)
    store(block, at + PIN_X, load(block, at + PIN_X) + x)
    store(block, at + PIN_Y, load(block, at + PIN_Y) + y)
    _set(
        block,
        6 * a + VX,
        avx - INVERSE_MASS[a] * x,
        avy - INVERSE_MASS[a] * y,
        aw + ia * (ay * x - ax * y - turn),
    )
    _set(
        block,
        6 * b + VX,
        bvx + INVERSE_MASS[b] * x,
        bvy + INVERSE_MASS[b] * y,
        bw + ib * (bx * y - by * x + turn),
    )


@kernel(forceinline=True)
def _set(block: np.ndarray, row: int, x: Wide, y: Wide, turn: Wide) -> None:
    store(block, row, x)
    store(block, row + 1, y)
    store(block, row + 2, turn)


@kernel(forceinline=True)
def correct_joint(block: np.ndarray, joint: int, going: Wide) -> Wide:
    """Move the bodies back towards the limit and the pin, in the lanes where `going` is 1.

    Returns:
        1 where the joint was out by more than Box2D tolerates, else 0.
    """
    a = PARENTS[joint]
    b = joint + 1
    side = load(block, FIRST_JOINT + joint * JOINT_ROWS + SIDE)
    acx, acy, aa = triple(block, 6 * a + X)
    bcx, bcy, ba = triple(block, 6 * b + X)
    ia, ib = INVERSE_INERTIA[a], INVERSE_INERTIA[b]
    beyond = side * (ba - aa - REST_ANGLES[joint] - where(side < 0, LOWER[joint], UPPER[joint]))
    turn = most(least(beyond - ANGULAR_SLOP, _MOST_CORRECTION), 0) * side * going * (-1 / (ia + ib))
    ax, ay, bx, by = arms = _arms(joint, aa - ia * turn, ba + ib * turn)
    dx, dy = acx + ax - bcx - bx, acy + ay - bcy - by
    xx, xy, yy = _pin_inverse(joint, arms)
    _push_apart(
        block, joint, X, arms, going * (xx * dx + xy * dy), going * (xy * dx + yy * dy), turn
    )
    return where(beyond > ANGULAR_SLOP, 1, where(dx * dx + dy * dy > SLOP * SLOP, 1, 0))
