"""One car on one track: Box2D's world, the score, and the driver's view."""

import math
from typing import Any

import numpy as np

from uedlab.envs.domains.carracing import raster
from uedlab.envs.domains.carracing.road import Contacts, Road, free_shape_with, goal_tiles
from uedlab.envs.domains.carracing.track import Track
from uedlab.util.errors import needs_extra

_FRAME_COST = 0.1


with needs_extra("CarRacing", "Box2D pygame-ce"):
    import Box2D
    from gymnasium.envs.box2d import car_dynamics as stock

FRAME_SECONDS = 0.02
_HULL_PARTS = [getattr(stock, f"HULL_POLY{part}") for part in (1, 2, 3, 4)]
# Convex polygons, padded to one length.
HULL = stock.SIZE * np.array([part + part[-1:] * (8 - len(part)) for part in _HULL_PARTS])

_RADIUS = stock.WHEEL_R * stock.SIZE
_INERTIA = stock.WHEEL_MOMENT_OF_INERTIA
_WORK_PER_FRAME = FRAME_SECONDS * stock.ENGINE_POWER
_GAS_PER_FRAME = 0.1
_ROAD_GRIP = stock.FRICTION_LIMIT
_GRASS_GRIP = stock.FRICTION_LIMIT * 0.6
_STIFFNESS = 205000 * stock.SIZE * stock.SIZE
_BRAKING = 15
_LOCKING_BRAKE = 0.9
_STEERING_GAIN = 50.0
_STEERING_SPEED = 3.0


class World(Box2D.b2World):
    def CreateDynamicBody(self, fixtures: Any, **rest: Any) -> Any:
        """Gymnasium's car makes new shapes each time, of which the world keeps copies."""
        for definition in fixtures if isinstance(fixtures, list) else [fixtures]:
            free_shape_with(definition)
        return super().CreateDynamicBody(fixtures=fixtures, **rest)


class Car:
    """Its vectors are views into Box2D's bodies: always current, and void after `destroy`.

    The model is Oleg Klimov's, and gives the same bits as Gymnasium's `Car.step`. That one spends
    most of its time on NumPy scalars, new vectors and skid marks, which our view never shows.
    """

    def __init__(self, world: World, angle: float, x: float, y: float) -> None:
        self._stock: Any = stock.Car(world, angle, x, y)
        self.hull = self._stock.hull
        self.wheels = self._stock.wheels
        self.position = self.hull.position
        self.velocity = self.hull.linearVelocity
        self._views = [(w, w.joint, w.transform.q, w.linearVelocity) for w in self.wheels]
        self._places = [wheel.position for wheel in self.wheels]
        self._gas = 0.0

    def drive(self, steer: float, gas: float, brake: float) -> None:
        """Set the forces of one frame. The front wheels steer, and the rear ones are driven."""
        self._gas += min(gas - self._gas, _GAS_PER_FRAME)
        engine = _WORK_PER_FRAME * self._gas / _INERTIA
        controls = (steer, 0.0), (steer, 0.0), (0.0, engine), (0.0, engine)
        for (wheel, joint, turn, velocity), (aim, push) in zip(self._views, controls, strict=True):
            rate = _STEERING_GAIN * (aim - joint.angle)
            joint.motorSpeed = max(-_STEERING_SPEED, min(rate, _STEERING_SPEED))

            spin = wheel.omega + push / (abs(wheel.omega) + 5.0)
            if brake >= _LOCKING_BRAKE:
                spin = 0.0
            elif brake > 0:
                spin -= math.copysign(min(_BRAKING * brake, abs(spin)), spin)
            wheel.phase += spin * FRAME_SECONDS

            # The tyre resists slipping, along it and across it, as far as its grip allows.
            cos = turn.c
            sin = turn.s
            x = velocity.x
            y = velocity.y
            along = (spin * _RADIUS - (cos * y - sin * x)) * _STIFFNESS
            across = -(cos * x + sin * y) * _STIFFNESS
            force = math.sqrt(along * along + across * across)
            if force > (grip := _ROAD_GRIP if wheel.tiles else _GRASS_GRIP):
                along = along / force * grip
                across = across / force * grip
            wheel.omega = spin - FRAME_SECONDS * along * _RADIUS / _INERTIA
            wheel.ApplyForceToCenter((across * cos - along * sin, across * sin + along * cos), True)

    @property
    def on_road(self) -> bool:
        one, two, three, four = self.wheels
        return bool(one.tiles or two.tiles or three.tiles or four.tiles)

    def bodies(self) -> np.ndarray:
        """(5, 5): x, y, angle, spin and phase of each wheel and then the hull."""
        values: list[float] = []
        for wheel, place in zip(self.wheels, self._places, strict=True):
            values += place.x, place.y, wheel.angle, wheel.omega, wheel.phase
        values += self.position.x, self.position.y, self.hull.angle, self.hull.angularVelocity, 0.0
        return np.array(values).reshape(5, 5)

    def destroy(self) -> None:
        del self.position, self.velocity, self._views, self._places
        self._stock.destroy()


