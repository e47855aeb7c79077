"""The vector env contract: many lanes, reset to given levels, stepped together."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from uedlab.util.state import Stateful

# A batch of levels is one numeric array whose first axis runs over the levels.
Levels = np.ndarray
# Observations by name; the first axis runs over lanes.
Observations = dict[str, np.ndarray]


class Step(NamedTuple):
    """One entry per lane. Where an episode ended, `observations` are its true last ones."""

    observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def done(self) -> np.ndarray:
        """(lanes,) whether the episode ended at this step, either way."""
        return self.terminated | self.truncated


class VectorEnv(Stateful, ABC):
    """Lanes that never reset by themselves.

    A lane is idle until its first `reset`, and again from its episode's end until the next.
    An idle lane ignores its action, gives reward 0 and sets neither flag. The same actions on
    the same level give the same episode. Returned arrays belong to the caller.
    """

    # The spaces of one lane.
    observation_space: spaces.Dict
    action_space: spaces.Space
    # Whether `state_dict` holds the episodes under way. If not, a resumed run restarts them.
    saves_episodes = False
    # Whether it may raise `SimulatorFailed`. Training then keeps the last whole cycle to save.
    can_crash = False

    def __init__(self, num_lanes: int) -> None:
        self.num_lanes = num_lanes

    @abstractmethod
    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        """Start lane `lanes[i]` on `levels[i]`. Returns observations for those lanes only."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Take one action in every lane. `terminated` and `truncated` are never both set."""

    def reported_successes(self) -> np.ndarray | None:
        """The env's own verdict on each lane's latest episode, which outranks `Domain.solved`.

        Returns:
            (lanes,) of 1 for a success, 0 for a failure and NaN for no verdict, valid from the
            step that ends an episode until its lane is reset. None if the env never judges.
        """
        return None

    def render(self, lane: int) -> np.ndarray | None:
        """The lane as it is now, (height, width, 3) uint8, or None if the env cannot draw."""
        return None

    def oracle(self, lane: int) -> Any:
        """A scripted expert's action, or None if it has none. Ask at every step of an episode."""
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever the env holds."""


class Wrapper(VectorEnv):
    """Passes everything on to `env`. Subclasses override what they change."""

    saved: ClassVar[tuple[str, ...]] = ("env",)

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env.num_lanes)
        self.env = env
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.saves_episodes, self.can_crash = env.saves_episodes, env.can_crash

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        return self.env.reset(lanes, levels)

    def step(self, actions: np.ndarray) -> Step:
        return self.env.step(actions)

    def reported_successes(self) -> np.ndarray | None:
        return self.env.reported_successes()

    def render(self, lane: int) -> np.ndarray | None:
        return self.env.render(lane)

    def oracle(self, lane: int) -> Any:
        return self.env.oracle(lane)

    def close(self) -> None:
        self.env.close()


class RecallEnv(VectorEnv):
    """A student's env that also answers yes/no questions about each episode: `--recall_coef`."""

    # Each question's share of the loss.
    question_weights: np.ndarray

    @abstractmethod
    def answers(self) -> np.ndarray:
        """(lanes, questions) of 0 and 1, as of each lane's latest observation."""


class DesignEnv(VectorEnv):
    """A teacher's editor. Each episode takes `num_steps` steps and builds one level."""

    num_steps: int

    @abstractmethod
    def blank(self, count: int, rng: np.random.Generator) -> Levels:
        """What to reset to: the empty starting points of `count` designs."""

    @abstractmethod
    def designed(self) -> Levels:
        """The student's level from each lane, once the episodes have ended."""
