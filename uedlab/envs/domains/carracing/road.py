"""The road in Box2D's world: sensor tiles, and which of them the car has touched."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from uedlab.envs.domains.carracing import raster
from uedlab.envs.domains.carracing.track import Track
from uedlab.util.errors import needs_extra

with needs_extra("CarRacing", "Box2D pygame-ce"):
    import Box2D

_SHORTEST_TILE = 0.01  # Box2D refuses a polygon with no area
_TILES_AT_THE_SEAM = 10
# Tiles are laid again once the car has gone this far. It is 3 long and moves at most 2 a frame.
_STRIDE = 12.0
_REACH = 20.0


def free_shape_with(definition: Any) -> None:
    """A fixture definition takes its shape from Python's care, and Box2D never frees it."""
    if not hasattr(definition, "owned_shape"):
        definition.owned_shape = definition.shape
        definition.owned_shape.thisown = True


@dataclass(eq=False, slots=True)
class _Tile:
    index: int
    visited: bool = False


class Contacts(Box2D.b2ContactListener):
    def __init__(self, count: int, goal_tiles: np.ndarray) -> None:
        super().__init__()
        self.colours = raster.ROAD + np.arange(count) % 3
        self.goal_tiles = goal_tiles
        self.reached_goal = False
        self.visited = 0

    def BeginContact(self, contact: Any) -> None:
        tile, wheel = self._parties(contact)
        if tile is None:
            return
        self.colours[tile.index] = raster.ROAD
        if wheel is not None:
            wheel.tiles.add(tile)
            self.visited += not tile.visited
            self.reached_goal |= self.goal_tiles.item(tile.index)
            tile.visited = True

    def EndContact(self, contact: Any) -> None:
        tile, wheel = self._parties(contact)
        if tile is not None and wheel is not None:
            wheel.tiles.discard(tile)

    @staticmethod
    def _parties(contact: Any) -> tuple[Any, Any]:
        """The tile, and the wheel or None for the hull."""
        one = contact.fixtureA.body.userData
        other = contact.fixtureB.body.userData
        if isinstance(one, _Tile):
            return one, other
        return (other, one) if isinstance(other, _Tile) else (None, None)


def goal_tiles(count: int, goal: int, bins: int) -> np.ndarray:
    """The car meets tiles in falling order. Those just across the start line do not count."""
    index = np.arange(count)
    distance = count - index
    at_seam = (goal == 0) & (distance < _TILES_AT_THE_SEAM)
    at_seam |= (goal == bins - 1) & (index < _TILES_AT_THE_SEAM)
    return (np.floor(distance / (count / bins)) == goal) & ~at_seam


class Road:
    """Only the tiles near the car exist: building all costs as much as 50 frames, and Box2D
    visits every body in every frame. Sensors exert no force, so the episode is the same."""

    def __init__(self, track: Track, world: Any) -> None:
        self._world = world
        self._corners = _solid(track)
        self._centres = self._corners.mean(axis=1)
        radii = np.linalg.norm(self._corners - self._centres[:, None], axis=2).max(axis=1)
        self._reaches = _REACH + radii
        self._fixture = Box2D.b2FixtureDef(shape=Box2D.b2PolygonShape(), isSensor=True)
        free_shape_with(self._fixture)
        self._blank = Box2D.b2BodyDef()
        self._tiles: dict[int, _Tile] = {}
        self._bodies: dict[int, Any] = {}
        self._laid_at = (math.inf, math.inf)

    def follow(self, position: tuple[float, float]) -> None:
        if math.dist(position, self._laid_at) < _STRIDE:
            return
        self._laid_at = position
        near = np.flatnonzero(np.hypot(*(self._centres - position).T) < self._reaches).tolist()
        for index in self._bodies.keys() - near:
            self._world.DestroyBody(self._bodies.pop(index))
        for index in near:
            if index not in self._bodies:
                self._fixture.shape.vertices = self._corners[index].tolist()
                self._bodies[index] = body = self._world.CreateBody(self._blank)
                body.CreateFixture(self._fixture)
                body.userData = self._tiles.setdefault(index, _Tile(index))

    def close(self) -> None:
        """Box2D keeps a body's user data alive until the body is destroyed."""
        while self._bodies:
            self._world.DestroyBody(self._bodies.popitem()[1])


def _solid(track: Track) -> np.ndarray:
    """The tiles, with any that has almost no length stretched along the road."""
    tiles = track.tiles.copy()
    along = np.stack([-np.sin(track.angles), np.cos(track.angles)], axis=1)[:, None]
    thin = np.abs(((tiles[:, 2:] - tiles[:, :1]) * along).sum(axis=2)).max(axis=1) < _SHORTEST_TILE
    tiles[thin, 2:] = tiles[thin, 1::-1] + _SHORTEST_TILE * along[thin]
    return tiles
