"""Smaller rollouts than a recipe's, for budgets in which those would give few updates."""

import math

from uedlab.config.layers import Layer
from uedlab.util.sections import Values

# On a small budget of steps, the general recipe gives up lanes to have this many cycles.
_WANTED_CYCLES = 200
_FEWEST_LANES = 8


def for_few_steps(values: Values) -> Layer:
    """Halve the lanes until `num_env_steps` gives enough cycles. `values` has every setting."""
    lanes = values["num_processes"]
    unit = math.lcm(_FEWEST_LANES, values["num_mini_batch"])
    most_lanes = values["num_env_steps"] / (_WANTED_CYCLES * values["num_steps"])
    while lanes > most_lanes and lanes % (2 * unit) == 0:
        lanes //= 2
    return Layer("the general recipe, for a small budget", {"num_processes": lanes})
