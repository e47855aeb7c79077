"""Random levels and edits for any `World`. Only floor and walls are ever overwritten."""

import numpy as np

from uedlab.envs.grid.world import FLOOR, START, WALL, World, empty_rooms
from uedlab.envs.vector import Levels
from uedlab.util.jit import jit

# Kinds of edit. Any other kind is the code of a piece to move.
NOTHING = -1
TOGGLE = -2


def random_levels(
    world: World, size: int, wall_draws: int, count: int, rng: np.random.Generator
) -> Levels:
    """Walls drawn with replacement, then the start and each piece on a uniform free cell.

    Args:
        world: It gives the pieces.
        size: The side, outer wall included.
        wall_draws: How many cells are drawn for walls.
        count: How many levels.
        rng: The source of all draws.

    Returns:
        (count, size, size) levels.
    """
    side = size - 2
    rows = np.arange(count)[:, None]
    cells = np.full((count, side**2), FLOOR, np.uint8)
    cells[rows, rng.integers(side**2, size=(count, wall_draws))] = WALL
    placed = np.tile([START, *world.pieces], (count, 1))
    placed[:, 0] += rng.integers(4, size=count)
    order = rng.random(cells.shape) + (cells == WALL)
    cells[rows, order.argsort(axis=1)[:, : placed.shape[1]]] = placed
    levels = empty_rooms(count, size)
    levels[:, 1:-1, 1:-1] = cells.reshape(count, side, side)
    return levels


def edited(levels: Levels, kinds: np.ndarray, rng: np.random.Generator) -> Levels:
    """Children by (count, edits) `kinds`: `NOTHING`, `TOGGLE`, or the code of a piece to move.

    A toggle takes a uniform interior cell of floor or wall, and a move a uniform floor cell.
    """
    children = levels.copy()
    _edit(children, kinds, rng.random(kinds.shape))
    return children


def reoriented(levels: Levels, rng: np.random.Generator) -> Levels:
    """Each square level under a random one of its eight rotations and reflections."""
    levels = levels.copy()
    # Each reflection, with what it makes of the four headings.
    for reflect, headings in (
        (lambda grids: grids[:, :, ::-1], [2, 1, 0, 3]),
        (lambda grids: grids[:, ::-1], [0, 3, 2, 1]),
        (lambda grids: grids.transpose(0, 2, 1), [1, 0, 3, 2]),
    ):
        chosen = rng.random(len(levels)) < 0.5
        codes = np.arange(256, dtype=np.uint8)
        codes[START : START + 4] = np.add(START, headings)
        levels[chosen] = codes[reflect(levels[chosen])]
    return levels


@jit
def _edit(grids: Levels, kinds: np.ndarray, uniforms: np.ndarray) -> None:
    _, height, width = grids.shape
    free = np.empty((height * width, 2), np.int64)
    for lane in range(len(grids)):
        for edit in range(kinds.shape[1]):
            kind = kinds[lane, edit]
            if kind == NOTHING:
                continue
            highest = WALL if kind == TOGGLE else FLOOR
            count = 0
            old_y = 0
            old_x = 0
            for y in range(1, height - 1):
                for x in range(1, width - 1):
                    free[count, 0], free[count, 1] = y, x
                    count += grids[lane, y, x] <= highest
                    if grids[lane, y, x] == kind:
                        old_y, old_x = y, x
            if count == 0:
                continue
            y, x = free[int(uniforms[lane, edit] * count)]
            if kind == TOGGLE:
                grids[lane, y, x] = WALL if grids[lane, y, x] == FLOOR else FLOOR
            elif old_y:
                grids[lane, old_y, old_x] = FLOOR
                grids[lane, y, x] = kind
