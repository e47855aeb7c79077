"""Where one body touches the ground, and when it first will.

The ground is numbered shapes: the edges between its points, then its boxes. `shapes` is room for
the two that are being compared, as (2, 2, 5): ground or body; corners or normals.
"""

import math

import numpy as np

from uedlab.envs.domains.bipedalwalker.batched.contacts import (
    COUNT,
    FACE_X,
    GRIP,
    MANIFOLD_ROWS,
    NORMAL_X,
    ON_BODY,
    POINT_ROWS,
    POINTS,
    PRESSURE,
)
from uedlab.envs.domains.bipedalwalker.batched.simd import kernel
from uedlab.envs.domains.bipedalwalker.batched.walker import (
    CORNERS,
    NORMALS,
    NUM_CORNERS,
    SKIN,
    SLOP,
)
from uedlab.envs.domains.bipedalwalker.terrain import NUM_VERTICES, STEP

NUM_EDGES = NUM_VERTICES - 1
# After a manifold's own numbers: its shape, and for each point the features that made it.
SHAPE = MANIFOLD_ROWS
FEATURES = MANIFOLD_ROWS + 1
MANIFOLD_SIZE = FEATURES + 2
_GROUND, _BODY = _CORNER, _NORMAL = range(2)
# An impact is when the outlines come this near.
_IMPACT_GAP = SLOP
_IMPACT_TOLERANCE = SLOP / 4
# Left, bottom, right, top.
Bounds = tuple[float, float, float, float]


@kernel(forceinline=True)
def _dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


@kernel(forceinline=True)
def rotation(angle: float) -> complex:
    return complex(math.cos(angle), math.sin(angle))


@kernel(forceinline=True)
def place_body(shapes: np.ndarray, body: int, centre: complex, turned: complex) -> Bounds:
    left = bottom = np.inf
    right = top = -np.inf
    for k in range(NUM_CORNERS[body]):
        shapes[_BODY, _CORNER, k] = corner = centre + turned * CORNERS[body, k]
        shapes[_BODY, _NORMAL, k] = turned * NORMALS[body, k]
        left, right = min(left, corner.real), max(right, corner.real)
        bottom = min(bottom, corner.imag)
        top = max(top, corner.imag)
    return left - SKIN, bottom - SKIN, right + SKIN, top + SKIN


@kernel(forceinline=True)
def edges_between(left: float, right: float) -> tuple[int, int]:
    """A range that holds all the edges there. A point is at most a step left of its place."""
    first = int(left / STEP)
    stop = int(right / STEP) + 2
    return min(max(first, 0), NUM_EDGES), min(max(stop, 0), NUM_EDGES)


@kernel(forceinline=True)
def shapes_within(
    points: np.ndarray, boxes: np.ndarray, near: tuple[int, int], bounds: Bounds, found: np.ndarray
) -> int:
    """List in `found` the shapes that reach into `bounds`, of the boxes only those in `near`."""
    left, bottom, right, top = bounds
    count = 0
    first, stop = edges_between(left, right)
    for k in range(stop - 1, first - 1, -1):
        low, high = min(points[k, 1], points[k + 1, 1]), max(points[k, 1], points[k + 1, 1])
        if low <= top and high >= bottom and points[k, 0] <= right and points[k + 1, 0] >= left:
            found[count] = k
            count += 1
    for k in range(near[1] - 1, near[0] - 1, -1):
        if (
            boxes[k, 0] <= right
            and boxes[k, 2] >= left
            and boxes[k, 1] <= top
            and boxes[k, 3] >= bottom
        ):
            found[count] = NUM_EDGES + k
            count += 1
    return count


@kernel(forceinline=True)
def place_ground(shapes: np.ndarray, points: np.ndarray, boxes: np.ndarray, shape: int) -> int:
    """Returns its number of corners. An edge is a polygon of two."""
    if shape < NUM_EDGES:
        shapes[_GROUND, _CORNER, 0] = start = complex(points[shape, 0], points[shape, 1])
        shapes[_GROUND, _CORNER, 1] = end = complex(points[shape + 1, 0], points[shape + 1, 1])
        normal = (end - start) * complex(0, -1 / math.sqrt(_dot(end - start, end - start)))
        shapes[_GROUND, _NORMAL, 0], shapes[_GROUND, _NORMAL, 1] = normal, -normal
        return 2
    box = shape - NUM_EDGES
    normal = 1 + 0j
    for k, (x, y) in enumerate(((2, 1), (2, 3), (0, 3), (0, 1))):
        shapes[_GROUND, _CORNER, k] = complex(boxes[box, x], boxes[box, y])
        shapes[_GROUND, _NORMAL, k] = normal
        normal = normal * 1j
    return 4


@kernel(forceinline=True)
def _gap(shapes: np.ndarray, owner: int, face: int, other_corners: int) -> float:
    """How far the other shape lies beyond this face."""
    normal = shapes[owner, _NORMAL, face]
    nearest = np.inf
    for k in range(other_corners):
        nearest = min(nearest, _dot(normal, shapes[1 - owner, _CORNER, k]))
    return nearest - _dot(normal, shapes[owner, _CORNER, face])


