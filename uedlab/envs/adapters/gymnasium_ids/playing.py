"""Short trial episodes in a user's environment, before any student has been trained."""

import copy
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from uedlab.envs.adapters.gymnasium_ids.step_limit import USUAL_LIMIT
from uedlab.envs.fidelity import TrialActor
from uedlab.envs.registry import make_network
from uedlab.envs.vector import Levels, Observations, VectorEnv
from uedlab.models.registry import networks
from uedlab.util.errors import SimulatorFailed, notice

if TYPE_CHECKING:
    from uedlab.models.network import Network

REWARD, TERMINATED, TRUNCATED = "/reward", "/terminated", "/truncated"
_MOST_PROBED_STEPS = 5000
_LONGEST_PROBED_EPISODE = 20_000
_SILENT_SECONDS = 2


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
    new_actor = trial_actors(domain, env)
    actors = [new_actor(env, seed) for _ in lanes]
    space = env.action_space
    actions = np.zeros((env.num_lanes, *(space.shape or ())), space.dtype)
    seen = env.reset(lanes, levels)
    yield seen
    for _ in range(limit):
        for row, actor in enumerate(actors):
            actions[lanes[row]] = actor({name: rows[row] for name, rows in seen.items()})
        step = env.step(actions)
        seen = {name: rows[lanes] for name, rows in step.observations.items()}
        rest = zip((REWARD, TERMINATED, TRUNCATED), step[1:], strict=True)
        yield seen | {name: rows[lanes] for name, rows in rest}
        if step.done[lanes].any():
            return


def trial_actors(domain: Any, env: VectorEnv) -> Callable[[VectorEnv, int], TrialActor]:
    """Gives `new_actor(env, seed)`, whose result acts through one of `trial_steps`' episodes."""
    network = _own_network(domain, env)
    return partial(_network_actor, network) if network else _mild_actor


def shows_limit(domain: Any, env: VectorEnv) -> bool:
    """Whether long random episodes in the first lane of `env` meet a limit of the task's own."""
    endings = []
    message = (
        f"{domain.env_id} declares no step limit, so uedlab plays up to "
        f"{_LONGEST_PROBED_EPISODE:,} steps to find one. --max_episode_steps skips this."
    )
    announce = cache(partial(notice, message))  # only once
    with suppress(SimulatorFailed):
        for seed in range(2):
            level = domain.example_level(seed)[None]
            steps = trial_steps(domain, env, np.arange(1), level, _LONGEST_PROBED_EPISODE, seed)
            [(length, last)] = deque(enumerate(_announced(steps, announce)), 1)
            if last[TRUNCATED][0] or (length > USUAL_LIMIT and length in endings):
                return True
            if not last[TERMINATED][0]:
                break
            endings.append(length)
    return False


def gives_verdict(domain: Any, env: VectorEnv) -> bool:
    """Whether one random episode in the first lane of `env` is judged, perhaps only at its end."""
    level = domain.example_level(0)[None]
    for _ in trial_steps(domain, env, np.arange(1), level, _MOST_PROBED_STEPS):
        verdicts = env.reported_successes()
        if verdicts is not None and np.isfinite(verdicts).any():
            return True
    return False


def _announced(
    steps: Iterator[Observations], announce: Callable[[], None]
) -> Iterator[Observations]:
    """The same steps. If they take long, the user is told why."""
    deadline = time.monotonic() + _SILENT_SECONDS
    for step in steps:
        yield step
        if time.monotonic() > deadline:
            announce()
            break
    yield from steps


def _mild_actor(env: VectorEnv, seed: int) -> TrialActor:
    space = copy.copy(env.action_space)
    space.seed(seed)

    def act(_: Observations) -> np.ndarray:
        if isinstance(space, spaces.Box):
            return space.np_random.standard_normal(space.shape).clip(space.low, space.high)
        return space.sample()

    return act


def _network_actor(network: "Network", env: VectorEnv, seed: int) -> TrialActor:
    rng = np.random.default_rng(seed)
    state = network.initial_state(1)

    def act(observations: Observations) -> np.ndarray:
        nonlocal state
        inputs = network.inputs({name: np.array([part]) for name, part in observations.items()})
        logits, _, state = network.step(inputs, state)
        return network.choose(logits, rng)[0]

    return act


def _own_network(domain: Any, env: VectorEnv) -> "Network | None":
    if not networks.source(domain.settings.get("network") or ""):
        return None
    import torch

    from uedlab.util.torch_rng import own_torch_stream, torch_turn

    with own_torch_stream(), torch_turn():
        torch.manual_seed(0)
        return make_network(domain, env).eval().requires_grad_(False)
