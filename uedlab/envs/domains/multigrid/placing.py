"""Putting walls, goal and start on grids: the teacher's rules, random levels and edits."""

import numpy as np

from uedlab.envs.domains.multigrid.ids import Task
from uedlab.envs.domains.multigrid.metrics import shortest_paths
from uedlab.envs.grid.world import FLOOR, GOAL, START, WALL, empty_rooms
from uedlab.envs.vector import Levels
from uedlab.util.jit import jit

_EDIT_CODES = {"W": WALL, "N": FLOOR, "A": START, "G": GOAL}
# The columns of a design's `chances`.
HEADING, GOAL_NOISE, GOAL_CELL, START_CELL = range(4)
NUM_CHANCES = 4
_NOTHING, _TOGGLE = 0, 1  # kinds of mixed edit; the third moves the goal


@jit(inline="always")
def _interior(grid: np.ndarray, index: int) -> tuple[int, int]:
    """The (y, x) of an interior cell, counted along the rows."""
    width = grid.shape[1] - 2
    return 1 + index // width, 1 + index % width


@jit
def _put_on_floor(grid: np.ndarray, code: int, uniform: float) -> None:
    """On a uniform floor cell; on a wall, if edits have left no floor."""
    height, width = grid.shape
    floors = walls = 0
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            floors += grid[y, x] == FLOOR
            walls += grid[y, x] == WALL
    kind = FLOOR if floors else WALL
    skipped = int(uniform * (floors or walls))
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            skipped -= grid[y, x] == kind
            if skipped < 0:
                grid[y, x] = code
                return


@jit
def _design(
    grids: np.ndarray,
    actions: np.ndarray,
    steps: np.ndarray,
    budgets: np.ndarray,
    chances: np.ndarray,
    goal_first: bool,
    goal_noise: float,
) -> None:
    for lane, grid in enumerate(grids):
        goal_step = 0 if goal_first else budgets[lane]
        for offset in range(actions.shape[1]):
            step = steps[lane] + offset
            cell = _interior(grid, actions[lane, offset])
            if step >= budgets[lane] + 2:
                break
            if step == goal_step:
                if chances[lane, GOAL_NOISE] < goal_noise:
                    _put_on_floor(grid, np.int64(GOAL), chances[lane, GOAL_CELL])
                else:
                    grid[cell] = GOAL
            elif step == goal_step + 1:
                start = START + int(4 * chances[lane, HEADING])
                if grid[cell] == GOAL:
                    _put_on_floor(grid, start, chances[lane, START_CELL])
                else:
                    grid[cell] = start
            elif grid[cell] == FLOOR:
                grid[cell] = WALL


def apply_design(
    task: Task,
    grids: Levels,
    actions: np.ndarray,
    steps: np.ndarray,
    budgets: np.ndarray,
    chances: np.ndarray,
) -> None:
    """Apply teacher actions (lanes, k) in place, to designs that have taken `steps` so far."""
    _design(grids, actions, steps, budgets, chances, task.goal_first, task.goal_noise)


def wall_budgets(task: Task, first_actions: np.ndarray) -> np.ndarray:
    if task.variable_budget:
        return first_actions * task.walls // (task.size - 2) ** 2
    return np.full(len(first_actions), task.walls)


def random_designs(task: Task, count: int, rng: np.random.Generator) -> Levels:
    """What a teacher builds by acting uniformly at random."""
    actions = rng.integers((task.size - 2) ** 2, size=(count, task.walls + 2))
    grids = empty_rooms(count, task.size)
    budgets = wall_budgets(task, actions[:, 0])
    chances = rng.random((count, NUM_CHANCES))
    apply_design(task, grids, actions, np.zeros(count, np.int64), budgets, chances)
    return grids


def scatter(
    size: int, obstacles: np.ndarray, code: int, headings: np.ndarray, rng: np.random.Generator
) -> Levels:
    """Goal, start and `obstacles[i]` cells of `code`, all on distinct uniform cells."""
    count = len(obstacles)
    side = size - 2
    cells = np.where(np.arange(side**2) < obstacles[:, None], code, FLOOR)
    cells[:, -2] = GOAL
    cells[:, -1] = START + headings
    grids = empty_rooms(count, size)
    grids[:, 1:-1, 1:-1] = rng.permuted(cells, axis=1).reshape(count, side, side)
    return grids


