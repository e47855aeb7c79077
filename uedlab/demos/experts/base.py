"""The policies that only demonstrations need."""

import numpy as np
from gymnasium import spaces

from uedlab.algos.actor import Actor
from uedlab.algos.policies import LanePolicy, NetworkPolicy
from uedlab.envs.random_play import random_actions
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.models.network import Network


def network_in(env: VectorEnv, network: Network, greedy: bool) -> NetworkPolicy:
    """The network as a policy for all of the env's lanes."""
    return NetworkPolicy(Actor(network, {}, network.initial_state(env.num_lanes)), greedy)


class Oracle(LanePolicy):
    """The domain's own script. Where that sees no way, it acts at random."""

    def __init__(self, env: VectorEnv) -> None:
        self._env = env

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        actions = [self._env.oracle(lane) for lane in range(len(starts))]
        self.lost = np.array([action is None for action in actions])
        for lane in np.flatnonzero(self.lost):
            [actions[lane]] = random_actions(self._env.action_space, 1, rng)
            self.guesses += 1
        return np.array(actions)


class Noisy(LanePolicy):
    """Another policy, overruled at random with chance `epsilon`."""

    def __init__(self, policy: LanePolicy, action_space: spaces.Space, epsilon: float) -> None:
        self._policy = policy
        self._space = action_space
        self._epsilon = epsilon

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        actions = self._policy.act(observations, starts, rng).copy()
        self.guesses = self._policy.guesses
        overruled = rng.random(len(actions)) < self._epsilon
        if overruled.any():
            actions[overruled] = random_actions(self._space, overruled.sum(), rng)
            self.took(actions)
        return actions

    def took(self, actions: np.ndarray) -> None:
        self._policy.took(actions)

    def close(self) -> None:
        self._policy.close()
