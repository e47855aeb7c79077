"""The one player of trial episodes, which come before any student has been trained.

Trials are counted in steps and never in seconds, so that equal settings find the same faults.
"""

import copy
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from uedlab.arguments import BudgetSettings, ComputeSettings
from uedlab.envs.domain import Domain
from uedlab.envs.registry import make_network, own_network_key
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.errors import SimulatorFailed

if TYPE_CHECKING:
    from uedlab.models.network import Network

# The names under which `trial_steps` gives these, beside the observations.
REWARD = "/reward"
TERMINATED = "/terminated"
TRUNCATED = "/truncated"

# All trials together take about this many steps, and no more than this share of a time budget.
_ALL_STEPS = 1200
_SHARE_OF_BUDGET = 0.1
_FEWEST_STEPS = 4


def trial_length(domain: Domain, steps: int) -> int:
    """A trial's usual steps, or fewer if they are costly and the run has little time."""
    minutes = domain.settings.of(BudgetSettings).max_core_minutes
    step_seconds = domain.settings.of(ComputeSettings).step_seconds
    if not (minutes and step_seconds):
        return steps
    share = _SHARE_OF_BUDGET * 60 * minutes / (_ALL_STEPS * step_seconds)
    return min(max(round(share * steps), _FEWEST_STEPS), steps)


def random_actions(space: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, ...) actions, drawn as the space would."""
    if isinstance(space, spaces.Discrete):
        return space.start + rng.integers(space.n, size=count)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded():
        return rng.uniform(space.low, space.high, (count, *space.shape)).astype(space.dtype)
    space = copy.copy(space)
    space._np_random = rng
    return np.array([space.sample() for _ in range(count)])


def _mild_actions(space: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random actions that are no larger than a new student's. Wide bounds may break a simulator."""
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return random_actions(space, count, rng)
    nearest_to_zero = np.clip(0, space.low, space.high)
    actions = nearest_to_zero + rng.standard_normal((count, *space.shape))
    return actions.clip(space.low, space.high).astype(space.dtype)


class Player:
    """Plays an env at random, and keeps track of its lanes.

    Args:
        env: The env, with every lane idle.
        rng: For the actions.
        network: If it is given, it picks the actions, since it may mask some that the env refuses.
        acts_alike: Whether lanes that see the same take the same action.

    Attributes:
        running: (lanes,) whether each lane is in an episode.
    """

    def __init__(
        self,
        env: VectorEnv,
        rng: np.random.Generator,
        network: "Network | None" = None,
        acts_alike: bool = False,
    ) -> None:
        self.env = env
        self.running = np.zeros(env.num_lanes, bool)
        self._rng = rng
        self._network = network
        self._acts_alike = acts_alike
        # What the network reads and remembers.
        self._observations: Observations = {}
        if network:
            self._state = network.initial_state(env.num_lanes)
            for name, part in env.observation_space.items():
                shape = env.num_lanes, *(part.shape or ())
                self._observations[name] = np.zeros(shape, part.dtype)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        """As `VectorEnv.reset`."""
        observations = self.env.reset(lanes, levels)
        self.running[lanes] = True
        if self._network:
            self._state[lanes] = 0
            for name, rows in observations.items():
                self._observations[name][lanes] = rows
        return observations

    def choose(self) -> np.ndarray:
        """(lanes, ...) the next actions."""
        count = self.env.num_lanes
        if self._network:
            return self._actions_of(self._network)
        if self._acts_alike:
            return _mild_actions(self.env.action_space, 1, self._rng).repeat(count, axis=0)
        return _mild_actions(self.env.action_space, count, self._rng)

    def step(self, actions: np.ndarray) -> Step:
        """As `VectorEnv.step`."""
        step = self.env.step(actions)
        self.running &= ~step.done.astype(bool)
        if self._network:
            self._observations = {name: rows.copy() for name, rows in step.observations.items()}
        return step

    def _actions_of(self, network: "Network") -> np.ndarray:
        space = self.env.action_space
        actions = np.zeros((self.env.num_lanes, *(space.shape or ())), space.dtype)
        running = np.flatnonzero(self.running)
        seed = self._rng.integers(2**32)
        # Rows of one batch may round differently, so lanes that must act alike go one by one.
        for lanes in running[:, None] if self._acts_alike else [running]:
            inputs = network.inputs(
                {name: rows[lanes] for name, rows in self._observations.items()}
            )
            logits, _, self._state[lanes] = network.step(inputs, self._state[lanes])
            actions[lanes] = network.choose(logits, np.random.default_rng(seed))
        return actions


def trial_steps(
    domain: Domain, env: VectorEnv, lanes: np.ndarray, levels: Levels, limit: int, seed: int = 0
) -> Iterator[Observations]:
    """Play one episode in each of some lanes. Lanes that see the same act the same.

    Args:
        domain: The domain. If its settings name a user's own network, that picks the actions.
        env: Its env.
        lanes: (n,) the lanes to play.
        levels: (n, ...) their levels.
        limit: The most steps. It stops sooner once any of the episodes has ended.
        seed: Seeds the actions.

    Yields:
        The first observations, and then each step's with its rewards and flags, as (n, ...) rows.
    """
    player = Player(env, np.random.default_rng(seed), own_network(domain, env), acts_alike=True)
    yield player.reset(lanes, levels)
    for _ in range(limit):
        step = player.step(player.choose())
        outcome = {REWARD: step.rewards, TERMINATED: step.terminated, TRUNCATED: step.truncated}
        yield {name: rows[lanes] for name, rows in (step.observations | outcome).items()}
        if step.done[lanes].any():
            return


def failure_on(domain: Domain, levels: Levels, steps: int) -> SimulatorFailed | None:
    """Play levels side by side in a new env, to see whether it fails.

    Args:
        domain: The domain.
        levels: (n, ...) levels.
        steps: The most steps.

    Returns:
        The failure, or None if there was none.
    """
    with closing(domain.make_env(len(levels))) as env:
        player = Player(env, np.random.default_rng(0), own_network(domain, env))
        try:
            player.reset(np.arange(len(levels)), levels)
            for _ in range(trial_length(domain, steps)):
                player.step(player.choose())
                if not player.running.any():
                    break
        except SimulatorFailed as error:
            return error
    return None


def own_network(domain: Domain, env: VectorEnv) -> "Network | None":
    """A new copy of the user's own network, for a `Player`. None if the settings name no such."""
    if own_network_key(domain.settings) is None:
        return None
    import torch

    from uedlab.util.torch_rng import own_torch_stream, torch_turn

    with own_torch_stream(), torch_turn():
        torch.manual_seed(0)
        return make_network(domain, env).eval().requires_grad_(False)
