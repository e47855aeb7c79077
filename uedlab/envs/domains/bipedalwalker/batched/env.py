"""The walker's observations, rewards and endings on top of the batched physics."""

from typing import Any

import numpy as np

from uedlab.envs.domains.bipedalwalker.batched.collisions import edges_between, rotation
from uedlab.envs.domains.bipedalwalker.batched.simd import kernel
from uedlab.envs.domains.bipedalwalker.batched.walker import (
    ANGLE,
    CENTRES,
    CORNERS,
    DT,
    HULL,
    INVERSE_MASS,
    MOTOR_SPEEDS,
    MOTOR_TORQUE,
    NUM_CORNERS,
    NUM_JOINTS,
    PARENTS,
    REST_ANGLES,
    SPIN,
    START,
    VX,
    VY,
    X,
    Y,
)
from uedlab.envs.domains.bipedalwalker.batched.world import Room, World, boxes_near, step_world
from uedlab.envs.domains.bipedalwalker.ids import ACTION_SPACE, OBSERVATION_SPACE, Task
from uedlab.envs.domains.bipedalwalker.terrain import (
    FINISH,
    RANGE,
    Terrain,
    cast,
    close_up,
    in_order,
    lay_terrain,
)
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.errors import Diverged
from uedlab.util.registry import load

_MOST_PUSH = 5


