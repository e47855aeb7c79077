"""What a few steps of random play show of a domain."""

import copy
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Observations
from uedlab.util.errors import SimulatorFailed, UserError

_STEPS = 64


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


def random_play(domain: Domain, lanes: int | None = None, asks_why: bool = True) -> Played:
    """Start an episode in each of some lanes. The same domain always gives the same findings.

    Args:
        domain: The domain.
        lanes: How many. By default that depends on its speed.
        asks_why: Whether a failure goes to `Domain.try_out`, which can name the range at fault.

    Returns:
        The findings.
    """
    rng = np.random.default_rng(0)
    lanes = lanes or (8 if domain.is_slow else 128)
    running, is_dense, is_judged = np.ones(lanes, bool), False, False
    with closing(domain.make_env(lanes)) as env:
        try:
            seen = [env.reset(np.arange(lanes), domain.generate(lanes, rng))]
            for _ in range(_STEPS):
                step = env.step(random_actions(env.action_space, lanes, rng))
                running &= ~step.done
                is_dense |= bool(step.rewards[running].any())
                verdicts = env.reported_successes()
                is_judged |= verdicts is not None and not np.isnan(verdicts).all()
                seen.append({name: rows[running] for name, rows in step.observations.items()})
        except SimulatorFailed as error:
            if asks_why:
                domain.try_out()
            raise UserError(f"cannot play {domain.env_id}: {error}") from None
    joined = {name: np.concatenate([one[name] for one in seen]) for name in seen[0]}
    return Played(joined, is_dense, is_judged)
