"""One physics step of many walkers: collide each, solve them in blocks, then land their legs."""

from typing import NamedTuple

import numpy as np

from uedlab.envs.domains.bipedalwalker.batched import collisions, contacts, joints, solver
from uedlab.envs.domains.bipedalwalker.batched.collisions import (
    FEATURES,
    MANIFOLD_SIZE,
    NUM_EDGES,
    SHAPE,
    place_body,
    place_ground,
    rotation,
)
from uedlab.envs.domains.bipedalwalker.batched.contacts import (
    BODY,
    COUNT,
    GRIP,
    MANIFOLD_ROWS,
    ON_BODY,
    POINT_ROWS,
    POINTS,
    PRESSURE,
    SLOT_ROWS,
)
from uedlab.envs.domains.bipedalwalker.batched.joints import FIRST_JOINT, JOINT_ROWS
from uedlab.envs.domains.bipedalwalker.batched.simd import WIDTH, kernel
from uedlab.envs.domains.bipedalwalker.batched.solver import FIRST_SLOT
from uedlab.envs.domains.bipedalwalker.batched.walker import (
    ANGLE,
    DT,
    HULL,
    MOTOR_SPEEDS,
    MOTOR_TORQUE,
    NUM_BODIES,
    NUM_CORNERS,
    NUM_JOINTS,
    SPIN,
    VX,
    VY,
    X,
    Y,
)
from uedlab.envs.domains.bipedalwalker.terrain import MOST_BOXES, NUM_VERTICES

# A leg is under three edges long, so it cannot touch this many shapes.
_MOST_MANIFOLDS = 12
_MOST_IMPACTS = 9
# No part of the walker gets this far from the hull's centre within a step.
_REACH = 5.5


class World(NamedTuple):
    """All that lasts from step to step. The first axis runs over lanes."""

    points: np.ndarray
    boxes: np.ndarray
    num_boxes: np.ndarray
    bodies: np.ndarray
    joints: np.ndarray
    manifolds: np.ndarray
    num_manifolds: np.ndarray
    # As in Gymnasium: set when any contact of the body begins, and cleared when any ends.
    touching: np.ndarray

    @classmethod
    def empty(cls, lanes: int) -> "World":
        return cls(
            np.zeros((lanes, NUM_VERTICES, 2), np.float32),
            np.zeros((lanes, MOST_BOXES, 4), np.float32),
            np.zeros(lanes, np.int64),
            np.zeros((lanes, NUM_BODIES, 6)),
            np.zeros((lanes, NUM_JOINTS, joints.KEPT), np.float32),
            np.zeros((lanes, NUM_BODIES, _MOST_MANIFOLDS, MANIFOLD_SIZE), np.float32),
            np.zeros((lanes, NUM_BODIES), np.int64),
            np.zeros((lanes, NUM_BODIES), bool),
        )


