"""A network with its learner and its counters."""

import numpy as np

from uedlab.algos.learner import Imitation, Learner
from uedlab.algos.rollout import Rollout
from uedlab.util.state import Stateful

_RECENT_EPISODES = 100


class Agent(Stateful):
    saved = ("learner", "rng", "updates", "trained_steps", "played_steps", "episodes", "recent")

    def __init__(self, learner: Learner, rng: np.random.Generator) -> None:
        self.network, self.learner, self.rng = learner.network, learner, rng
        self.updates = self.trained_steps = self.played_steps = self.episodes = 0
        # The returns of the last few finished episodes.
        self.recent: list[float] = []
        # This cycle's learning statistics; empty until the agent learns.
        self.stats: dict[str, float] = {}

    def learn(self, rollout: Rollout, imitate: Imitation | None = None) -> None:
        self.stats = self.learner.update(rollout, self.rng, imitate)
        self.updates += 1
        self.trained_steps += rollout.rewards.size

    def count(self, rollout: Rollout) -> None:
        returns = rollout.endings.returns[rollout.endings.finished]
        self.played_steps += rollout.rewards.size
        self.episodes += len(returns)
        self.recent = (self.recent + returns[-_RECENT_EPISODES:].tolist())[-_RECENT_EPISODES:]
