"""Making a run's agents and collectors from its domain and settings."""

from contextlib import ExitStack, closing
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from uedlab.algos.actor import quickest_actor
from uedlab.algos.agent import Agent
from uedlab.algos.all_lanes import AllLanes, AllLanesActor
from uedlab.algos.collector import Collector
from uedlab.algos.memory_losses import memory_losses, training_env, watchers
from uedlab.algos.registry import learners
from uedlab.arguments import (
    CommandSettings,
    LearnerSettings,
    LogSettings,
    NetworkSettings,
    RolloutSettings,
)
from uedlab.envs.boxes import LevelShown
from uedlab.envs.domain import Domain
from uedlab.envs.registry import student_network_class
from uedlab.envs.vector import VectorEnv
from uedlab.envs.wrappers import Watch
from uedlab.models.network import Network
from uedlab.samplers.scores import scores
from uedlab.samplers.settings import ReplaySettings
from uedlab.util.images import Window
from uedlab.util.memory import require_memory
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.registry import load
from uedlab.util.sections import Settings
from uedlab.util.seeding import stream

# A recurrent core keeps at least its gates and its tape for each float of its state.
_BYTES_PER_STATE_FLOAT = 4 * 4
_OTHER_BYTES_PER_STEP = 64
Closable = TypeVar("Closable", bound=VectorEnv | Window)


def require_room(network: Network, steps: int, minibatches: int) -> None:
    """Raise `UserError` if a rollout of so many steps cannot fit in memory.

    The estimate is a lower bound, so nothing that would fit is refused.
    """
    parts = network.observation_space.items()
    blank = {name: np.zeros((1, *(part.shape or ())), part.dtype) for name, part in parts}
    input_bytes = sum(rows.nbytes for rows in network.prepare(blank).values())
    learning_bytes = _BYTES_PER_STATE_FLOAT * network.state_size / minibatches
    needed = steps * (input_bytes + _OTHER_BYTES_PER_STEP + learning_bytes)
    if network.device.type == "cpu":
        require_memory(needed, f"a rollout of {steps:,} steps", "Lower --num_envs or --num_steps.")


class Builder:
    """Makes agents and collectors. What it opens stays open until `close`.

    Args:
        domain: The training id's domain, which has the run's settings.
        device: Where networks go.
        ranks: The processes that share the lanes.
    """

    def __init__(self, domain: Domain, device: torch.device, ranks: Ranks = ALONE) -> None:
        self.domain = domain
        self.device = device
        self.ranks = ranks
        self._settings = domain.settings
        self._open = ExitStack()
        renders = self._settings.of(LogSettings).render and ranks.rank == 0
        self._window = self.closing(Window()) if renders else None

    def agent(self, role: str, kind: type[Network], env: VectorEnv, settings: Settings) -> Agent:
        """An agent for `env`'s spaces, whose weights and actions are seeded by its role."""
        rng = stream(settings.of(CommandSettings).seed, role)
        torch.manual_seed(int(rng.integers(2**63)))
        network = kind(env.observation_space, env.action_space, settings).to(self.device)
        learner_class, section = learners[settings.of(LearnerSettings).algo]
        learner = load(learner_class)(network, settings.of(section), self.ranks)
        return Agent(learner, rng)

    def student(self, role: str) -> Agent:
        """An agent with the student's network and settings, its built-in losses included."""
        learning = self._settings.of(LearnerSettings)
        with closing(self.domain.make_env(1)) as env:  # only for its spaces
            agent = self.agent(role, student_network_class(self.domain), env, self._settings)
        steps = self._settings.of(RolloutSettings).steps_per_rollout // self.ranks.size
        require_room(agent.network, steps, learning.num_mini_batch)
        for loss in memory_losses(agent.network, self.domain, learning):
            agent.add_loss(loss)
        return agent

    def collector(self, lanes: int, student: Agent, like: Collector | None = None) -> Collector:
        """Lanes for agents like `student`. They scale rewards and record as `like` does."""
        env = training_env(self.domain, lanes // self.ranks.size, student.learner.auxiliary)
        if self._settings.of(NetworkSettings).critic_sees_level:
            env = LevelShown(env, self.domain)
        collector = self.collector_in(env, self._settings.of(RolloutSettings), self.domain)
        if like:
            collector.keeps_observations = like.keeps_observations
            if like.normalizer and collector.normalizer:
                collector.normalizer.moments = like.normalizer.moments
        else:
            # Of the scores, only a plugin's may read observations.
            strategy = self._settings.of(ReplaySettings).level_replay_strategy
            collector.keeps_observations = bool(scores.source(strategy))
        return collector

    def collector_in(
        self, env: VectorEnv, settings: RolloutSettings, domain: Domain | None = None
    ) -> Collector:
        """`env` has this rank's lanes. Without a `domain` it is a teacher's, and is not shown."""

        def wrap(env: VectorEnv) -> VectorEnv:
            if self._window and domain:
                env = Watch(env, self._window.show)
            return AllLanes(env, self.ranks) if self.ranks.size > 1 else env

        make_actor = partial(AllLanesActor, self.ranks) if self.ranks.size > 1 else quickest_actor
        own_lanes = self.ranks.own(env.num_lanes * self.ranks.size)
        watching = watchers(self._settings.of(LearnerSettings), own_lanes) if domain else {}
        collector = Collector(env, settings, domain, wrap, make_actor, watching, self.ranks)
        self._open.callback(lambda: collector.env.close())  # with any wrapper that is added later
        return collector

    def closing(self, resource: Closable) -> Closable:
        """Have it closed when the run ends."""
        self._open.callback(resource.close)
        return resource

    def close(self) -> None:
        """Close all that it has opened, the latest first."""
        self._open.close()
