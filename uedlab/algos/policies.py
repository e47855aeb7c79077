"""The one way to say "a policy" to whatever plays without learning, and its common kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from uedlab.algos.actor import Actor
from uedlab.algos.repeatable import OwnStreams
from uedlab.envs.nesting import nested
from uedlab.envs.random_play import random_actions
from uedlab.envs.vector import Observations
from uedlab.models.inputs import Utf8, text_of
from uedlab.util.errors import Diverged
from uedlab.util.torch_rng import torch_turn


class LanePolicy(ABC):
    """Chooses the actions of N lanes, on NumPy arrays. A subclass needs only `act`.

    Attributes:
        lost: (N,) the lanes whose latest action was only a guess. None if it never guesses.
        guesses: How many such guesses it has made in all.
    """

    lost: np.ndarray | None = None
    guesses = 0

    @abstractmethod
    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Choose the next actions.

        Args:
            observations: By name, (N, ...) arrays as the env gave them.
            starts: (N,) whether the observation is an episode's first.
            rng: For its random choices.

        Returns:
            (N, ...) actions.
        """

    def act_in_streams(
        self,
        observations: Observations,
        starts: np.ndarray,
        streams: OwnStreams,
        playing: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        """Do `act` with a random stream for each episode.

        By default all rows draw from the first row's stream. A policy overrides this so that the
        number of lanes changes none of its episodes.

        Args:
            observations: As in `act`.
            starts: As in `act`.
            streams: The streams.
            playing: (N,) each row's place in the list of levels.
            steps: (N,) how many steps each of those levels has had.

        Returns:
            (N, ...) actions.
        """
        [rng] = streams.generators(playing[:1], steps[:1])
        return self.act(observations, starts, rng)

    def took(self, actions: np.ndarray) -> None:  # noqa: B027
        """Hear which (N, ...) actions were taken in place of its latest ones."""

    def keep(self, rows: np.ndarray) -> None:  # noqa: B027
        """Forget all other lanes, and number these from 0. Only a policy with memory cares."""

    def close(self) -> None:  # noqa: B027
        """Release whatever it holds."""


class RandomPolicy(LanePolicy):
    """Draws each action as the action space would."""

    def __init__(self, action_space: spaces.Space) -> None:
        self._space = action_space

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return random_actions(self._space, len(starts), rng)

    def act_in_streams(
        self,
        observations: Observations,
        starts: np.ndarray,
        streams: OwnStreams,
        playing: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        generators = streams.generators(playing, steps)
        return np.concatenate([random_actions(self._space, 1, rng) for rng in generators])


class NetworkPolicy(LanePolicy):
    """A network, with a hidden state for each lane.

    Args:
        actor: The network in its lanes.
        greedy: Take the likeliest actions instead of sampling.
    """

    def __init__(self, actor: Actor, greedy: bool = False) -> None:
        self._actor = actor
        self._greedy = greedy

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        logits = self._logits(observations, starts)
        actions = self._actor.network.choose(logits, None if self._greedy else rng)
        self.took(actions)
        return actions

    def act_in_streams(
        self,
        observations: Observations,
        starts: np.ndarray,
        streams: OwnStreams,
        playing: np.ndarray,
        steps: np.ndarray,
    ) -> np.ndarray:
        logits = self._logits(observations, starts)
        actions = streams.choose(self._actor.network, logits, playing, steps)
        self.took(actions)
        return actions

    def took(self, actions: np.ndarray) -> None:
        self._actor.took(actions)

    def keep(self, rows: np.ndarray) -> None:
        self._actor.keep(rows)

    @torch.no_grad()
    def _logits(self, observations: Observations, starts: np.ndarray) -> torch.Tensor:
        self._actor.observations = observations
        if starts.any():
            self._actor.restart(np.flatnonzero(starts), {})
        _, logits, _ = self._actor.forward()
        # A logit of minus infinity is a masked action.
        if not (logits < np.inf).all():
            raise diverged_policy()
        return torch.from_numpy(logits)


class FunctionPolicy(LanePolicy):
    """A user's `function(observation) -> action`, on observations as Gymnasium gives them."""

    def __init__(self, function: Callable[[Any], Any], observation_space: spaces.Dict) -> None:
        self._function = function
        self._space = observation_space

    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        lanes = range(len(starts))
        return np.array([self._function(self._observation(observations, lane)) for lane in lanes])

    def _observation(self, observations: Observations, lane: int) -> Any:
        parts: dict[str, Any] = {}
        for name, rows in observations.items():
            if isinstance(self._space[name], Utf8):
                parts[name] = text_of(rows[lane])
            elif isinstance(self._space[name], spaces.Discrete):
                parts[name] = int(rows[lane])
            else:
                parts[name] = rows[lane].copy()  # the function may write to it
        return nested(parts)


class Sb3Policy(LanePolicy):
    """A model of Stable-Baselines3, behind its `VecNormalize` if it has one.

    Args:
        model: The model. If it has memory, no lane may be dropped.
        greedy: Take the likeliest actions instead of sampling.
    """

    def __init__(self, model: Any, greedy: bool) -> None:
        self._model = model
        self._greedy = greedy
        self._state = None

    @torch_turn()
    def act(
        self, observations: Observations, starts: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if not self._greedy:  # it draws from the global generators
            seed = int(rng.integers(2**32))
            torch.manual_seed(seed)
            np.random.seed(seed)
            self._model.action_space.seed(seed)
        batch = nested(observations)
        normalizer = self._model.get_vec_normalize_env()
        if normalizer:
            batch = normalizer.normalize_obs(batch)
        actions, self._state = self._model.predict(batch, self._state, starts, self._greedy)
        return actions


def diverged_policy() -> Diverged:
    """The error for a policy whose output is no finite number."""
    return Diverged(
        "the policy's output is NaN or infinite. Check the student's weights and the "
        "environment's observations."
    )
