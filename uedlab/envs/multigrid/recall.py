"""What a maze student is asked to remember: where it has stood, and where there is more to see."""

import numpy as np
from numba import njit

from uedlab.envs.multigrid.cells import DX, DY, GOAL, LAVA, WALL
from uedlab.envs.multigrid.env import HEADING, VIEW, MazeEnv, X, Y
from uedlab.envs.multigrid.ids import Task
from uedlab.envs.vector import Levels, Observations, RecallEnv, Step

# What a lane knows of a cell. The outer ring counts as seen from the start.
_UNSEEN, _OPEN, _VISITED, _SEEN_GOAL, _BLOCKED = range(5)
_WAYS = VIEW**2
_SETTLED = 16  # above the four headings' bits


class RecallMazeEnv(MazeEnv, RecallEnv):
    """The questions, in order. For each cell of the view: had it stood there before this step? For
    ahead, right, behind and left: does a shortest way start there, to the goal if that has been in
    view, and else to the nearest cell that has not? Such a way takes unseen cells for floor.

    The answers follow from the student's own views and actions, but for two things: they know
    where the outer ring is, and they look through opaque walls.
    """

    saved = ("maps", "goal_seen", "current")
    question_weights = np.array([2 / 3 / _WAYS] * _WAYS + [1 / 3 / 4] * 4, np.float32)

    def __init__(self, num_lanes: int, task: Task, fully_observed: bool = False) -> None:
        super().__init__(num_lanes, task, fully_observed)
        self.maps = np.full(self.grids.shape, _BLOCKED, np.uint8)
        self.goal_seen = np.zeros(num_lanes, bool)
        self.current = np.zeros((num_lanes, len(self.question_weights)), np.uint8)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        observations = super().reset(lanes, levels)
        if self.maps.shape != self.grids.shape:
            self.maps = np.full(self.grids.shape, _BLOCKED, np.uint8)
        self.maps[lanes, 1:-1, 1:-1], self.goal_seen[lanes] = _UNSEEN, False
        self._ask(np.asarray(lanes))
        return observations

    def step(self, actions: np.ndarray) -> Step:
        step = super().step(actions)
        self._ask(self._all_lanes)
        return step

    def answers(self) -> np.ndarray:
        return self.current.copy()

    def _ask(self, lanes: np.ndarray) -> None:
        _answer(self.grids, self.agents, lanes, self.maps, self.goal_seen, self.current)


@njit(cache=True)
def _answer(
    grids: np.ndarray,
    agents: np.ndarray,
    lanes: np.ndarray,
    maps: np.ndarray,
    goal_seen: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Adds each lane's view to its map, and fills in its answers."""
    _, height, width = grids.shape
    flat_maps = maps.reshape(len(maps), height * width)
    marks, queue = np.zeros(height * width, np.uint8), np.empty(height * width, np.int64)
    for lane in lanes:
        x, y, heading = agents[lane, X], agents[lane, Y], agents[lane, HEADING]
        if not (0 < x < width - 1 and 0 < y < height - 1):  # it has never been reset
            continue
        dx, dy = DX[heading], DY[heading]
        for i in range(VIEW):
            for j in range(VIEW):
                ahead, right = VIEW - 1 - j, i - VIEW // 2
                cell_x, cell_y = x + ahead * dx - right * dy, y + ahead * dy + right * dx
                inside = 0 <= cell_y < height and 0 <= cell_x < width
                known = maps[lane, cell_y, cell_x] if inside else _BLOCKED
                answers[lane, i * VIEW + j] = known == _VISITED
                if known == _UNSEEN:
                    cell = grids[lane, cell_y, cell_x]
                    goal_seen[lane] |= cell == GOAL
                    blocked, other = cell in (WALL, LAVA), _SEEN_GOAL if cell == GOAL else _OPEN
                    maps[lane, cell_y, cell_x] = _BLOCKED if blocked else other
        maps[lane, y, x] = _VISITED
        sought = _SEEN_GOAL if goal_seen[lane] else _UNSEEN
        ways = _first_moves(flat_maps, lane, y * width + x, width, sought, marks, queue)
        for turns in range(4):
            answers[lane, _WAYS + turns] = (ways >> ((heading + turns) % 4)) & 1


@njit(cache=True, inline="always")
def _first_moves(
    maps: np.ndarray,
    lane: int,
    start: int,
    width: int,
    sought: int,
    marks: np.ndarray,
    queue: np.ndarray,
) -> int:
    """A bit for each heading that begins a shortest way to a `sought` cell; 0 if there is none.

    It searches ring by ring. A cell's mark holds such bits, and `marks` is left as zeros.
    """
    moves = (1, width, -1, -width)
    queue[0], marks[start], first, stop, found = start, _SETTLED, 0, 1, 0
    while first < stop and not found:
        tail = stop
        for index in range(first, stop):
            cell = queue[index]
            for heading in range(4):
                beside = cell + moves[heading]
                if maps[lane, beside] == _BLOCKED or marks[beside] >= _SETTLED:
                    continue
                if not marks[beside]:
                    queue[tail], tail = beside, tail + 1
                marks[beside] |= marks[cell] - _SETTLED if index else 1 << heading
        first, stop = stop, tail
        for index in range(first, stop):
            cell = queue[index]
            found |= marks[cell] if maps[lane, cell] == sought else 0
            marks[cell] |= _SETTLED
    for index in range(stop):
        marks[queue[index]] = 0
    return found
