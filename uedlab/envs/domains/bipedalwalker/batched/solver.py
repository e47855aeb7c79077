"""One time step of a block of lanes, and the sub-step of one leg after an impact."""

import numpy as np

from uedlab.envs.domains.bipedalwalker.batched.contacts import (
    SLOT_ROWS,
    correct_contact,
    solve_contact,
    start_contact,
)
from uedlab.envs.domains.bipedalwalker.batched.joints import (
    END_OF_JOINTS,
    correct_joint,
    solve_joint,
    start_joint,
    triple,
)
from uedlab.envs.domains.bipedalwalker.batched.simd import (
    any_of,
    kernel,
    least,
    load,
    most,
    spread,
    sqrt,
    store,
    where,
)
from uedlab.envs.domains.bipedalwalker.batched.walker import (
    DT,
    GRAVITY,
    NUM_BODIES,
    NUM_JOINTS,
    POSITION_ITERATIONS,
    SLOP,
    SPIN,
    VELOCITY_ITERATIONS,
    VX,
    VY,
    X,
)

FIRST_SLOT = END_OF_JOINTS
_MOST_MOVE = 2.0
_MOST_TURN = np.pi / 2
_IMPACT_POSITION_ITERATIONS = 20
_SETTLED = 1e-5


@kernel()
def advance(block: np.ndarray, num_slots: int) -> None:
    """Solve the velocities, move the bodies by them, and correct the positions."""
    slots = range(FIRST_SLOT, FIRST_SLOT + num_slots * SLOT_ROWS, SLOT_ROWS)
    for body in range(NUM_BODIES):
        store(block, 6 * body + VY, load(block, 6 * body + VY) + DT * GRAVITY)
    for at in slots:
        start_contact(block, at)
    for joint in range(NUM_JOINTS):
        start_joint(block, joint)
    for _ in range(VELOCITY_ITERATIONS):
        # In Box2D's order, and spelled out so that each joint's numbers are constants.
        solve_joint(block, 3)
        solve_joint(block, 2)
        solve_joint(block, 0)
        solve_joint(block, 1)
        for at in slots:
            solve_contact(block, at)
    for body in range(NUM_BODIES):
        _move(block, body, DT)
    going = spread(1)
    for _ in range(POSITION_ITERATIONS):
        unsettled = spread(0)
        for at in slots:
            unsettled += where(correct_contact(block, at, going, 0.2) > 3 * SLOP, 1, 0)
        for joint in (3, 2, 0, 1):
            unsettled += correct_joint(block, joint, going)
        going = where(unsettled > 0, going, 0)
        if not any_of(going > 0):
            break


@kernel()
def land(block: np.ndarray, num_slots: int, body: int) -> None:
    """Lift a body out of the ground and stop it there, ignoring its joints as Box2D does.

    Only the block's first lane is in use.
    """
    slots = range(FIRST_SLOT, FIRST_SLOT + num_slots * SLOT_ROWS, SLOT_ROWS)
    for _ in range(_IMPACT_POSITION_ITERATIONS):
        deepest = spread(0)
        for at in slots:
            deepest = most(deepest, correct_contact(block, at, spread(1), 0.75))
        if not any_of(deepest > 1.5 * SLOP):
            break
    for at in slots:
        start_contact(block, at)
    for _ in range(VELOCITY_ITERATIONS):
        vx, vy, spin = triple(block, 6 * body + VX)
        for at in slots:
            solve_contact(block, at)
        dx, dy, turn = triple(block, 6 * body + VX)
        dx -= vx
        dy -= vy
        turn -= spin
        if not any_of(dx * dx + dy * dy + turn * turn > _SETTLED * _SETTLED):
            break


@kernel()
def _move(block: np.ndarray, body: int, time: float) -> None:
    vx, vy, spin = triple(block, 6 * body + VX)
    slowed = least(_MOST_MOVE / time / sqrt(vx * vx + vy * vy), 1)
    store(block, 6 * body + VX, vx * slowed)
    store(block, 6 * body + VY, vy * slowed)
    store(block, 6 * body + SPIN, spin * least(_MOST_TURN / time / sqrt(spin * spin), 1))
    for row in range(6 * body + X, 6 * body + VX):
        store(block, row, load(block, row) + time * load(block, row + VX))
