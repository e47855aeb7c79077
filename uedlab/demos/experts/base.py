"""What an expert is, and the simple kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from uedlab.algos.actor import Actor
from uedlab.envs.nesting import nested
from uedlab.envs.random_play import random_actions
from uedlab.envs.vector import Observations, VectorEnv
from uedlab.models.inputs import Utf8, text_of
from uedlab.models.network import Network


class Expert(ABC):
    """Acts in every lane of one env. Ask it at each step; `starts` marks new episodes."""

    # Of its weights or its code, if it was chosen by `--expert`.
    fingerprint: str | None = None

    def __init__(self, env: VectorEnv) -> None:
        self.env = env
        # Lanes in which its last action was only a guess.
        self.lost = np.zeros(env.num_lanes, bool)
        # How many such guesses it has made in all.
        self.guesses = 0

    @abstractmethod
    def act(
        self, seen: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray: ...

    def took(self, actions: np.ndarray) -> None:  # noqa: B027
        """Hear which actions were taken in place of its latest ones."""

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""


class RandomExpert(Expert):
    def act(self, seen: Observations, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return random_actions(self.env.action_space, len(starts), rng)


class Oracle(Expert):
    """The domain's own script. Where that sees no way, it acts at random."""

    def act(self, seen: Observations, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        advice = [self.env.oracle(lane) for lane in range(len(starts))]
        self.lost = np.array([action is None for action in advice])
        self.guesses += int(self.lost.sum())
        space = self.env.action_space
        return np.array([random_actions(space, 1, rng)[0] if a is None else a for a in advice])


class NetworkExpert(Expert):
    def __init__(self, env: VectorEnv, network: Network, greedy: bool) -> None:
        super().__init__(env)
        self._greedy = greedy
        self._actor = Actor(network, {}, network.initial_state(env.num_lanes))

    @torch.no_grad()
    def act(self, seen: Observations, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        self._actor.observations = seen
        self._actor.restart(np.flatnonzero(starts), {})
        return self._actor.act(None if self._greedy else rng).actions

    def took(self, actions: np.ndarray) -> None:
        self._actor.took(actions)


class FunctionExpert(Expert):
    """`function(observation) -> action`, on observations as the Gymnasium env gives them."""

    def __init__(self, env: VectorEnv, function: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._function = function

    def act(self, seen: Observations, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.array([self._function(self._one(seen, lane)) for lane in range(len(starts))])

    def _one(self, seen: Observations, lane: int) -> Any:
        spaces = self.env.observation_space
        return nested(
            {
                k: text_of(v[lane]) if isinstance(spaces[k], Utf8) else v[lane]
                for k, v in seen.items()
            }
        )


class Noisy(Expert):
    """Another expert, overruled at random with chance `epsilon`."""

    def __init__(self, expert: Expert, epsilon: float) -> None:
        super().__init__(expert.env)
        self._expert, self._epsilon = expert, epsilon

    def act(self, seen: Observations, starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        actions = self._expert.act(seen, starts, rng).copy()
        self.guesses = self._expert.guesses
        if (overruled := rng.random(len(actions)) < self._epsilon).any():
            actions[overruled] = random_actions(self.env.action_space, overruled.sum(), rng)
            self.took(actions)
        return actions

    def took(self, actions: np.ndarray) -> None:
        self._expert.took(actions)

    def close(self) -> None:
        self._expert.close()
