"""One car on one track: Box2D's world, the score, and the driver's view."""

import math

import numpy as np

from uedlab.envs.carracing import raster
from uedlab.envs.carracing.car import FRAME_SECONDS, HULL, Car, World
from uedlab.envs.carracing.road import Contacts, Road, goal_tiles
from uedlab.envs.carracing.track import Track

_FRAME_COST = 0.1


class Race:
    """Call `close`: Box2D keeps every body's user data alive until the body is destroyed."""

    def __init__(self, track: Track, goal: int = -1, goal_bins: int = 1) -> None:
        self.track, count = track, len(track.nodes)
        self.contacts = Contacts(count, goal_tiles(count, goal, goal_bins))
        self.world = World((0, 0), contactListener=self.contacts)
        self.road = Road(track, self.world)
        start = track.angles[track.start].item(), *track.nodes[track.start].tolist()
        self.car = Car(self.world, *start)
        self.frames, self._paid_tiles = 0, 0
        self._image = np.zeros((raster.SIDE, raster.SIDE), np.uint8)
        self._simulate(0.0, 0.0, 0.0)

    def frame(self, steer: float, gas: float, brake: float) -> float:
        """Returns the score's change. Tiles touched at the start pay in the first frame."""
        self._simulate(-steer, gas, brake)
        self.frames += 1
        new_tiles, self._paid_tiles = (
            self.contacts.visited - self._paid_tiles,
            self.contacts.visited,
        )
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
        position, limit = self.car.position, self.track.playfield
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
        track, car, image = self.track, self.car, self._image
        bodies, camera = car.bodies(), self._camera()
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
