"""Short trial episodes in a user's environment, before any student has been trained."""

import copy
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.registry import make_network
from uedlab.envs.vector import Levels, Observations, VectorEnv
from uedlab.models.registry import networks

if TYPE_CHECKING:
    from uedlab.models.network import Network

REWARD, TERMINATED, TRUNCATED = "/reward", "/terminated", "/truncated"


def trial_steps(
    domain: Any, env: VectorEnv, lanes: np.ndarray, levels: Levels, limit: int, seed: int = 0
) -> Iterator[Observations]:
    """Play one episode in each of some lanes. Lanes that see the same act the same.

    Actions are random and no larger than a new student's. A user's own network picks them instead,
    since it may mask those that the environment refuses.

    Args:
        domain: A `GymnasiumDomain`.
        env: Its env.
        lanes: (n,) the lanes to play.
        levels: (n, ...) their levels.
        limit: The most steps. It stops sooner once any of the episodes has ended.
        seed: Seeds the actions.

    Yields:
        The first observations, and then each step's with its rewards and flags, as (n, ...) rows.
    """
    space, network = env.action_space, _own_network(domain, env)
    seen = env.reset(lanes, levels)
    yield seen
    rngs = [np.random.default_rng(seed) for _ in lanes]
    states = [network.initial_state(1) for _ in lanes] if network else []
    actions = np.zeros((env.num_lanes, *(space.shape or ())), space.dtype)
    for action in islice(_mild_actions(space, seed), limit):
        actions[lanes] = action
        for row, state in enumerate(states):
            assert network
            inputs = network.inputs({name: rows[[row]] for name, rows in seen.items()})
            logits, _, states[row] = network.step(inputs, state)
            actions[lanes[row]] = network.choose(logits, rngs[row])[0]
        step = env.step(actions)
        seen = {name: rows[lanes] for name, rows in step.observations.items()}
        rest = zip((REWARD, TERMINATED, TRUNCATED), step[1:], strict=True)
        yield seen | {name: rows[lanes] for name, rows in rest}
        if step.done[lanes].any():
            return


def _mild_actions(space: spaces.Space, seed: int) -> Iterator[np.ndarray]:
    (space := copy.copy(space)).seed(seed)
    while True:
        if isinstance(space, spaces.Box):
            yield space.np_random.standard_normal(space.shape).clip(space.low, space.high)
        else:
            yield space.sample()


def _own_network(domain: Any, env: VectorEnv) -> "Network | None":
    if not networks.source(domain.settings.get("network") or ""):
        return None
    import torch

    from uedlab.util.torch_rng import own_torch_stream, torch_turn

    with own_torch_stream(), torch_turn():
        torch.manual_seed(0)
        return make_network(domain, env).eval().requires_grad_(False)
