"""The suite's too-hard games, in which random play almost never wins.

Each is trained and tested on levels of its own generator. With `varied`, the generator also makes
easier ones: the help that a person would otherwise have to write.
"""

import numpy as np
from gymnasium import spaces

import uedlab

Rng = np.random.Generator
DOWN, ACROSS = (0, 1, 0, -1), (1, 0, -1, 0)


def copied(level: np.ndarray) -> np.ndarray:
    return level.copy()


# Gate: the sparse point mass of Tzannetos et al. (2024), with their two targets. A mass must pass
# through a narrow gate at either end of a wall, and then reach the goal. A state is x, its speed,
# y, its speed, and then the gate's place, its width and the friction.
def gate_level(rng: Rng, varied: bool = False) -> np.ndarray:
    if varied:
        place, width = rng.uniform(-4, 4), rng.uniform(0.5, 8)
    else:
        side = 1 if rng.random() < 0.5 else -1
        place = min(max(rng.normal(3.9 * side, 0.05), -4), 4)
        width = max(rng.normal(0.5, 0.05), 0.5)
    return np.array([0, 0, 3, 0, place, width, rng.uniform(0, 4)])


def gate_step(state: np.ndarray, action: np.ndarray) -> tuple[float, bool, bool]:
    x, speed_x, y, speed_y, place, width, friction = state
    crashed = False
    for _ in range(10):
        next_x = min(max(x + 0.01 * speed_x, -4), 4)
        next_y = min(max(y + 0.01 * speed_y, -4), 4)
        speed_x += 0.01 * (1.5 * action[0] - friction * speed_x + np.random.normal(0, 0.05))
        speed_y += 0.01 * (1.5 * action[1] - friction * speed_y + np.random.normal(0, 0.05))
        if y >= 0 > next_y or y <= 0 < next_y:
            crossing = x + (next_x - x) * y / (y - next_y)
            if abs(crossing - place) > width / 2:
                x, y, crashed = crossing, 0.0, True
                break
        x, y = next_x, next_y
    state[0], state[1], state[2], state[3] = x, speed_x, y, speed_y
    won = not crashed and np.hypot(x, y + 3) < 0.3
    return 1.0 * won, won or crashed, won


# Ring: the sparse goal reaching of Klink et al. (2022). A point in a square ring must come within
# 0.05 of a goal, and 70% of training goals lie outside the ring. A state is the point, the goal
# and the tolerance.
def ring_level(rng: Rng, varied: bool = False) -> np.ndarray:
    tolerance = rng.uniform(0.05, 18) if varied else 0.05
    draws = rng.random(4)
    return np.array([*(2 * draws[:2] - 7), *(18 * draws[2:] - 9), tolerance])


def ring_step(state: np.ndarray, action: np.ndarray) -> tuple[float, bool, bool]:
    stride = 0.3 / max(1.0, np.hypot(action[0], action[1]))
    x = min(max(state[0] + stride * action[0], -7), 7)
    y = min(max(state[1] + stride * action[1], -7), 7)
    if abs(x) < 5 and abs(y) < 5:
        x = 5 * np.sign(state[0]) if abs(state[0]) >= 5 else x
        y = 5 * np.sign(state[1]) if abs(state[1]) >= 5 else y
    state[0], state[1] = x, y
    won = np.hypot(x - state[2], y - state[3]) < state[4]
    return 0.0 if won else -1.0, won, won


def ring_test(rng: Rng) -> np.ndarray:
    """A goal that lies in the ring."""
    while True:
        level = ring_level(rng)
        if 5 <= abs(level[2:4]).max() <= 7:
            return level


# Vault: a chain of subgoals. Twelve switches must be stepped on in order, and one out of turn ends
# the episode. A state is the agent's cell, each switch's cell, and how many are pressed.
VAULT_SIDE, SWITCHES = 9, 12


def vault_level(rng: Rng, varied: bool = False) -> np.ndarray:
    # Switches lie on even cells, so that they never bar the way.
    rows, columns = np.divmod(rng.permutation(25)[: 1 + SWITCHES], 5)
    pressed = rng.integers(SWITCHES) if varied else 0
    return np.append(2 * np.column_stack([rows, columns]), pressed).astype(np.int8)