@kernel(forceinline=True)
def _widest_gap(shapes: np.ndarray, owner: int, corners: tuple[int, int]) -> tuple[float, int]:
    widest = -np.inf
    best = 0
    for face in range(corners[owner]):
        gap = _gap(shapes, owner, face, corners[1 - owner])
        if gap > widest:
            widest = gap
            best = face
    return widest, best


@kernel()
def find_manifold(
    shapes: np.ndarray,
    corners: tuple[int, int],
    body: int,
    centre: complex,
    turned: complex,
    out: np.ndarray,
) -> bool:
    """Whether the placed shapes touch. If so, `out` gets the manifold, with no impulses."""
    ground_gap, ground_face = _widest_gap(shapes, _GROUND, corners)
    if ground_gap > SKIN:
        return False
    body_gap, body_face = _widest_gap(shapes, _BODY, corners)
    if body_gap > SKIN:
        return False
    # Box2D leans towards the ground's face, so that a near tie does not flicker.
    is_edge = corners[_GROUND] == 2
    on_body = body_gap > (0.98 * ground_gap + 0.001 if is_edge else ground_gap + SLOP / 10)
    owner, face = (_BODY, body_face) if on_body else (_GROUND, ground_face)
    normal = shapes[owner, _NORMAL, face]
    start = shapes[owner, _CORNER, face]
    end = shapes[owner, _CORNER, _after(face, corners[owner])]

    other = 1 - owner
    facing = 0
    for k in range(1, 0 if is_edge and on_body else corners[other]):
        if _dot(normal, shapes[other, _NORMAL, k]) < _dot(normal, shapes[other, _NORMAL, facing]):
            facing = k
    first, second = facing, _after(facing, corners[other])
    a, b = shapes[other, _CORNER, first], shapes[other, _CORNER, second]
    # Cut the facing side down to the face's length. A cut point is named by the face's end.
    for name, corner, outwards in ((5, start, normal * -1j), (6, end, normal * 1j)):
        margin = 0.0 if is_edge else SKIN
        a_out, b_out = _dot(a - corner, outwards) - margin, _dot(b - corner, outwards) - margin
        if a_out > 0 and b_out > 0:
            return False
        if a_out > 0 or b_out > 0:
            cut = a + (b - a) * (a_out / (a_out - b_out))
            a, first = (b, second) if a_out > 0 else (a, first)
            b = cut
            second = name

    count = 0
    for point, name in ((a, first), (b, second)):
        if _dot(normal, point - start) <= SKIN:
            row = POINTS + count * POINT_ROWS
            _put(out, row, point if on_body else (point - centre) * turned.conjugate())
            out[row + PRESSURE] = out[row + GRIP] = 0
            out[FEATURES + count] = (owner * 8 + face) * 8 + name
            count += 1
    # `out` is scratch, so an absent point would bring another lane's numbers into the saved state.
    for absent in range(count, 2):
        out[FEATURES + absent] = 0
        for row in range(POINT_ROWS):
            out[POINTS + absent * POINT_ROWS + row] = 0
    out[ON_BODY] = on_body
    out[COUNT] = count
    _put(out, NORMAL_X, NORMALS[body, face] if on_body else normal)
    _put(out, FACE_X, CORNERS[body, face] if on_body else start)
    return count > 0


@kernel(forceinline=True)
def _after(corner: int, count: int) -> int:
    return corner + 1 if corner + 1 < count else 0


@kernel(forceinline=True)
def _put(out: np.ndarray, row: int, point: complex) -> None:
    out[row] = point.real
    out[row + 1] = point.imag


@kernel()
def time_of_impact(
    shapes: np.ndarray,
    corners: tuple[int, int],
    body: int,
    centres: tuple[complex, complex],
    angles: tuple[float, float],
    turns: tuple[complex, complex],
) -> float:
    """The share of a move at which the body first meets the placed ground, or 1 if it does not.

    It finds a face that parts the two, moves on until that face no longer does, and repeats.
    """
    now = 0.0
    place_body(shapes, body, centres[0], turns[0])
    for _ in range(20):
        ground_gap, ground_face = _widest_gap(shapes, _GROUND, corners)
        body_gap, body_face = _widest_gap(shapes, _BODY, corners)
        owner, face = (_BODY, body_face) if body_gap > ground_gap else (_GROUND, ground_face)
        early_gap = max(ground_gap, body_gap)
        if early_gap <= 0:
            return 1.0  # they overlap already, which the usual step deals with
        if early_gap < _IMPACT_GAP + _IMPACT_TOLERANCE:
            return now
        place_body(shapes, body, centres[1], turns[1])
        early = now
        late = 1.0
        late_gap = _gap(shapes, owner, face, corners[1 - owner])
        if late_gap > _IMPACT_GAP - _IMPACT_TOLERANCE:
            return 1.0
        for attempt in range(50):
            share = (early_gap - _IMPACT_GAP) / (early_gap - late_gap) if attempt % 2 else 0.5
            now = early + share * (late - early)
            turned = rotation(angles[0] + now * (angles[1] - angles[0]))
            place_body(shapes, body, centres[0] + now * (centres[1] - centres[0]), turned)
            gap = _gap(shapes, owner, face, corners[1 - owner])
            if abs(gap - _IMPACT_GAP) < _IMPACT_TOLERANCE:
                break
            if gap > _IMPACT_GAP:
                early = now
                early_gap = gap
            else:
                late = now
                late_gap = gap
    return 1.0
