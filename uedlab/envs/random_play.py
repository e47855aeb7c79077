"""What a few steps of random play show of a domain."""

import copy
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from uedlab.envs.domain import Domain
from uedlab.envs.findings import once_per_run
from uedlab.envs.vector import Observations
from uedlab.util.errors import SimulatorFailed, UserError

_STEPS = 64
_EPISODES = 128
_EPISODES_OF_A_SIMULATOR = 8


class Played(NamedTuple):
    """The findings of `random_play`.

    Attributes:
        observations: By name, (steps, ...) all that running episodes showed.
        is_dense: Whether any reward came before an episode's end.
        is_judged: Whether the env gave a verdict of its own.
    """

    observations: Observations
    is_dense: bool
    is_judged: bool


def random_actions(space: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, ...) actions, drawn as the space would."""
    if isinstance(space, spaces.Discrete):
        return space.start + rng.integers(space.n, size=count)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded():
        return rng.uniform(space.low, space.high, (count, *space.shape)).astype(space.dtype)
    space = copy.copy(space)
    space._np_random = rng
    return np.array([space.sample() for _ in range(count)])


def random_play(domain: Domain, episodes: int | None = None, asks_why: bool = True) -> Played:
    """Play the start of some episodes. The same domain always gives the same findings.

    Args:
        domain: The domain. Each episode has a lane, unless it sets `most_trial_lanes`.
        episodes: How many. By default that depends on its speed.
        asks_why: Whether a failure goes to `Domain.try_out`, which can name the range at fault.

    Returns:
        The findings.
    """
    most_lanes = getattr(domain, "most_trial_lanes", None)
    if episodes is None:
        episodes = _EPISODES_OF_A_SIMULATOR if domain.is_slow or most_lanes else _EPISODES
    try:
        return _play(domain, episodes, most_lanes or episodes)
    except SimulatorFailed as error:
        if asks_why:
            domain.try_out()
        raise UserError(f"cannot play {domain.env_id}: {error}") from None


@once_per_run
def _play(domain: Domain, episodes: int, lanes: int) -> Played:
    rng = np.random.default_rng(0)
    observations = []
    is_dense = False
    is_judged = False
    with closing(domain.make_env(lanes)) as env:
        for _ in range(0, episodes, lanes):
            observations.append(env.reset(np.arange(lanes), domain.generate(lanes, rng)))
            running = np.ones(lanes, bool)
            for _ in range(_STEPS):
                step = env.step(random_actions(env.action_space, lanes, rng))
                running &= ~step.done
                is_dense |= bool(step.rewards[running].any())
                verdicts = env.reported_successes()
                is_judged |= verdicts is not None and not np.isnan(verdicts).all()
                if not running.any():
                    break
                observations.append(
                    {name: rows[running] for name, rows in step.observations.items()}
                )
    joined = {
        name: np.concatenate([batch[name] for batch in observations]) for name in observations[0]
    }
    return Played(joined, is_dense, is_judged)
