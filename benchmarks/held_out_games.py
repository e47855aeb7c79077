"""Four games that are held out from all tuning. Whoever tunes a curriculum should not read on.

Two are too hard: random play almost never wins, and only a win is rewarded. They are tested on new
levels of their own generator.

Two are too easy: the generator very seldom asks for a skill that every test level needs. Their
edits know nothing of that skill.

With `varied`, a generator draws its own difficulty at random: the control that a sceptic asks for.
"""

import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

import uedlab

Rng = np.random.Generator
# The reward, whether the episode has ended, and whether it is won.
Outcome = tuple[float, bool, bool]


def copy_of(level: np.ndarray) -> np.ndarray:
    """The first state, in a game whose levels are states."""
    return level.copy()


# Crane: too hard, with discrete actions and luck.
#
# Numbered crates are stacked in a row of bays, and a gantry crane must load them on a lorry in
# order. A crate that lies on the wanted one must first go to another bay.
#
# A level has a row for each bay, which lists its crates from the ground up, with 0 for none. Its
# last row holds the crane's own numbers.
CRATES = 6
BAYS = 6
LORRY_BAY = 0
SLIP_CHANCE = 0.1
# The places in the last row: the crane's bay, its crate, and the next and the last crate to load.
BAY, HELD, WANTED, LAST = range(4)
ROLL_LEFT, ROLL_RIGHT, HOIST = range(3)


def crane_level(rng: Rng, varied: bool = False) -> np.ndarray:
    """Crates in a random order, each in a random bay. The difficulty is their number."""
    count = int(rng.integers(1, CRATES + 1)) if varied else CRATES
    crates = list(range(1, count + 1))
    rng.shuffle(crates)
    level = np.zeros((BAYS + 1, CRATES), np.int8)
    heights = [0] * BAYS
    for crate in crates:
        bay = 1 + int(rng.random() * (BAYS - 1))
        level[bay, heights[bay]] = crate
        heights[bay] += 1
    level[-1, BAY] = int(rng.random() * BAYS)
    level[-1, WANTED] = 1
    level[-1, LAST] = count
    return level


def stack_height(stack: np.ndarray) -> int:
    height = 0
    while height < CRATES and stack[height] > 0:
        height += 1
    return height


def work_hoist(state: np.ndarray) -> None:
    """Lift the top crate of the bay below, or put down the crate that is held."""
    crane = state[-1]
    stack = state[crane[BAY]]
    height = stack_height(stack)
    if crane[HELD] == 0:
        # The grab sometimes slips, and leaves the crate where it was.
        if height > 0 and np.random.random() >= SLIP_CHANCE:
            crane[HELD] = stack[height - 1]
            stack[height - 1] = 0
    elif crane[BAY] != LORRY_BAY:
        stack[height] = crane[HELD]
        crane[HELD] = 0
    elif crane[HELD] == crane[WANTED]:
        # The lorry takes no other crate.
        crane[HELD] = 0
        crane[WANTED] += 1


def crane_step(state: np.ndarray, action: int) -> Outcome:
    crane = state[-1]
    if action == ROLL_LEFT:
        crane[BAY] = max(crane[BAY] - 1, 0)
    elif action == ROLL_RIGHT:
        crane[BAY] = min(crane[BAY] + 1, BAYS - 1)
    else:
        work_hoist(state)
    won = crane[WANTED] > crane[LAST]
    return 1.0 * won, won, won


def crane_view(state: np.ndarray) -> np.ndarray:
    """Five rows of flags, each of which is described where it is set."""
    crane = state[-1]
    observation = np.zeros((5, max(BAYS, CRATES + 1)), np.bool_)
    # The crane's bay.
    observation[0, crane[BAY]] = True
    # Whether it holds the wanted crate, or another.
    if crane[HELD] > 0:
        observation[1, 0 if crane[HELD] == crane[WANTED] else 1] = True
    # The number of crates that are left to load.
    observation[2, crane[LAST] + 1 - crane[WANTED]] = True
    for bay in range(BAYS):
        height = stack_height(state[bay])
        for tier in range(height):
            if state[bay, tier] == crane[WANTED]:
                # The wanted crate's bay, and the number of crates on top of it.
                observation[3, bay] = True
                observation[4, height - 1 - tier] = True
    return observation.ravel()


uedlab.register_game(
    "Crane-v0",
    generate=crane_level,
    reset=copy_of,
    step=crane_step,
    observe=crane_view,
    action_space=spaces.Discrete(3),
    max_steps=120,
)


# Trailer: too hard, with continuous actions.
#
# A cab reverses at a metre a step, and must steer its trailer squarely up to a dock in a wall.
# The hitch is unstable in reverse, and the episode is lost if it folds.
#
# A level is the way from the trailer's tail to the wall, its offset from the dock's middle line,
# its heading from that line, and the angle at the hitch. Units are metres and radians.
DISTANCE, OFFSET, HEADING, HITCH = range(4)
TRAILER_LENGTH = 6.0
WHEELBASE = 3.0
FULL_LOCK = 0.6
FOLDED_HITCH = 1.0
OFFSET_TOLERANCE = 1.0
HEADING_TOLERANCE = 0.15


