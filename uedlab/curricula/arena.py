"""What a method is handed, and what it hands back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import numpy as np
import torch

from uedlab.algos.agent import Agent
from uedlab.algos.player import LevelSource, Player
from uedlab.algos.ppo import PPO
from uedlab.algos.rollout import Rollout
from uedlab.arguments import CommandSettings, LearnerSettings, RolloutSettings
from uedlab.curricula.samplers import LevelMaker, Sampler
from uedlab.envs.domain import Domain
from uedlab.envs.registry import make_network
from uedlab.envs.vector import Levels
from uedlab.util.seeding import stream
from uedlab.util.state import Stateful

# The roles, by dcd's names for them.
STUDENT, ANTAGONIST, TEACHER = "agent", "adversary_agent", "adversary_env"


class Arena(Stateful):
    """A domain, its vector env, a source of fresh levels and the agents."""

    saved = ("agents", "player", "maker")

    def __init__(self, domain: Domain, device: torch.device) -> None:
        self.domain, self.settings, self.device = domain, domain.settings, device
        rollouts = self.settings.of(RolloutSettings)
        self.num_lanes = rollouts.num_processes
        self.maker = LevelMaker(domain, self.rng("levels"))
        self.player = Player(domain.make_env(self.num_lanes), rollouts, domain.solved)
        self.agents: dict[str, Agent] = {}
        self.student = self.add_student(STUDENT)

    @property
    def students(self) -> list[Agent]:
        return [agent for role, agent in self.agents.items() if role != TEACHER]

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream from the run's seed. Whoever keeps it must save it."""
        return stream(self.settings.of(CommandSettings).seed, purpose)

    def add_student(self, role: str) -> Agent:
        rng = self.rng(role)
        torch.manual_seed(int(rng.integers(2**63)))
        network = make_network(self.domain, self.player.env).to(self.device)
        self.agents[role] = Agent(PPO(network, self.settings.of(LearnerSettings)), rng)
        return self.agents[role]

    def play(self, agent: Agent, source: LevelSource | Levels) -> Rollout:
        """One rollout: a new level from a sampler for each episode, or a given level per lane."""
        return self.player.play(agent, source)

    def close(self) -> None:
        self.player.env.close()


@dataclass
class Cycle:
    """What a cycle did, for the logs."""

    # The student's main rollout.
    rollout: Rollout
    replayed: bool = False
    # What to add to the `total_seeds` column.
    new_levels: int = 0
    # Goes into the screenshot's file name.
    label: str = ""
    # More log columns.
    stats: dict[str, float | None] = field(default_factory=dict)
    antagonist_rollout: Rollout | None = None

    @property
    def student_rollouts(self) -> list[Rollout]:
        return [self.rollout, *filter(None, [self.antagonist_rollout])]


class Method(Stateful, ABC):
    """A curriculum. Name in `saved` every attribute that changes from cycle to cycle."""

    def __init__(self, arena: Arena) -> None:
        self.arena, self.student, self.play = arena, arena.student, arena.play

    @abstractmethod
    def cycle(self) -> Cycle: ...

    def samplers(self) -> dict[str, Sampler]:
        """Each agent's level buffer, by role, for the logs."""
        return {}
