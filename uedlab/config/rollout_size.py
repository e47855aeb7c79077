"""Smaller rollouts than a recipe's, for budgets in which those would give few updates."""

import math

from uedlab.config.layers import Layer
from uedlab.util.sections import Values

# On a small budget of steps, the general recipe gives up lanes to have this many cycles.
_WANTED_CYCLES = 200
_FEWEST_LANES = 8

# With costly steps, a budget of time has at least this many cycles, and none is longer than this.
TIMED_CYCLES = 24
_LONGEST_CYCLE_SECONDS = 10
# However long the start takes, it is charged no more of the budget than this.
MOST_SHARE_OF_START_UP = 0.6
# Few lanes finish more episodes, and long rollouts give better value targets.
_STEPS_FOR_EACH_LANE = 8
_FEWEST_COSTLY_LANES = 2
_FEWEST_STEPS = 4
_SMALLEST_MINIBATCH = 32
_TEST_FLAGS = ("test_env_names", "test_levels", "test_num_episodes", "test_num_processes")

# The name of that layer, of which the user is told.
COSTLY_STEPS = "the cost of a step"


def for_few_steps(values: Values) -> Layer:
    """Halve the lanes until `num_env_steps` gives enough cycles. `values` has every setting."""
    lanes = values["num_processes"]
    unit = math.lcm(_FEWEST_LANES, values["num_mini_batch"])
    most_lanes = values["num_env_steps"] / (_WANTED_CYCLES * values["num_steps"])
    while lanes > most_lanes and lanes % (2 * unit) == 0:
        lanes //= 2
    return Layer("the general recipe, for a small budget", {"num_processes": lanes})


def for_costly_steps(values: Values, given: Values) -> Layer:
    """Halve the lanes and the rollouts until a cycle is short enough.

    Args:
        values: Every setting, with the recipe's sizes and with `step_seconds` above 0.
        given: What the user or a preset has set. None of it is changed.

    Returns:
        The new sizes. It is empty if the recipe's are small enough.
    """
    lanes = values["num_processes"]
    steps = values["num_steps"]
    most_steps = _cycle_seconds(values) / values["step_seconds"]
    # Minibatches take whole lanes.
    unit = math.lcm(
        _FEWEST_COSTLY_LANES, given.get("num_mini_batch", 1), values["adv_num_mini_batch"]
    )
    while lanes * steps > most_steps:
        may_narrow = "num_processes" not in given and lanes % (2 * unit) == 0
        # A rollout that starts afresh must stay long enough for whole episodes.
        may_shorten = (
            "num_steps" not in given and values["carry_episodes"] and steps >= 2 * _FEWEST_STEPS
        )
        if may_shorten and (steps > _STEPS_FOR_EACH_LANE * lanes or not may_narrow):
            steps //= 2
        elif may_narrow:
            lanes //= 2
        else:
            break

    if (lanes, steps) == (values["num_processes"], values["num_steps"]):
        return Layer(COSTLY_STEPS, {})
    minibatches = math.gcd(values["num_mini_batch"], lanes)
    while minibatches % 2 == 0 and lanes * steps < _SMALLEST_MINIBATCH * minibatches:
        minibatches //= 2
    sizes = {"num_processes": lanes, "num_steps": steps, "num_mini_batch": minibatches}
    sizes["log_interval"] = 1
    # A test would cost as much as many cycles, and the logged returns are on new levels already.
    if not any(given.get(name) for name in _TEST_FLAGS):
        sizes["test_interval"] = 0
    return Layer(COSTLY_STEPS, sizes)


def _cycle_seconds(values: Values) -> float:
    if not values["max_core_minutes"]:
        return _LONGEST_CYCLE_SECONDS
    budget = 60 * values["max_core_minutes"]
    return min(budget / TIMED_CYCLES, _LONGEST_CYCLE_SECONDS)
