"""One car on one track: Box2D's world, the score, and the driver's view."""

import math
from typing import Any

import numpy as np

from uedlab.envs.carracing import raster
from uedlab.envs.carracing.road import Contacts, Road, free_shape_with, goal_tiles
from uedlab.envs.carracing.track import Track
from uedlab.util.errors import needs_extra

with needs_extra("CarRacing", "Box2D pygame-ce"):
    import Box2D
    from gymnasium.envs.box2d import car_dynamics

_FRAME_SECONDS, _FRAME_COST, _GAS_PER_FRAME = 0.02, 0.1, 0.1
_HULL_PARTS = [getattr(car_dynamics, f"HULL_POLY{part}") for part in (1, 2, 3, 4)]
_HULL = car_dynamics.SIZE * np.array([part + part[-1:] * (8 - len(part)) for part in _HULL_PARTS])


class _World(Box2D.b2World):
    def CreateDynamicBody(self, fixtures: Any, **rest: Any) -> Any:
        """Gymnasium's car makes new shapes each time, of which the world keeps copies."""
        for definition in fixtures if isinstance(fixtures, list) else [fixtures]:
            free_shape_with(definition)
        return super().CreateDynamicBody(fixtures=fixtures, **rest)


class Race:
    """Call `close`: Box2D keeps every body's user data alive until the body is destroyed."""

    def __init__(self, track: Track, goal: int = -1, goal_bins: int = 1) -> None:
        self.track, count = track, len(track.nodes)
        self.contacts = Contacts(count, goal_tiles(count, goal, goal_bins))
        self.world = _World((0, 0), contactListener=self.contacts)
        self.road = Road(track, self.world)
        start = track.angles[track.start].item(), *track.nodes[track.start].tolist()
        self.car: Any = car_dynamics.Car(self.world, *start)
        self.frames, self._paid_tiles = 0, 0
        self._image = np.zeros((raster.SIDE, raster.SIDE), np.uint8)
        self._simulate()

    def frame(self, steer: float, gas: float, brake: float) -> float:
        """Returns the score's change. Tiles touched at the start pay in the first frame."""
        self.car.steer(-steer)
        for wheel in self.car.wheels[2:]:  # as `Car.gas`, whose NumPy scalars slow each frame
            wheel.gas += min(gas - wheel.gas, _GAS_PER_FRAME)
        self.car.brake(brake)
        self._simulate()
        self.frames += 1
        new_tiles, self._paid_tiles = (
            self.contacts.visited - self._paid_tiles,
            self.contacts.visited,
        )
        return 1000 * new_tiles / len(self.track.nodes) - _FRAME_COST

    def _simulate(self) -> None:
        self.road.follow(self.car.hull.position.tuple)
        self.car.step(_FRAME_SECONDS)
        self.world.Step(_FRAME_SECONDS, 180, 60)

    @property
    def lap_done(self) -> bool:
        return self.contacts.visited == len(self.track.nodes)

    @property
    def off_field(self) -> bool:
        position = self.car.hull.position
        return max(abs(position.x), abs(position.y)) > self.track.playfield

    @property
    def road_in_view(self) -> bool:
        """If true, a good stretch of it is. Much cheaper than drawing."""
        if any(wheel.tiles for wheel in self.car.wheels):
            return True
        return raster.any_well_in_view(self.track.nodes, self._camera())

    def _camera(self) -> np.ndarray:
        hull = self.car.hull
        velocity = hull.linearVelocity.tuple
        angle = math.atan2(*velocity) if math.hypot(*velocity) > 0.5 else -hull.angle
        return np.array([*hull.position.tuple, angle])

    def view(self, show_score: bool) -> np.ndarray:
        """Palette indices, valid until the next call."""
        track, hull, image = self.track, self.car.hull, self._image
        rows = [(*w.position.tuple, w.angle, w.omega, w.phase) for w in self.car.wheels]
        bodies = np.array([*rows, (*hull.position.tuple, hull.angle, hull.angularVelocity, 0)])
        speed, camera = math.hypot(*hull.linearVelocity.tuple), self._camera()
        road = track.tiles, self.contacts.colours, track.kerbs, track.has_kerb
        raster.draw_scene(image, camera, float(track.playfield), *road)
        raster.draw_car(image, camera, bodies, _HULL)
        raster.draw_dashboard(image, bodies, speed, self.car.wheels[0].joint.angle)
        if show_score:  # as it stood before this frame's cost
            cost = _FRAME_COST * max(self.frames - 1, 0)
            raster.draw_score(
                image, int(1000 * self.contacts.visited / len(self.track.nodes) - cost)
            )
        return image

    def close(self) -> None:
        self.world.contactListener = None
        self.road.close()
        self.car.destroy()
