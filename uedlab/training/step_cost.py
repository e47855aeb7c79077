"""How much processor time a step of a domain's env takes, coarsely."""

import math
from contextlib import closing

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.random_play import Player
from uedlab.util.errors import SimulatorFailed
from uedlab.util.workers import core_seconds

# The recipes' own rollouts suit any step that is cheaper than this.
_CHEAP_SECONDS = 0.001
# Costs are rounded to 2, 8, 32 milliseconds and so on, so that load seldom changes a run.
_COST_RATIO = 4
_MOST_STEPS = 16
_ENOUGH_SECONDS = 0.25
_SEVERAL_LANES = 16


def step_seconds(domain: Domain) -> float:
    """Time a few random steps.

    Args:
        domain: The training domain.

    Returns:
        The rounded seconds that one more lane adds to a step, or 0 if they are few.
    """
    try:
        if domain.is_slow:
            return rounded(_seconds_of_a_call(domain, 1))
        wide = _seconds_of_a_call(domain, _SEVERAL_LANES)
        if wide < _SEVERAL_LANES * _CHEAP_SECONDS:
            return 0.0
        # A batched env may pay for the call and hardly for the lanes. Fewer would not help it.
        return rounded((wide - _seconds_of_a_call(domain, 2)) / (_SEVERAL_LANES - 2))
    except SimulatorFailed:  # the env may refuse random actions; the checks report any real fault
        return 0.0


def rounded(seconds: float) -> float:
    """The middle of the band of costs in which these seconds lie, or 0 below all bands."""
    if seconds < _CHEAP_SECONDS:
        return 0.0
    band = math.floor(math.log(seconds / _CHEAP_SECONDS, _COST_RATIO))
    return _CHEAP_SECONDS * _COST_RATIO ** (band + 0.5)


def _seconds_of_a_call(domain: Domain, lanes: int) -> float:
    """The median time of `step`, but for the first, which may compile."""
    rng = np.random.default_rng(0)
    levels = domain.generate(lanes, rng)
    times: list[float] = []
    with closing(domain.make_env(lanes)) as env:
        player = Player(env, rng)
        while len(times) <= _MOST_STEPS and sum(times[1:]) < _ENOUGH_SECONDS:
            if not player.running.all():
                player.reset(np.arange(lanes), levels)
            actions = player.choose()
            start = core_seconds()
            player.step(actions)
            times.append(core_seconds() - start)
    return float(np.median(times[1:]))
