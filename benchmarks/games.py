"""The suite's five games. Each has a naive generator, and test levels that need a skill.

With `varied`, a generator draws its own difficulty at random: the control that a sceptic asks for.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

import uedlab
from uedlab.envs.domains.sokoban import rules as sokoban

Rng = np.random.Generator
DOWN, ACROSS = (0, 1, 0, -1), (1, 0, -1, 0)
# A grid level is its cells, and under them a row that holds the agent's place and the goal's.
Y, X, GOAL_Y, GOAL_X = range(4)


def random_grid(rng: Rng, side: int, density: float) -> np.ndarray:
    draws, level = rng.random(side * side + 2), np.zeros((side + 1, side), np.int8)
    level[:side] = (draws[2:] < density).reshape(side, side)
    start = int(draws[0] * side * side)
    goal = (start + 1 + int(draws[1] * (side * side - 1))) % (side * side)
    level[side, :4] = *divmod(start, side), *divmod(goal, side)
    level.flat[start] = level.flat[goal] = 0
    return level


def edit_grid(level: np.ndarray, rng: Rng) -> np.ndarray:
    """Mostly toggle a cell, and sometimes move the agent or the goal there."""
    side, (kind, place) = level.shape[1], rng.random(2).tolist()
    y, x = cell = divmod(int(place * side * side), side)
    numbers = level[side].tolist()
    if cell not in (tuple(numbers[:2]), tuple(numbers[2:4])):
        level[y, x] = kind < 0.8 and not level[y, x]
        if kind >= 0.8:
            first = Y if kind < 0.9 else GOAL_Y
            level[side, first : first + 2] = cell
    return level


def copied(level: np.ndarray) -> np.ndarray:
    return level.copy()


def is_blocked(state: np.ndarray, y: int, x: int) -> bool:
    side = state.shape[1]
    return not (0 <= y < side and 0 <= x < side) or state[y, x] > 0


def around(state: np.ndarray, reach: int = 5) -> np.ndarray:
    """Planes of what blocks and of the goal, with the agent in their middle."""
    seen, at = np.zeros((2, 2 * reach + 1, 2 * reach + 1), np.bool_), state[-1]
    for y in range(2 * reach + 1):
        for x in range(2 * reach + 1):
            seen[0, y, x] = is_blocked(state, at[Y] + y - reach, at[X] + x - reach)
    y, x = at[GOAL_Y] - at[Y], at[GOAL_X] - at[X]
    seen[1, reach + min(max(y, -reach), reach), reach + min(max(x, -reach), reach)] = True
    return seen.ravel()


def fewest_steps(level: np.ndarray, step: Callable[..., Any], most: int = 99) -> int:
    """By breadth-first search over the states of a game with four actions; 0 if it is lost."""
    front, known = [level], {level.tobytes()}
    for steps in range(1, most):
        ahead = []
        for state in front:
            for action in range(4):
                _, ended, won = step(after := state.copy(), action)
                if won:
                    return steps
                if not ended and after.tobytes() not in known:
                    known.add(after.tobytes())
                    ahead.append(after)
        front = ahead
    return 0


# Lava: a failure ends the episode at once. Test levels need a long way round.
def lava_level(rng: Rng, varied: bool = False) -> np.ndarray:
    return random_grid(rng, 9, rng.uniform(0, 0.45) if varied else 0.12)


def lava_step(state: np.ndarray, action: int) -> tuple[float, bool, bool]:
    at = state[-1]
    at[Y] += DOWN[action]
    at[X] += ACROSS[action]
    won = at[Y] == at[GOAL_Y] and at[X] == at[GOAL_X]
    return 1.0 * won, won or is_blocked(state, at[Y], at[X]), won


def lava_view(state: np.ndarray) -> np.ndarray:
    return around(state, 3)


def lava_test(rng: Rng) -> np.ndarray:
    """Rivers with one ford each, and a shortest way that is six steps longer than the straight."""
    while True:
        level = random_grid(rng, 9, 0.05)
        for _ in range(3):
            cells, line = level[:9].T if rng.random() < 0.5 else level[:9], rng.integers(1, 8)
            cells[line] = np.arange(9) != rng.integers(9)
        y, x, goal_y, goal_x = level[9, :4].tolist()
        straight = abs(y - goal_y) + abs(x - goal_x)
        if not (level[y, x] or level[goal_y, goal_x]):  # noqa: SIM102
            if fewest_steps(level, lava_step) >= straight + 6:
                return level


# Ice: most levels are impossible, and episodes are short. Test levels need four slides or more.
def ice_level(rng: Rng, varied: bool = False) -> np.ndarray:
    return random_grid(rng, 6, rng.uniform(0, 0.35) if varied else 0.1)


def ice_step(state: np.ndarray, action: int) -> tuple[float, bool, bool]:
    at = state[-1]
    while not is_blocked(state, at[Y] + DOWN[action], at[X] + ACROSS[action]):
        at[Y] += DOWN[action]
        at[X] += ACROSS[action]
    won = at[Y] == at[GOAL_Y] and at[X] == at[GOAL_X]
    return 1.0 * won, won, won


def ice_test(rng: Rng) -> np.ndarray:
    while True:
        level = random_grid(rng, 6, 0.2)
        if fewest_steps(level, ice_step, 11) >= 5:
            return level


# Doors: the right door shows the cue's symbol, but in nearly all levels it is also the nearest.
# A level is the cue, then each of four doors' distance, then each one's symbol, then the position.
SYMBOLS, FARTHEST = 12, 6


def doors_level(rng: Rng, varied: bool = False) -> np.ndarray:
    draws = rng.random(SYMBOLS + 6)
    distances, symbols = 1 + (draws[:4] * FARTHEST).astype(int), draws[6:].argsort()[:4]
    is_usual = draws[4] > (rng.random() if varied else 0.002)
    right = distances.argmin() if is_usual else int(draws[5] * 4)
    if is_usual:
        distances = np.maximum(distances, min(distances[right] + 1, FARTHEST))
        distances[right] = distances.min() - 1
    return np.array([symbols[right], *distances, *symbols, 0, 0], np.int8)


def doors_edit(level: np.ndarray, rng: Rng) -> np.ndarray:
    door, distance = rng.integers((4, FARTHEST)).tolist()
    level[1 + door] = 1 + distance
    return level


def doors_step(state: np.ndarray, action: int) -> tuple[float, bool, bool]:
    """Four corridors meet. An action walks down its own, or else back towards the middle."""
    corridor, depth = state[9], state[10]
    state[9] = corridor = action if depth == 0 else corridor
    state[10] = depth = depth + 1 if action == corridor else depth - 1
    ended = depth == state[1 + corridor]
    won = ended and state[5 + corridor] == state[0]
    return 1.0 * won, ended, won


def doors_view(state: np.ndarray) -> np.ndarray:
    seen = np.zeros(5 * SYMBOLS + 8, np.float32)
    for place in range(5):
        seen[place * SYMBOLS + state[4 + place if place else 0]] = 1
    seen[-8:-4] = state[1:5]
    seen[-4 + state[9]] = state[10]
    return seen


def doors_test(rng: Rng) -> np.ndarray:
    """The right door is never the nearest."""
    symbols, distances = rng.permutation(SYMBOLS)[:4], 1 + rng.permutation(FARTHEST)[:4]
    right = distances.argsort()[rng.integers(1, 4)]
    return np.array([symbols[right], *distances, *symbols, 0, 0], np.int8)


# Puck: dense rewards, and physics that the student cannot see. Its thrust is turned by an angle.
# A level is that angle, the mass, and the way to the target. Test levels are turned far round.
def puck_level(rng: Rng, varied: bool = False) -> np.ndarray:
    angle, mass, bearing = rng.standard_normal(3).tolist()
    angle *= rng.uniform(0, 2) if varied else 0.35
    way = 300 * np.cos(9 * bearing), 300 * np.sin(9 * bearing)
    return np.array([angle, 1.2**mass, *way, 0, 0])


def puck_edit(level: np.ndarray, rng: Rng) -> np.ndarray:
    angle, mass, turn = rng.standard_normal(3).tolist()
    way = complex(level[2], level[3]) * np.exp(0.5j * turn)
    level[:4] = level[0] + 0.3 * angle, min(max(level[1] * 1.1**mass, 0.5), 2), way.real, way.imag
    return level


def puck_step(state: np.ndarray, action: np.ndarray) -> tuple[float, bool, bool]:
    push = complex(action[0], action[1]) * np.exp(1j * state[0]) * 4 / state[1]
    speed, way = 0.85 * complex(state[4], state[5]) + push, complex(state[2], state[3])
    left = way - speed
    state[2], state[3], state[4], state[5] = left.real, left.imag, speed.real, speed.imag
    won = abs(left) < 20 and abs(speed) < 5
    return (abs(way) - abs(left)) / 100 + won, won or abs(left) > 450, won


def puck_view(state: np.ndarray) -> np.ndarray:
    return state[2:]


def puck_test(rng: Rng) -> np.ndarray:
    level = puck_level(rng)
    level[0] = rng.choice([-1, 1]) * rng.uniform(1.5, 3)
    return level


# Runner: dense rewards, luck, and no success test. It speeds up, slows down or jumps as far as its
# speed, and a gust sometimes adds to that speed. A level is the pits, the place and the speed.
TRACK, SIGHT, FASTEST = 60, 12, 5


def runner_level(rng: Rng, varied: bool = False) -> np.ndarray:
    level = np.zeros(TRACK + 2, np.int8)
    level[6:TRACK] = rng.random(TRACK - 6) < (rng.uniform(0, 0.5) if varied else 0.08)
    return level


def runner_edit(level: np.ndarray, rng: Rng) -> np.ndarray:
    level[rng.integers(6, TRACK)] ^= 1
    return level


def runner_step(state: np.ndarray, action: int) -> tuple[float, bool, None]:
    start, jumps = state[TRACK], action == 3
    speed = state[TRACK + 1] if jumps else min(max(state[TRACK + 1] + action - 1, 0), FASTEST)
    end = min(start + speed, TRACK)
    fell = False
    for cell in range(end if jumps and speed else start + 1, min(end + 1, TRACK)):
        fell = fell or state[cell] > 0
    speed = max(speed - 1, 0) if jumps else speed
    state[TRACK], state[TRACK + 1] = end, min(speed + (np.random.random() < 0.05), FASTEST)
    return 0.0 if fell else (end - start) / TRACK, fell or end == TRACK, None


def runner_view(state: np.ndarray) -> np.ndarray:
    seen = np.zeros(SIGHT + FASTEST + 1, np.bool_)
    for ahead in range(min(SIGHT, TRACK - 1 - state[TRACK])):
        seen[ahead] = state[state[TRACK] + 1 + ahead]
    seen[SIGHT + state[TRACK + 1]] = True
    return seen


def runner_test(rng: Rng) -> np.ndarray:
    """Pits of three or four cells, with room for a run between them."""
    level, cell = np.zeros(TRACK + 2, np.int8), rng.integers(12, 16)
    while cell < TRACK - 4:
        level[cell : cell + (width := rng.integers(3, 5))] = 1
        cell += width + rng.integers(7, 12)
    return level


def sokoban_test(rng: Rng) -> np.ndarray:
    """One box on 6 x 6 cells, which needs at least 16 steps and pushes from two sides."""

    def step(state: np.ndarray, action: int) -> tuple[float, bool, bool]:
        result = sokoban.step(state, action) if action < 3 else (0.0, True, False)
        state[sokoban.TIME] = 0
        return result

    while True:
        level = sokoban.generate(rng, 6, 1, screened=True)
        apart = np.argwhere(level & sokoban.BOX) != np.argwhere(level & sokoban.TARGET)
        if apart.all() and fewest_steps(sokoban.reset(level), step, 40) >= 16:
            return level


def _game(*parts: Any) -> dict[str, Any]:
    names = ("generate", "mutate", "step", "observe", "action_space", "max_steps")
    return dict(zip(names, parts, strict=True))


# By the task's name, the arguments of `register_game`.
GAMES = {
    "lava": _game(lava_level, edit_grid, lava_step, lava_view, spaces.Discrete(4), 60),
    "ice": _game(ice_level, edit_grid, ice_step, around, spaces.Discrete(4), 16),
    "doors": _game(doors_level, doors_edit, doors_step, doors_view, spaces.Discrete(4), 20),
    "puck": _game(puck_level, puck_edit, puck_step, puck_view, spaces.Box(-1, 1, (2,)), 60),
    "runner": _game(runner_level, runner_edit, runner_step, runner_view, spaces.Discrete(4), 80),
}
for _name, _parts in GAMES.items():
    uedlab.register_game(f"{_name.title()}-v0", reset=copied, **_parts)
