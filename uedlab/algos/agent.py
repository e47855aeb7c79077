"""A network with its learner and its counters."""

import numpy as np

from uedlab.algos.auxiliary import AuxiliaryLoss
from uedlab.algos.learner import Learner
from uedlab.algos.rollout import Rollout
from uedlab.util.state import Stateful

_RECENT_EPISODES = 100


class Agent(Stateful):
    """A student, an antagonist or a teacher.

    Attributes:
        network: Its policy and critic.
        updates: How many rollouts it has learned from.
    """

    saved = ("learner", "rng", "updates", "trained_steps", "played_steps", "episodes", "recent")

    def __init__(self, learner: Learner, rng: np.random.Generator) -> None:
        self.network = learner.network
        self.learner = learner
        self.rng = rng
        self.updates = 0
        self.trained_steps = 0
        self.played_steps = 0
        self.episodes = 0
        # The returns of the last few finished episodes.
        self.recent: list[float] = []
        # This cycle's learning statistics; empty until the agent learns.
        self.stats: dict[str, float] = {}

    def add_loss(self, loss: AuxiliaryLoss) -> None:
        """Add a term to its loss. Call this before its first rollout."""
        self.learner.add_loss(loss)

    def learn(self, rollout: Rollout) -> None:
        """One update on a rollout of its own."""
        self.stats = self.learner.update(rollout, self.rng)
        self.updates += 1
        self.trained_steps += rollout.rewards.size

    def count(self, rollout: Rollout) -> None:
        """Add a rollout that it has played to its counters, whether or not it learns from it."""
        returns = rollout.endings.returns[rollout.endings.finished]
        self.played_steps += rollout.rewards.size
        self.episodes += len(returns)
        self.recent = (self.recent + returns[-_RECENT_EPISODES:].tolist())[-_RECENT_EPISODES:]