def vault_step(state: np.ndarray, action: int) -> tuple[float, bool, bool]:
    state[0] = min(max(state[0] + DOWN[action], 0), VAULT_SIDE - 1)
    state[1] = min(max(state[1] + ACROSS[action], 0), VAULT_SIDE - 1)
    for switch in range(state[-1], SWITCHES):
        if state[0] == state[2 + 2 * switch] and state[1] == state[3 + 2 * switch]:
            if switch != state[-1]:
                return 0.0, True, False
            state[-1] += 1
    won = state[-1] == SWITCHES
    return 1.0 * won, won, won


def vault_view(state: np.ndarray) -> np.ndarray:
    """The way to the next switch, how many are pressed, and which neighbours are out of turn."""
    view = np.zeros(7, np.float32)
    following = min(state[-1], SWITCHES - 1)
    view[0] = state[2 + 2 * following] - state[0]
    view[1] = state[3 + 2 * following] - state[1]
    view[2] = state[-1]
    for switch in range(following + 1, SWITCHES):
        for way in range(4):
            is_in_row = state[2 + 2 * switch] == state[0] + DOWN[way]
            if is_in_row and state[3 + 2 * switch] == state[1] + ACROSS[way]:
                view[3 + way] = 1
    return view


# Road: random hazards. The agent must cross 48 lanes, on each of which cars come at random
# from one side. A state is a row of cars for each lane, and under them the lanes' directions and
# the agent's cell.
LANES, ROAD_WIDTH, WAIT = 48, 7, 4


def road_level(rng: Rng, varied: bool = False) -> np.ndarray:
    level = np.zeros((LANES + 2, ROAD_WIDTH + 1), np.int8)
    level[1 : LANES + 1, :ROAD_WIDTH] = rng.random((LANES, ROAD_WIDTH)) < 0.15
    level[1 : LANES + 1, ROAD_WIDTH] = 2 * (rng.random(LANES) < 0.5) - 1
    row = rng.integers(LANES) if varied else 0
    level[row, :ROAD_WIDTH] = 0
    level[-1, :2] = row, ROAD_WIDTH // 2
    return level


def road_step(state: np.ndarray, action: int) -> tuple[float, bool, bool]:
    at = state[-1]
    if action != WAIT:
        at[0] = max(at[0] + DOWN[action], 0)
        at[1] = min(max(at[1] + ACROSS[action], 0), ROAD_WIDTH - 1)
    if at[0] > LANES:
        return 1.0, True, True
    for lane in range(1, LANES + 1):
        cars, way = state[lane], state[lane, ROAD_WIDTH]
        entry = 0 if way > 0 else ROAD_WIDTH - 1
        for offset in range(ROAD_WIDTH - 1, 0, -1):
            cars[entry + way * offset] = cars[entry + way * (offset - 1)]
        cars[entry] = np.random.random() < 0.15
    return 0.0, state[at[0], at[1]] > 0, False


def road_view(state: np.ndarray) -> np.ndarray:
    """Five lanes about the agent: their cars within two cells, and their directions. Then the
    agent's column, and how far it has come."""
    view, at = np.zeros(5 * 6 + 2, np.float32), state[-1]
    for row in range(5):
        lane = at[0] + row - 1
        if 1 <= lane <= LANES:
            view[6 * row + 5] = state[lane, ROAD_WIDTH]
            for column in range(5):
                if 0 <= at[1] + column - 2 < ROAD_WIDTH:
                    view[6 * row + column] = state[lane, at[1] + column - 2]
    view[-2], view[-1] = at[1], at[0]
    return view


for _name, _generate, _step, _observe, _actions, _steps in (
    ("Gate", gate_level, gate_step, copied, spaces.Box(-10, 10, (2,)), 100),
    ("Ring", ring_level, ring_step, copied, spaces.Box(-1, 1, (2,)), 200),
    ("Vault", vault_level, vault_step, vault_view, spaces.Discrete(4), 200),
    ("Road", road_level, road_step, road_view, spaces.Discrete(5), 200),
):
    uedlab.register_game(
        f"{_name}-v0",
        generate=_generate,
        reset=copied,
        step=_step,
        observe=_observe,
        action_space=_actions,
        max_steps=_steps,
    )