def direct_levels(task: Task, count: int, rng: np.random.Generator) -> Levels:
    if task.variable_budget:
        walls = rng.integers(task.walls, size=count)
    else:
        walls = np.full(count, task.walls // 2)
    return scatter(task.size, walls, WALL, rng.integers(4, size=count), rng)


@jit
def _find(grid: np.ndarray, lowest: int, highest: int) -> tuple[int, int]:
    for y in range(grid.shape[0]):
        for x in range(grid.shape[1]):
            if lowest <= grid[y, x] <= highest:
                return y, x
    raise ValueError("a maze needs a goal and a start")


@jit
def overwrite_cells(
    grids: Levels, cells: np.ndarray, codes: np.ndarray, uniforms: np.ndarray
) -> None:
    """Write `codes` to interior `cells` in turn, skipping repeats. Goal and start move when
    written, and go to a random floor cell if they end up erased."""
    for lane, grid in enumerate(grids):
        goal = _find(grid, GOAL, GOAL)
        start = _find(grid, START, START + 3)
        start_code = grid[start]
        edited = np.zeros(grid.shape, np.bool_)
        for edit, code in enumerate(codes[lane]):
            cell = _interior(grid, cells[lane, edit])
            if edited[cell]:
                continue
            edited[cell] = True
            if code == GOAL:
                if grid[goal] == GOAL:
                    grid[goal] = FLOOR
                goal = cell
            elif code == START:
                if grid[start] == start_code:
                    grid[start] = FLOOR
                start = cell
            grid[cell] = start_code if code == START else code
        if grid[goal] != GOAL:
            _put_on_floor(grid, GOAL, uniforms[lane, 0])
        if grid[start] != start_code:
            _put_on_floor(grid, start_code, uniforms[lane, 1])


@jit
def toggle_cells(grids: Levels, cells: np.ndarray, moves_goal: np.ndarray) -> None:
    """Toggle a wall on each interior cell, or move the goal there. Goal and start are spared."""
    for lane, grid in enumerate(grids):
        for edit in range(cells.shape[1]):
            cell = _interior(grid, cells[lane, edit])
            if grid[cell] == GOAL or grid[cell] >= START:
                continue
            if moves_goal[lane, edit]:
                grid[_find(grid, GOAL, GOAL)] = FLOOR
                grid[cell] = GOAL
            else:
                grid[cell] = WALL if grid[cell] == FLOOR else FLOOR


@jit
def _mix_edits(grids: Levels, kinds: np.ndarray, uniforms: np.ndarray) -> None:
    for lane, grid in enumerate(grids):
        inner = grid[1:-1, 1:-1]
        for edit, kind in enumerate(kinds[lane]):
            ys, xs = np.nonzero(inner <= (WALL if kind == _TOGGLE else FLOOR))
            if kind == _NOTHING or len(ys) == 0:
                continue
            chosen = int(uniforms[lane, edit] * len(ys))
            cell = ys[chosen], xs[chosen]
            if kind == _TOGGLE:
                inner[cell] = WALL if inner[cell] == FLOOR else FLOOR
            else:
                grid[_find(grid, GOAL, GOAL)] = FLOOR
                inner[cell] = GOAL


def mixed(levels: Levels, num_edits: int, rng: np.random.Generator) -> Levels:
    """Each edit is, with equal chance, nothing, a wall toggle, or a goal move to a floor cell."""
    children = levels.copy()
    shape = (len(levels), num_edits)
    _mix_edits(children, rng.integers(3, size=shape), rng.random(shape))
    return children


def _random_cells(levels: Levels, num_edits: int, rng: np.random.Generator) -> np.ndarray:
    count, height, width = levels.shape
    return rng.integers((height - 2) * (width - 2), size=(count, num_edits))


def overwritten(levels: Levels, num_edits: int, edits: str, rng: np.random.Generator) -> Levels:
    children = levels.copy()
    cells = _random_cells(levels, num_edits, rng)
    codes = rng.choice([_EDIT_CODES[letter] for letter in edits], size=cells.shape)
    overwrite_cells(children, cells, codes, rng.random((len(levels), 2)))
    return children


def toggled(levels: Levels, num_edits: int, goal_share: float, rng: np.random.Generator) -> Levels:
    children = levels.copy()
    cells = _random_cells(levels, num_edits, rng)
    toggle_cells(children, cells, rng.random(cells.shape) < goal_share)
    return children


@jit
def lengthened(
    levels: Levels, num_edits: int, goal_share: float, rng: np.random.Generator
) -> Levels:
    """Each edit is two toggles, undone if they shorten the shortest path or cut it."""
    children = levels.copy()
    lengths = shortest_paths(levels)
    count, height, width = levels.shape
    for _ in range(num_edits):
        tried = children.copy()
        cells = rng.integers(0, (height - 2) * (width - 2), (count, 2))
        toggle_cells(tried, cells, rng.random((count, 2)) < goal_share)
        for index, length in enumerate(shortest_paths(tried)):
            if length >= lengths[index]:
                children[index] = tried[index]
                lengths[index] = length
    return children
