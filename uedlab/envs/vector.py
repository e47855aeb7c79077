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
# (n, size) uint8: each row is all that there is to one episode under way.
Snapshots = np.ndarray


class Step(NamedTuple):
    """What one step of a vector env gives.

    Attributes:
        observations: By name, (lanes, ...) arrays. Where an episode ended, they are its last ones.
        rewards: (lanes,) rewards.
        terminated: (lanes,) whether the task ended the episode.
        truncated: (lanes,) whether a time limit did.
    """

    observations: Observations
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    @property
    def done(self) -> np.ndarray:
        """(lanes,) whether the episode ended at this step, either way."""
        return self.terminated | self.truncated


class VectorEnv(Stateful, ABC):
    """Many environments, called lanes, that are stepped together and never reset by themselves.

    A lane is idle until its first `reset`, and again from its episode's end until the next. An idle
    lane ignores its action, gives reward 0 and sets neither flag. The same actions on the same
    level give the same episode. Returned arrays belong to the caller.

    Args:
        num_lanes: How many lanes it has.

    Attributes:
        observation_space: The observations of one lane, by name.
        action_space: The actions of one lane: Discrete, MultiDiscrete or Box.
        saves_episodes: Whether the attributes named in `saved` hold the episodes under way. If not,
            a resumed run restarts them.
        can_crash: Whether it may raise `SimulatorFailed`. Training then keeps the last whole cycle
            to save.
        resets_together: Whether it wraps an env that restarts lanes by itself. It then takes a
            `reset` of all lanes, or of just those that ended at the last step.
        restores: Whether it has `snapshot` and `restore`, which the scout needs.
        replayed_steps: How many steps its restores have taken, if they play actions again.
    """

    observation_space: spaces.Dict
    action_space: spaces.Space
    saves_episodes = False
    can_crash = False
    resets_together = False
    restores = False
    replayed_steps = 0

    def __init__(self, num_lanes: int) -> None:
        self.num_lanes = num_lanes

    @abstractmethod
    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        """Start episodes in some lanes, even if they are in the middle of one.

        Args:
            lanes: (n,) the lanes' indices.
            levels: (n, ...) the level for each.

        Returns:
            By name, (n, ...) the first observations of those lanes only.
        """

    @abstractmethod
    def step(self, actions: np.ndarray) -> Step:
        """Take one action in every lane.

        Args:
            actions: (lanes, ...) actions.

        Returns:
            The result for every lane. `terminated` and `truncated` are never both set.
        """

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        """Save the episodes under way in some lanes, with their levels and their step counts.

        Args:
            lanes: (n,) the indices of lanes that are not idle.

        Returns:
            (n, size) uint8. The size is the same in every call.
        """
        raise NotImplementedError

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        """Carry saved episodes on, in lanes that have been reset at least once.

        Args:
            lanes: (n,) the lanes' indices. They may be idle, or in the middle of an episode.
            snapshots: (n, size) rows from any env of the same domain.
            rng: If it is given, whatever is left to chance from here on is drawn anew. Otherwise
                the same actions give exactly the steps that they would have given.

        Returns:
            By name, (n, ...) the observations of those lanes only.
        """
        raise NotImplementedError

    def reported_successes(self) -> np.ndarray | None:
        """The env's own verdict on each lane's latest episode, which outranks `Domain.solved`.

        Returns:
            (lanes,) of 1 for a success, 0 for a failure and NaN for no verdict, valid from the
            step that ends an episode until its lane is reset. None if the env never judges.
        """
        return None

    def late_starts(self) -> np.ndarray | None:
        """Ask which lanes spent the last step on their reset, as under next-step autoreset.

        Returns:
            (lanes,) whether that step's observation is an episode's first, in place of the one
            that `reset` gave, and its action counted for nothing. None if there are never any.
        """
        return None

    def has_restored(self) -> bool:
        """Ask, after `load_state_dict`, whether the episodes under way are as they were saved.

        Returns:
            By default, `saves_episodes`. If it is false, a resumed run restarts them.
        """
        return self.saves_episodes

    def stats(self) -> dict[str, float]:
        """Count what has gone on inside, for the logs.

        Returns:
            A number for each column.
        """
        return {}

    def render(self, lane: int) -> np.ndarray | None:
        """Draw a lane as it is now, for `--render` and videos.

        Args:
            lane: The lane's index.

        Returns:
            (height, width, 3) uint8, or None if the env cannot draw.
        """
        return None

    def oracle(self, lane: int) -> Any:
        """Ask a scripted expert. It must be asked at every step of an episode.

        Args:
            lane: The lane's index.

        Returns:
            The expert's action, or None if it has none.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever the env holds."""


class Wrapper(VectorEnv):
    """Passes everything on to `env`. Subclasses override what they change.

    Snapshots are the exception, since they would lack whatever the wrapper keeps of an episode.
    """

    saved: ClassVar[tuple[str, ...]] = ("env",)

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env.num_lanes)
        self.env = env
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.saves_episodes = env.saves_episodes
        self.can_crash = env.can_crash
        self.resets_together = env.resets_together

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        return self.env.reset(lanes, levels)

    def step(self, actions: np.ndarray) -> Step:
        return self.env.step(actions)

    def reported_successes(self) -> np.ndarray | None:
        return self.env.reported_successes()

    def stats(self) -> dict[str, float]:
        return self.env.stats()

    def late_starts(self) -> np.ndarray | None:
        return self.env.late_starts()

    def has_restored(self) -> bool:
        return self.saves_episodes and self.env.has_restored()

    def render(self, lane: int) -> np.ndarray | None:
        return self.env.render(lane)

    def oracle(self, lane: int) -> Any:
        return self.env.oracle(lane)

    def close(self) -> None:
        self.env.close()


class RecallEnv(VectorEnv):
    """A student's env that also answers yes/no questions, as targets for `--recall_coef`.

    Attributes:
        question_weights: (questions,) each question's share of the loss.
    """

    question_weights: np.ndarray

    @abstractmethod
    def answers(self) -> np.ndarray:
        """Answer the questions, as of each lane's latest observation.

        Returns:
            (lanes, questions) of 0 and 1.
        """


class DesignEnv(VectorEnv):
    """A teacher's editor, in which each episode builds one level.

    Attributes:
        num_steps: The length of every episode.
    """

    num_steps: int

    @abstractmethod
    def blank(self, count: int, rng: np.random.Generator) -> Levels:
        """Make the empty designs that its lanes are reset to.

        Args:
            count: How many.
            rng: The only source of randomness that it may use.

        Returns:
            (count, ...) starting points.
        """

    @abstractmethod
    def designed(self) -> Levels:
        """Hand over the designs, once the episodes have ended.

        Returns:
            (lanes, ...) levels for the student.
        """