class BatchedWalkerEnv(VectorEnv):
    """The levels, observations, rewards and endings of `WalkerSimulator`, in one process.

    Args:
        num_lanes: It is fastest with a few hundred or more.
        task: The id's terrain and step limit.
    """

    observation_space = OBSERVATION_SPACE
    action_space = ACTION_SPACE
    saves_episodes = True
    saved = ("arrays", "states", "shaping", "steps", "playing")

    def __init__(self, num_lanes: int, task: Task) -> None:
        super().__init__(num_lanes)
        self._task = task
        self._room = Room.empty()
        self.world = World.empty(num_lanes)
        self.states = np.zeros((num_lanes, 24), np.float32)
        self.shaping = np.zeros(num_lanes)
        self.steps = np.zeros(num_lanes, np.int64)
        self.playing = np.zeros(num_lanes, bool)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return self.world._asdict()

    @arrays.setter
    def arrays(self, arrays: dict[str, np.ndarray]) -> None:
        self.world = World(**arrays)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        lanes = np.array(lanes, np.int64)
        world = self.world
        world.bodies[lanes] = START
        world.touching[lanes] = False
        world.joints[lanes] = world.num_manifolds[lanes] = self.steps[lanes] = 0
        for lane, level in zip(lanes.tolist(), levels.tolist(), strict=True):
            points, boxes, push = self._course(level[:-1], int(level[-1]))
            world.points[lane] = points
            world.boxes[lane, : len(boxes)] = boxes
            world.num_boxes[lane] = len(boxes)
            world.bodies[lane, HULL, VX] = DT * push * INVERSE_MASS[HULL]
        self.playing[lanes] = True
        self._advance(lanes, np.zeros((self.num_lanes, NUM_JOINTS)))  # as Gymnasium's reset does
        return {"state": self.states[lanes]}

    def step(self, actions: np.ndarray) -> Step:
        actions = np.array(actions, float, order="C").reshape(self.num_lanes, NUM_JOINTS)
        rewards, terminated = self._advance(np.flatnonzero(self.playing), actions)
        self.steps += self.playing
        self.playing &= ~terminated
        truncated = self.playing & (self.steps >= self._task.max_steps)
        self.playing &= ~truncated
        return Step({"state": self.states.copy()}, rewards, terminated, truncated)

    def render(self, lane: int) -> np.ndarray:
        world = self.world
        boxes = world.boxes[lane, : world.num_boxes[lane]]
        x, y, angle = world.bodies[lane].T[:3]
        corners = (x + 1j * y)[:, None] + np.exp(1j * angle)[:, None] * CORNERS
        limbs = [
            [(corner.real, corner.imag) for corner in corners[body, : NUM_CORNERS[body]]]
            for body in (1, 2, 3, 4, HULL)
        ]
        place = complex(x[HULL], y[HULL]) - np.exp(1j * angle[HULL]) * CENTRES[HULL]
        return close_up(Terrain.of(world.points[lane], boxes), limbs, place.real, place.imag)

    def _course(self, parameters: list[float], seed: int) -> tuple[Any, Any, float]:
        """The ground's points, the boxes and the opening push, as Box2D's walker draws them."""
        if not parameters:  # its module imports Box2D, which only Gymnasium's own terrain needs
            stock_course = load("uedlab.envs.domains.bipedalwalker.simulator:stock_course")
            terrain, rng = stock_course(self._task.hardcore, seed)
            points = terrain.points
            boxes = np.reshape(terrain.boxes, (-1, 4))
        else:
            rng = np.random.default_rng(seed)
            points, boxes = lay_terrain(np.array(in_order(parameters)), rng)
        return points, boxes, rng.uniform(-_MOST_PUSH, _MOST_PUSH)

    def _advance(self, lanes: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rewards = np.zeros(self.num_lanes)
        terminated = np.zeros(self.num_lanes, bool)
        self._require_finite(actions, "action", lanes)
        step_world(self.world, self._room, lanes, actions)
        self._require_finite(self.world.bodies, "state", lanes)
        _observe(self.world, lanes, actions, self.states, self.shaping, rewards, terminated)
        return rewards, terminated

    def _require_finite(self, values: np.ndarray, what: str, lanes: np.ndarray) -> None:
        for lane in () if np.isfinite(values.sum()) else lanes:
            if not np.isfinite(values[lane]).all():
                raise Diverged(
                    f"--physics batched: the walker's {what} in lane {lane} is not finite, at step "
                    f"{self.steps[lane]:,} of its episode."
                )


@kernel()
def _observe(
    world: World,
    lanes: np.ndarray,
    actions: np.ndarray,
    states: np.ndarray,
    shaping: np.ndarray,
    rewards: np.ndarray,
    terminated: np.ndarray,
) -> None:
    for lane in lanes:
        bodies = world.bodies[lane]
        state = states[lane]
        effort = 0.0
        angle = bodies[HULL, ANGLE]
        place = complex(bodies[HULL, X], bodies[HULL, Y]) - rotation(angle) * CENTRES[HULL]
        state[0], state[1] = angle, bodies[HULL, SPIN] / 25
        state[2], state[3] = 0.12 * bodies[HULL, VX], 0.08 * bodies[HULL, VY]
        for joint in range(NUM_JOINTS):
            a = PARENTS[joint]
            b = joint + 1
            at = 4 + 2 * joint + joint // 2
            state[at] = bodies[b, ANGLE] - bodies[a, ANGLE] - REST_ANGLES[joint] + joint % 2
            state[at + 1] = (bodies[b, SPIN] - bodies[a, SPIN]) / MOTOR_SPEEDS[joint]
            effort += MOTOR_TORQUE * min(abs(actions[lane, joint]), 1)
        state[8], state[13] = world.touching[lane, 2], world.touching[lane, 4]
        _scan(world, lane, place.real, place.imag, state[14:])

        now = 130 * place.real / 30 - 5 * abs(angle)
        fell = world.touching[lane, HULL] or place.real < 0
        rewards[lane] = -100 if fell else now - shaping[lane] - 0.00035 * effort
        shaping[lane] = now
        terminated[lane] = fell or place.real > FINISH


@kernel(forceinline=True)
def _scan(world: World, lane: int, x: float, y: float, fractions: np.ndarray) -> None:
    points = world.points[lane]
    boxes = world.boxes[lane]
    fractions[:] = 1
    for k in range(*edges_between(x, x + RANGE)):
        cast(
            points[k, 0] - x,
            points[k, 1] - y,
            points[k + 1, 0] - x,
            points[k + 1, 1] - y,
            fractions,
        )
    for k in range(*boxes_near(world, lane)):
        left = boxes[k, 0] - x
        bottom = boxes[k, 1] - y
        right = boxes[k, 2] - x
        top = boxes[k, 3] - y
        cast(left, bottom, right, bottom, fractions)
        cast(left, top, right, top, fractions)
        cast(left, bottom, left, top, fractions)
        cast(right, bottom, right, top, fractions)
