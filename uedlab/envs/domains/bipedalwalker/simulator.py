"""Gymnasium's walker on our terrain, with a quicker step that gives the same results."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from uedlab.envs.domains.bipedalwalker.ids import ACTION_SPACE, OBSERVATION_SPACE, Task
from uedlab.envs.domains.bipedalwalker.terrain import (
    FINISH,
    Terrain,
    close_up,
    make_terrain,
    scan,
    segments_of,
)
from uedlab.envs.simulators import Simulator
from uedlab.util.errors import needs_extra

with needs_extra("the walker", "Box2D pygame-ce"):
    import Box2D
    from gymnasium.envs.box2d import bipedal_walker as stock

_MOTOR_SPEEDS = (stock.SPEED_HIP, stock.SPEED_KNEE) * 2


class _Contacts(Box2D.b2ContactListener):
    """Gymnasium's rules, with far fewer calls into Box2D."""

    def __init__(self, course: "Course") -> None:
        super().__init__()
        self._course = course
        self._hull = int(course.hull.fixtures[0].this)
        self._feet = {int(leg.fixtures[0].this): leg for leg in course.legs[1::2]}

    def BeginContact(self, contact: Any) -> None:
        for fixture in (int(contact.fixtureA.this), int(contact.fixtureB.this)):
            self._course.game_over |= fixture == self._hull
            if fixture in self._feet:
                self._feet[fixture].ground_contact = True

    def EndContact(self, contact: Any) -> None:
        for fixture in (int(contact.fixtureA.this), int(contact.fixtureB.this)):
            if fixture in self._feet:
                self._feet[fixture].ground_contact = False


class _Sketch:
    """Stands in for the env, its world and its fixtures while Gymnasium draws its terrain, which is
    then laid in half the time. The other workers wait for a reset."""

    terrain_x: list[float]
    terrain_y: list[float]

    def __init__(self, hardcore: bool, rng: np.random.Generator) -> None:
        self.shape = SimpleNamespace(vertices=[])
        self.np_random = rng
        self.polygons: list[list[tuple[float, float]]] = []
        stock.BipedalWalker._generate_terrain(cast(Any, self), hardcore)
        stored = np.array(self.polygons, np.float32).reshape(-1, 4, 2).astype(float)
        boxes = np.hstack([stored.min(axis=1), stored.max(axis=1)])
        self.layout = Terrain.of(np.transpose([self.terrain_x, self.terrain_y]), boxes)

    @property
    def world(self) -> "_Sketch":
        return self

    fd_polygon = fd_edge = world

    def CreateStaticBody(self, fixtures: Any) -> SimpleNamespace:
        if len(self.shape.vertices) > 2:
            self.polygons.append(self.shape.vertices)
        return SimpleNamespace()


def stock_course(hardcore: bool, seed: int) -> tuple[Terrain, np.random.Generator]:
    """Gymnasium's own terrain, and the generator as it stands before the opening push."""
    sketch = _Sketch(hardcore, np.random.default_rng(seed))
    stock.BipedalWalker._generate_clouds(cast(Any, sketch))
    return sketch.layout, sketch.np_random


class Course(stock.BipedalWalker):
    """Built by `reset`, from `parameters` or, if there are none, as Gymnasium builds it."""

    parameters: tuple[float, ...] = ()
    hull: Any

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._destroy()
        self.world = Box2D.b2World()  # in a reused world, an episode depends on earlier ones
        first = super().reset(seed=seed)
        self.world.contactListener = self._contacts = _Contacts(self)
        return first

    def _generate_terrain(self, hardcore: bool) -> None:
        if self.parameters:
            self.layout = make_terrain(self.parameters, self.np_random)
            corners = ((0, 1), (2, 1), (2, 3), (0, 3))
            polygons = [[(box[x], box[y]) for x, y in corners] for box in self.layout.boxes]
            self._lay(polygons, self.layout.points)
        else:
            sketch = _Sketch(hardcore, self.np_random)
            self.layout = sketch.layout
            self._lay(sketch.polygons, self.layout.points)
            self.terrain.reverse()
        self._segments = segments_of(self.layout)

    def _lay(self, polygons: Sequence[Any], points: Sequence[Any]) -> None:
        """The order of creation decides the order of contacts, and so the trajectory."""
        self.terrain = []
        static = Box2D.b2BodyDef()
        for fixture, outlines in ((self.fd_polygon, polygons), (self.fd_edge, pairwise(points))):
            shape = fixture.shape
            for outline in outlines:
                shape.vertices = list(outline)
                self.terrain.append(body := self.world.CreateBody(static))
                body.CreateFixture(fixture)

    def _generate_clouds(self) -> None:
        """Ours draw none, so that decoration takes no randomness from the level."""
        if not self.parameters:
            super()._generate_clouds()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        effort = 0.0
        for joint, speed, push in zip(self.joints, _MOTOR_SPEEDS, action.tolist(), strict=True):
            joint.motorSpeed = speed * ((push > 0) - (push < 0))
            joint.maxMotorTorque = torque = stock.MOTORS_TORQUE * min(abs(push), 1)
            effort += torque
        self.world.Step(1 / stock.FPS, 180, 60)

        hull = self.hull
        position = hull.position
        velocity = hull.linearVelocity
        angle = hull.angle
        x = position.x
        body = [angle, hull.angularVelocity / 25, 0.12 * velocity.x, 0.08 * velocity.y]
        for first in (0, 2):
            hip, knee = self.joints[first : first + 2]
            body += (hip.angle, hip.speed / stock.SPEED_HIP)
            body += (knee.angle + 1, knee.speed / stock.SPEED_KNEE)
            body.append(self.legs[first + 1].ground_contact)
        state = np.empty(24, np.float32)
        state[:14] = body
        scan(self._segments, x, position.y, state[14:])

        shaping = 130 * x / stock.SCALE - 5 * abs(angle)
        gain = 0.0 if self.prev_shaping is None else shaping - self.prev_shaping
        self.prev_shaping = shaping
        fell = self.game_over or x < 0
        return state, -100.0 if fell else gain - 0.00035 * effort, fell or x > FINISH, False, {}


class WalkerSimulator(Simulator):
    observation_space = OBSERVATION_SPACE
    action_space = ACTION_SPACE

    def __init__(self, task: Task) -> None:
        self.course = Course(hardcore=task.hardcore)
        self._max_steps = task.max_steps

    def reset(self, level: np.ndarray) -> Mapping[str, Any]:
        self.course.parameters = tuple(level[:-1].tolist())
        self._steps = 0
        return {"state": self.course.reset(seed=int(level[-1]))[0]}

    def step(self, action: np.ndarray) -> tuple[Mapping[str, Any], float, bool, bool]:
        state, reward, terminated, *_ = self.course.step(action)
        self._steps += 1
        return {"state": state}, reward, terminated, self._steps >= self._max_steps

    def render(self) -> np.ndarray:
        course = self.course
        limbs = [
            [tuple(body.transform * corner) for corner in body.fixtures[0].shape.vertices]
            for body in (*course.legs, course.hull)
        ]
        return close_up(course.layout, limbs, *course.hull.position)

    def close(self) -> None:
        self.course._destroy()