class Race:
    """Call `close`: Box2D keeps every body's user data alive until the body is destroyed."""

    def __init__(self, track: Track, goal: int = -1, goal_bins: int = 1) -> None:
        self.track = track
        count = len(track.nodes)
        self.contacts = Contacts(count, goal_tiles(count, goal, goal_bins))
        self.world = World((0, 0), contactListener=self.contacts)
        self.road = Road(track, self.world)
        start = track.angles[track.start].item(), *track.nodes[track.start].tolist()
        self.car = Car(self.world, *start)
        self.frames = 0
        self._paid_tiles = 0
        self._image = np.zeros((raster.SIDE, raster.SIDE), np.uint8)
        self._simulate(0.0, 0.0, 0.0)

    def frame(self, steer: float, gas: float, brake: float) -> float:
        """Returns the score's change. Tiles touched at the start pay in the first frame."""
        self._simulate(-steer, gas, brake)
        self.frames += 1
        new_tiles = self.contacts.visited - self._paid_tiles
        self._paid_tiles = self.contacts.visited
        return 1000 * new_tiles / len(self.track.nodes) - _FRAME_COST

    def _simulate(self, steer: float, gas: float, brake: float) -> None:
        self.road.follow((self.car.position.x, self.car.position.y))
        self.car.drive(steer, gas, brake)
        self.world.Step(FRAME_SECONDS, 180, 60)

    @property
    def lap_done(self) -> bool:
        return self.contacts.visited == len(self.track.nodes)

    @property
    def off_field(self) -> bool:
        position = self.car.position
        limit = self.track.playfield
        return abs(position.x) > limit or abs(position.y) > limit

    @property
    def road_in_view(self) -> bool:
        """If true, a good stretch of it is. Much cheaper than drawing."""
        return self.car.on_road or raster.any_well_in_view(self.track.nodes, self._camera())

    def _camera(self) -> raster.Camera:
        car = self.car
        x, y = car.velocity.x, car.velocity.y
        angle = math.atan2(x, y) if math.hypot(x, y) > 0.5 else -car.hull.angle
        return car.position.x, car.position.y, angle

    def view(self, show_score: bool) -> np.ndarray:
        """Palette indices, valid until the next call."""
        track = self.track
        car = self.car
        image = self._image
        bodies = car.bodies()
        camera = self._camera()
        road = track.tiles, self.contacts.colours, track.kerbs, track.has_kerb
        raster.draw_scene(image, camera, float(track.playfield), *road)
        raster.draw_car(image, camera, bodies, HULL)
        speed = math.hypot(car.velocity.x, car.velocity.y)
        raster.draw_dashboard(image, bodies, speed, car.wheels[0].joint.angle)
        if show_score:  # as it stood before this frame's cost
            cost = _FRAME_COST * max(self.frames - 1, 0)
            raster.draw_score(image, int(1000 * self.contacts.visited / len(track.nodes) - cost))
        return image

    def close(self) -> None:
        self.world.contactListener = None
        self.road.close()
        self.car.destroy()