def trailer_level(rng: Rng, varied: bool = False) -> np.ndarray:
    """A start far from the dock. The difficulty is the scale of the whole displacement."""
    scale = rng.uniform(0.02, 1) if varied else 1.0
    level = np.zeros(4)
    level[DISTANCE] = scale * rng.uniform(55, 75)
    level[OFFSET] = scale * rng.uniform(-12, 12)
    level[HEADING] = scale * rng.uniform(-0.5, 0.5)
    return level


def trailer_step(state: np.ndarray, action: np.ndarray) -> Outcome:
    steering = FULL_LOCK * min(max(action[0], -1.0), 1.0)
    cab_turn = math.tan(steering) / WHEELBASE
    trailer_turn = math.sin(state[HITCH]) / TRAILER_LENGTH
    travel = math.cos(state[HITCH])
    state[DISTANCE] -= travel * math.cos(state[HEADING])
    state[OFFSET] += travel * math.sin(state[HEADING])
    state[HEADING] += trailer_turn
    state[HITCH] += trailer_turn - cab_turn

    is_folded = abs(state[HITCH]) > FOLDED_HITCH
    is_at_wall = state[DISTANCE] <= 0
    is_centred = abs(state[OFFSET]) < OFFSET_TOLERANCE
    is_square = abs(state[HEADING]) < HEADING_TOLERANCE
    won = is_at_wall and is_centred and is_square and not is_folded
    return 1.0 * won, is_at_wall or is_folded, won


def trailer_view(state: np.ndarray) -> np.ndarray:
    """The whole state, in units that make each number about 1."""
    observation = state.astype(np.float32)
    observation[DISTANCE] /= 40
    observation[OFFSET] /= 5
    observation[HEADING] /= 0.5
    observation[HITCH] /= 0.5
    return observation


uedlab.register_game(
    "Trailer-v0",
    generate=trailer_level,
    reset=copy_of,
    step=trailer_step,
    observe=trailer_view,
    action_space=spaces.Box(-1, 1, (1,)),
    max_steps=100,
)


# Digger: too easy, with sparse rewards.
#
# A digger must cross a strip of ground. It can climb a rise of one, and go down any drop. Its
# bucket holds one load, which it digs from the ground beneath it or dumps there. The rare skill is
# to bring earth to the foot of a cliff, and so to make a step.
#
# A level is the rise from each column to the next. A state is each column's height, then the
# digger's column, then the loads in its bucket.
COLUMNS = 16
COLUMN = COLUMNS
BUCKET = COLUMNS + 1
HIGHEST_CLIMB = 1
# The digger sees this many rises on each side, and tells them apart up to this size.
RISES_IN_SIGHT = 4
STEEPEST_IN_SIGHT = 3
DRIVE_BACK, DRIVE_ON, DIG, DUMP = range(4)


def digger_level(rng: Rng, varied: bool = False) -> np.ndarray:
    """Ground that is a random walk. The difficulty is its roughness."""
    roughness = rng.uniform(0, 1.5) if varied else 0.43
    return np.rint(rng.normal(0, roughness, COLUMNS - 1)).astype(np.int16)


def digger_edit(level: np.ndarray, rng: Rng) -> np.ndarray:
    """Add one to a rise, or take one from it."""
    place = rng.integers(COLUMNS - 1)
    level[place] += 1 if rng.random() < 0.5 else -1
    return level


def digger_reset(level: np.ndarray) -> np.ndarray:
    state = np.zeros(COLUMNS + 2, np.int16)
    for column in range(1, COLUMNS):
        state[column] = state[column - 1] + level[column - 1]
    return state


def digger_step(state: np.ndarray, action: int) -> Outcome:
    column = state[COLUMN]
    if action == DIG:
        if state[BUCKET] == 0:
            state[column] -= 1
            state[BUCKET] = 1
    elif action == DUMP:
        state[column] += state[BUCKET]
        state[BUCKET] = 0
    else:
        target = column + 1 if action == DRIVE_ON else column - 1
        if 0 <= target < COLUMNS and state[target] - state[column] <= HIGHEST_CLIMB:
            state[COLUMN] = target
    won = state[COLUMN] == COLUMNS - 1
    return 1.0 * won, won, won


def digger_view(state: np.ndarray) -> np.ndarray:
    """A one-hot row for each rise in sight, empty beyond the strip, and one for the bucket."""
    observation = np.zeros((2 * RISES_IN_SIGHT + 1, 2 * STEEPEST_IN_SIGHT + 1), np.bool_)
    for row in range(2 * RISES_IN_SIGHT):
        column = state[COLUMN] - RISES_IN_SIGHT + row
        if 0 <= column < COLUMNS - 1:
            rise = state[column + 1] - state[column]
            clipped_rise = min(max(rise, -STEEPEST_IN_SIGHT), STEEPEST_IN_SIGHT)
            observation[row, STEEPEST_IN_SIGHT + clipped_rise] = True
    observation[-1, state[BUCKET]] = True
    return observation.ravel()


