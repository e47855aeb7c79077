"""The key maze's cells and step rule, and its domain."""

import copy
from pathlib import Path

import numpy as np
from gymnasium import spaces

from uedlab.envs.domains.keymaze.manifest import LAYOUTS, SIDES, KeyMazeSettings
from uedlab.envs.grid import edits
from uedlab.envs.grid.domain import GridDomain
from uedlab.envs.grid.env import GridEnv
from uedlab.envs.grid.recall import RecallGridEnv
from uedlab.envs.grid.world import COMMON_CELLS, FORWARD, GOAL, WALL, WON, Cell, Effect, World
from uedlab.envs.vector import Levels, Observations
from uedlab.util.sections import Settings

KEY = 8
DOOR = 9
# How those two look later. No level holds them.
TAKEN_KEY = 10
OPEN_DOOR = 11
NO_KEY, KEY_HELD, DOOR_OPEN = range(3)
OPEN = 3


def _rule(phase: int, action: int, ahead: int) -> Effect:
    if action == OPEN:
        return Effect(phase=DOOR_OPEN) if (phase, ahead) == (KEY_HELD, DOOR) else Effect()
    assert action == FORWARD
    if ahead == GOAL:
        return Effect(ending=WON)
    if ahead == KEY:
        return Effect(moves=True, phase=max(phase, KEY_HELD))
    return Effect(moves=ahead != WALL and (ahead != DOOR or phase == DOOR_OPEN))


def _looks(phase: int, cell: int) -> int:
    if cell == KEY and phase != NO_KEY:
        return TAKEN_KEY
    return OPEN_DOOR if (cell, phase) == (DOOR, DOOR_OPEN) else cell


_GOLD = "#d9950b"
_CELLS = {
    **COMMON_CELLS,
    DOOR: Cell("door", "D", (4, 1, 0), _GOLD, "door", is_piece=True),
    KEY: Cell("key", "K", (5, 1, 0), _GOLD, "key", is_piece=True),
    TAKEN_KEY: Cell("taken key", "", (5, 2, 0), "#e9e2cd", "key", shows_underfoot=True),
    OPEN_DOOR: Cell("open door", "", (4, 2, 0), _GOLD, "frame", shows_underfoot=True),
}
KEY_MAZE = World(_CELLS, 4, _rule, num_phases=3, looks=_looks)


# At side 13. Both grow with the area.
_WALL_DRAWS = 60
_MAX_STEPS = 250
_AREA = 13**2


class KeyMazeEnv(GridEnv):
    def __init__(self, num_lanes: int, size: int, max_steps: int) -> None:
        super().__init__(num_lanes, KEY_MAZE, size, max_steps)
        self.observation_space["has_key"] = spaces.Box(0, 1, (1,), np.uint8)

    def _observe(self, lanes: np.ndarray) -> Observations:
        has_key = (self.phases[lanes, None] != NO_KEY).view(np.uint8)
        return {**super()._observe(lanes), "has_key": has_key}


class RecallKeyMazeEnv(RecallGridEnv, KeyMazeEnv):
    """The same, with the recall loss's questions."""


class KeyMazeDomain(GridDomain):
    world = KEY_MAZE

    def __init__(self, env_id: str, settings: Settings) -> None:
        super().__init__(env_id, settings)
        self._options = settings.of(KeyMazeSettings)
        self._layout = None
        if env_id in LAYOUTS:
            path = Path(__file__).parent / "layouts" / f"{LAYOUTS[env_id]}.txt"
            self._layout = self.from_text(path.read_text())
        else:
            side = SIDES[env_id]
            self.size = side + 2
            self.max_steps = _step_limit(side**2)
            self.wall_draws = round(_WALL_DRAWS * side**2 / _AREA)

    def make_env(self, num_lanes: int) -> KeyMazeEnv:
        return KeyMazeEnv(num_lanes, self.size, self.max_steps)

    def make_recall_env(self, num_lanes: int) -> RecallKeyMazeEnv:
        return RecallKeyMazeEnv(num_lanes, self.size, self.max_steps)

    def has(self, part: str) -> bool:
        return self._layout is None if part == "make_design_env" else super().has(part)

    def generate(self, count: int, rng: np.random.Generator) -> Levels:
        if self._layout is None:
            return super().generate(count, rng)
        return self._layout[None].repeat(count, axis=0)

    def mutate(self, levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
        if self._options.reorient_children:
            levels = edits.reoriented(levels, rng)
        if self._options.key_edits == "mixed":
            return super().mutate(levels, num_edits, rng)
        shape = len(levels), num_edits
        moves = rng.random(shape) < self._options.piece_move_prob
        kinds = np.where(moves, rng.choice(KEY_MAZE.pieces, shape), edits.TOGGLE)
        return edits.edited(levels, kinds, rng)

    def needs_key(self, levels: Levels) -> np.ndarray:
        """(count,) whether a level can be won, but not without opening the door."""
        return self.solvable(levels) & ~self.solvable(np.where(levels == DOOR, WALL, levels))

    def metrics(self, levels: Levels) -> dict[str, np.ndarray]:
        return {**super().metrics(levels), "needs_key_ratio": self.needs_key(levels)}

    def rules_for(self, level: np.ndarray) -> "KeyMazeDomain":
        """The step limit of a training level with as many cells."""
        domain = copy.copy(self)
        domain.size = max(level.shape)
        domain.max_steps = _step_limit(level[1:-1, 1:-1].size)
        return domain


def _step_limit(cells: int) -> int:
    return round(_MAX_STEPS * max(cells / _AREA, 1))


def worst_case_pool(count: int, rng: np.random.Generator) -> Levels:
    """The first solvable random levels at side 13. A smaller set is the start of a larger one."""
    domain = KeyMazeDomain(next(iter(SIDES)), Settings())
    found = np.empty((0, 15, 15), np.uint8)
    while len(found) < count:
        levels = domain.generate(1000, rng)
        found = np.concatenate([found, levels[domain.solvable(levels)]])
    return found[:count]