class Room(NamedTuple):
    """Scratch arrays. Nothing in them carries over."""

    block: np.ndarray
    # For one body's impact. All but its first lane stay zero.
    solo: np.ndarray
    shapes: np.ndarray
    found: np.ndarray
    impacts: np.ndarray
    manifolds: np.ndarray
    before: np.ndarray

    @classmethod
    def empty(cls) -> "Room":
        size = (FIRST_SLOT + NUM_BODIES * _MOST_MANIFOLDS * SLOT_ROWS) * WIDTH
        spare = np.zeros(2 * size + 16, np.float32)
        aligned = spare[-spare.ctypes.data % 64 // 4 :][: 2 * size].reshape(2, -1, WIDTH)
        return cls(
            aligned[0],
            aligned[1],
            np.zeros((2, 2, 5), complex),
            np.zeros(NUM_EDGES + MOST_BOXES, np.int64),
            np.zeros(NUM_EDGES + MOST_BOXES, np.int64),
            np.zeros((_MOST_MANIFOLDS, MANIFOLD_SIZE), np.float32),
            np.zeros((WIDTH, NUM_BODIES, 3)),
        )


def step_world(world: World, room: Room, lanes: np.ndarray, actions: np.ndarray) -> None:
    """Advance these lanes. `actions` is (all lanes, 4)."""
    _collide_all(world, room, lanes, loads := np.zeros(len(lanes), np.int64))
    # A block takes as long as its busiest lane, so like goes with like.
    order = np.argsort(loads)
    _solve_all(world, room, lanes[order], loads[order], actions)


@kernel()
def _collide_all(world: World, room: Room, lanes: np.ndarray, loads: np.ndarray) -> None:
    """`loads` gets the number of manifolds on each lane's legs."""
    for index, lane in enumerate(lanes):
        near = boxes_near(world, lane)
        for body in range(NUM_BODIES):
            centre = complex(world.bodies[lane, body, X], world.bodies[lane, body, Y])
            _collide(
                world, room, lane, body, near, centre, world.bodies[lane, body, ANGLE], np.int64(-1)
            )
            loads[index] += world.num_manifolds[lane, body] * (body != HULL)


@kernel()
def _solve_all(
    world: World, room: Room, lanes: np.ndarray, loads: np.ndarray, actions: np.ndarray
) -> None:
    for first in range(0, len(lanes), WIDTH):
        count = min(WIDTH, len(lanes) - first)
        num_slots = loads[first + count - 1]
        for place in range(WIDTH):  # spare places repeat the last lane
            _pack(world, room, lanes[first + min(place, count - 1)], place, num_slots, actions)
        solver.advance(room.block, num_slots)
        for place in range(count):
            lane = lanes[first + place]
            near = boxes_near(world, lane)
            _unpack(world, room, lane, place)
            for body in range(NUM_BODIES):
                _land(world, room, lane, place, body, near)


@kernel(forceinline=True)
def boxes_near(world: World, lane: int) -> tuple[int, int]:
    """The range of boxes within reach of the hull and its lidar. They lie from left to right."""
    x = world.bodies[lane, HULL, X]
    first = 0
    stop = 0
    for box in range(world.num_boxes[lane]):
        first += world.boxes[lane, box, 2] < x - _REACH
        stop += world.boxes[lane, box, 0] < x + _REACH
    return first, stop


@kernel()
def _collide(
    world: World,
    room: Room,
    lane: int,
    body: int,
    near: tuple[int, int],
    centre: complex,
    angle: float,
    struck: int,
) -> None:
    """Renew a body's manifolds at this pose. A point that persists keeps its impulses."""
    points = world.points[lane]
    boxes = world.boxes[lane]
    turned = rotation(angle)
    bounds = place_body(room.shapes, body, centre, turned)
    candidates = collisions.shapes_within(points, boxes, near, bounds, room.found)
    if candidates == 0 and world.num_manifolds[lane, body] == 0:
        return
    old = world.manifolds[lane, body]
    new = room.manifolds
    num_old = world.num_manifolds[lane, body]
    num_new = 0
    # Box2D reports the newest contact first, which is the rightmost, and a struck one before all.
    last_begun = last_ended = np.inf
    for index in range(candidates):
        shape = room.found[index]
        corners = place_ground(room.shapes, points, boxes, shape), NUM_CORNERS[body]
        if num_new < len(new) and collisions.find_manifold(
            room.shapes, corners, body, centre, turned, new[num_new]
        ):
            new[num_new, BODY] = body
            new[num_new, SHAPE] = shape
            was = _index_of(old, num_old, shape)
            if was >= 0:
                _keep_impulses(old[was], new[num_new])
            else:
                last_begun = min(
                    last_begun, 1e9 if shape == struck else _left(points, boxes, shape)
                )
            num_new += 1
    for index in range(num_old):
        shape = int(old[index, SHAPE])
        if _index_of(new, num_new, shape) < 0:
            last_ended = min(last_ended, _left(points, boxes, shape))
    if min(last_begun, last_ended) < np.inf:
        world.touching[lane, body] = last_begun < last_ended or body == HULL
    world.num_manifolds[lane, body] = num_new
    for index in range(num_new):
        for row in range(MANIFOLD_SIZE):
            old[index, row] = new[index, row]


@kernel(forceinline=True)
def _left(points: np.ndarray, boxes: np.ndarray, shape: int) -> float:
    return points[shape, 0] if shape < NUM_EDGES else boxes[shape - NUM_EDGES, 0]


@kernel(forceinline=True)
def _index_of(manifolds: np.ndarray, count: int, shape: int) -> int:
    found = -1
    for index in range(count):
        found = index if manifolds[index, SHAPE] == shape else found
    return found


@kernel(forceinline=True)
def _keep_impulses(old: np.ndarray, new: np.ndarray) -> None:
    for point in range(int(new[COUNT])):
        for earlier in range(int(old[COUNT])):
            if old[FEATURES + earlier] == new[FEATURES + point]:
                for row in (POINTS + PRESSURE, POINTS + GRIP):
                    new[row + point * POINT_ROWS] = old[row + earlier * POINT_ROWS]


@kernel(forceinline=True)
def _pack_manifold(
    block: np.ndarray, at: int, place: int, manifold: np.ndarray, origin: float
) -> None:
    """A block's x is from `origin`, so that float32 is as exact all along the course."""
    used = POINTS + int(manifold[COUNT]) * POINT_ROWS
    for row in range(MANIFOLD_ROWS):
        block[at + row, place] = manifold[row] if row < used else 0
    if manifold[ON_BODY]:
        for row in range(POINTS, used, POINT_ROWS):
            block[at + row, place] = manifold[row] - origin
    else:
        block[at + contacts.FACE_X, place] = manifold[contacts.FACE_X] - origin


@kernel()
def _pack(
    world: World, room: Room, lane: int, place: int, num_slots: int, actions: np.ndarray
) -> None:
    block = room.block
    origin = world.bodies[lane, HULL, X]
    for body in range(NUM_BODIES):
        for row in range(6):
            block[6 * body + row, place] = world.bodies[lane, body, row] - origin * (row == X)
    for joint in range(NUM_JOINTS):
        at = FIRST_JOINT + joint * JOINT_ROWS
        action = actions[lane, joint]
        for row in range(joints.KEPT):
            block[at + row, place] = world.joints[lane, joint, row]
        block[at + joints.SPEED, place] = MOTOR_SPEEDS[joint] * np.sign(action)
        block[at + joints.MOST_MOTOR, place] = DT * MOTOR_TORQUE * min(abs(action), 1)
    at = FIRST_SLOT
    for body in (4, 3, 1, 2):  # Box2D's order
        for index in range(world.num_manifolds[lane, body]):
            _pack_manifold(block, at, place, world.manifolds[lane, body, index], origin)
            at += SLOT_ROWS
    for spare in range(at, FIRST_SLOT + num_slots * SLOT_ROWS, SLOT_ROWS):
        for row in range(MANIFOLD_ROWS):
            block[spare + row, place] = 0


@kernel()
def _unpack(world: World, room: Room, lane: int, place: int) -> None:
    block = room.block
    origin = world.bodies[lane, HULL, X]
    for body in range(NUM_BODIES):
        for row in range(3):
            room.before[place, body, row] = world.bodies[lane, body, row]
        for row in range(6):
            world.bodies[lane, body, row] = block[6 * body + row, place] + origin * (row == X)
    for joint in range(NUM_JOINTS):
        for row in range(joints.KEPT):
            world.joints[lane, joint, row] = block[FIRST_JOINT + joint * JOINT_ROWS + row, place]
    at = FIRST_SLOT
    for body in (4, 3, 1, 2):
        for index in range(world.num_manifolds[lane, body]):
            for row in range(POINTS + PRESSURE, MANIFOLD_ROWS, POINT_ROWS):
                world.manifolds[lane, body, index, row] = block[at + row, place]
                world.manifolds[lane, body, index, row + 1] = block[at + row + 1, place]
            at += SLOT_ROWS


@kernel()
def _land(
    world: World, room: Room, lane: int, place: int, body: int, near: tuple[int, int]
) -> None:
    """Take a body that struck the ground during the step back to that time, and on from there."""
    points = world.points[lane]
    boxes = world.boxes[lane]
    state = world.bodies[lane, body]
    start = complex(room.before[place, body, X], room.before[place, body, Y])
    start_angle = room.before[place, body, ANGLE]
    time_left = DT
    has_struck = False
    while True:
        centres = (start, complex(state[X], state[Y]))
        angles = (start_angle, state[ANGLE])
        turns = rotation(angles[0]), rotation(angles[1])
        a = place_body(room.shapes, body, centres[0], turns[0])
        b = place_body(room.shapes, body, centres[1], turns[1])
        swept = min(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), max(a[3], b[3])
        soonest = 1.0
        struck = -1
        for index in range(collisions.shapes_within(points, boxes, near, swept, room.found)):
            shape = room.found[index]
            if not (has_struck and room.impacts[shape] >= _MOST_IMPACTS):
                corners = place_ground(room.shapes, points, boxes, shape), NUM_CORNERS[body]
                share = collisions.time_of_impact(
                    room.shapes, corners, body, centres, angles, turns
                )
                if share < soonest:
                    soonest = share
                    struck = shape
        if struck < 0:
            return
        if not has_struck:
            room.impacts[:] = 0
            has_struck = True
        room.impacts[struck] += 1

        centre = start + soonest * (centres[1] - start)
        angle = start_angle + soonest * (angles[1] - start_angle)
        corners = place_ground(room.shapes, points, boxes, struck), NUM_CORNERS[body]
        turned = rotation(angle)
        place_body(room.shapes, body, centre, turned)
        if not collisions.find_manifold(
            room.shapes, corners, body, centre, turned, room.manifolds[0]
        ):
            room.impacts[struck] = _MOST_IMPACTS
            continue
        _collide(world, room, lane, body, near, centre, angle, struck)
        if body == HULL:
            return
        start, start_angle = _stop(world, room.solo, lane, body, centre, angle, struck)
        time_left *= 1 - soonest
        state[X], state[Y] = start.real + time_left * state[VX], start.imag + time_left * state[VY]
        state[ANGLE] = start_angle + time_left * state[SPIN]


@kernel()
def _stop(
    world: World, solo: np.ndarray, lane: int, body: int, centre: complex, angle: float, struck: int
) -> tuple[complex, float]:
    """Solve an impact at this pose. It sets the body's velocity, and returns its corrected pose."""
    state = world.bodies[lane, body]
    manifolds = world.manifolds[lane, body]
    count = world.num_manifolds[lane, body]
    for row, value in enumerate((0.0, centre.imag, angle, state[VX], state[VY], state[SPIN])):
        solo[6 * body + row, 0] = value
    first = _index_of(manifolds, count, struck)
    for index in range(count):
        at = FIRST_SLOT + SLOT_ROWS * (0 if index == first else index + (index < first))
        _pack_manifold(solo, at, 0, manifolds[index], centre.real)
        for row in range(at + POINTS + PRESSURE, at + MANIFOLD_ROWS, POINT_ROWS):
            solo[row, 0] = solo[row + 1, 0] = 0
    solver.land(solo, count, body)
    for row in range(VX, 6):
        state[row] = solo[6 * body + row, 0]
    x, y = centre.real + solo[6 * body + X, 0], solo[6 * body + Y, 0]
    return complex(x, y), float(solo[6 * body + ANGLE, 0])