def digger_test(rng: Rng) -> np.ndarray:
    """The usual ground, with three cliffs that are too high to climb."""
    level = digger_level(rng).clip(-HIGHEST_CLIMB, HIGHEST_CLIMB)
    for earliest_place in (2, 7, 12):
        place = earliest_place + rng.integers(3)
        level[place] = HIGHEST_CLIMB + 1
        # Earth can be dug from flat ground at the cliff's foot, so every level can be won.
        level[place - 1] = 0
    return level


uedlab.register_game(
    "Digger-v0",
    generate=digger_level,
    mutate=digger_edit,
    reset=digger_reset,
    step=digger_step,
    observe=digger_view,
    action_space=spaces.Discrete(4),
    max_steps=60,
)


# Harvest: too easy, with dense rewards.
#
# A harvester is rewarded for each plot of crop that it cuts, and wins when the field is bare. With
# a full hopper it cuts nothing. The rare skill is to leave the crop then, and to unload at the
# barn, which is in the north-west corner.
#
# A level is the field's plots, with 1 for crop. Its last row holds the harvester's own numbers.
FIELD_SIDE = 7
PLOTS = FIELD_SIDE * FIELD_SIDE
HOPPER_SIZE = 7
CROP_REWARD = 0.1
# The places in the last row: the harvester's plot, and the plots of crop in its hopper.
SOUTH, EAST, LOAD = range(3)
# Each action's move.
SOUTHWARD = (0, 1, 0, -1)
EASTWARD = (1, 0, -1, 0)


def sown_field(has_crop: np.ndarray, rng: Rng) -> np.ndarray:
    """A level with crop on those plots, given in reading order, and a random start."""
    level = np.zeros((FIELD_SIDE + 1, FIELD_SIDE), np.int8)
    level.flat[:PLOTS] = has_crop
    start = int(rng.random() * PLOTS)
    level[-1, SOUTH] = start // FIELD_SIDE
    level[-1, EAST] = start % FIELD_SIDE
    return level


def harvest_level(rng: Rng, varied: bool = False) -> np.ndarray:
    """Crop on at least one plot. The difficulty is its density."""
    density = rng.uniform(0, 0.5) if varied else 0.04
    has_crop = rng.random(PLOTS) < density
    has_crop[int(rng.random() * PLOTS)] = True
    return sown_field(has_crop, rng)


def harvest_edit(level: np.ndarray, rng: Rng) -> np.ndarray:
    """Sow or clear one plot, but never clear the last."""
    plot = int(rng.random() * PLOTS)
    level.flat[plot] ^= 1
    if not level[:-1].any():
        level.flat[plot] = 1
    return level


def harvest_step(state: np.ndarray, action: int) -> Outcome:
    harvester = state[-1]
    south = min(max(harvester[SOUTH] + SOUTHWARD[action], 0), FIELD_SIDE - 1)
    east = min(max(harvester[EAST] + EASTWARD[action], 0), FIELD_SIDE - 1)
    harvester[SOUTH] = south
    harvester[EAST] = east
    is_at_barn = south == 0 and east == 0
    if is_at_barn:
        harvester[LOAD] = 0
    if state[south, east] == 0 or harvester[LOAD] == HOPPER_SIZE:
        return 0.0, False, False

    state[south, east] = 0
    harvester[LOAD] += 1
    won = not state[:-1].any()
    return CROP_REWARD + won, won, won


def harvest_view(state: np.ndarray) -> np.ndarray:
    """The crop, with the harvester in the middle, then one-hot rows for its plot and its load."""
    harvester = state[-1]
    width = 2 * FIELD_SIDE - 1
    observation = np.zeros((width + 3, width), np.bool_)
    top = FIELD_SIDE - 1 - harvester[SOUTH]
    left = FIELD_SIDE - 1 - harvester[EAST]
    for south in range(FIELD_SIDE):
        for east in range(FIELD_SIDE):
            observation[top + south, left + east] = state[south, east] > 0
    for place in (SOUTH, EAST, LOAD):
        observation[width + place, harvester[place]] = True
    return observation.ravel()


def harvest_test(rng: Rng) -> np.ndarray:
    """More crop than two hoppers hold, so the harvester must unload at least twice."""
    count = rng.integers(2 * HOPPER_SIZE + 2, 3 * HOPPER_SIZE)
    return sown_field(rng.permutation(PLOTS) < count, rng)


uedlab.register_game(
    "Harvest-v0",
    generate=harvest_level,
    mutate=harvest_edit,
    reset=copy_of,
    step=harvest_step,
    observe=harvest_view,
    action_space=spaces.Discrete(4),
    max_steps=90,
)


# By short name, the env id.
TOO_HARD: dict[str, str] = {"crane": "Crane-v0", "trailer": "Trailer-v0"}
# By short name, the env id and the function that gives one test level.
TOO_EASY: dict[str, tuple[str, Callable[[Rng], np.ndarray]]] = {
    "digger": ("Digger-v0", digger_test),
    "harvest": ("Harvest-v0", harvest_test),
}
