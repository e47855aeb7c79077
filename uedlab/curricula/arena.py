"""What a method is handed, and what it hands back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from uedlab.algos.a2c import A2C
from uedlab.algos.agent import Agent
from uedlab.algos.memory import require_room
from uedlab.algos.player import LevelSource, Player
from uedlab.algos.ppo import PPO
from uedlab.algos.rollout import Rollout
from uedlab.arguments import CommandSettings, LearnerSettings, LogSettings, RolloutSettings
from uedlab.curricula.samplers import LevelMaker, Sampler
from uedlab.envs.domain import Domain
from uedlab.envs.registry import student_network_class
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.envs.wrappers import Watch
from uedlab.models.network import Network
from uedlab.util.errors import warn
from uedlab.util.ranks import ALONE, Ranks
from uedlab.util.seeding import stream
from uedlab.util.settings import Settings
from uedlab.util.state import Stateful
from uedlab.util.window import Window

# The roles, by dcd's names for them.
STUDENT, ANTAGONIST, TEACHER = "agent", "adversary_agent", "adversary_env"
_LEARNERS = {"ppo": PPO, "a2c": A2C}
Wrapped = TypeVar("Wrapped", bound=VectorEnv)
Closable = TypeVar("Closable", bound=VectorEnv | Window)


class Arena(Stateful):
    """A domain, its vector env, a source of fresh levels and the agents."""

    saved = ("agents", "player", "maker")

    def __init__(self, domain: Domain, device: torch.device, ranks: Ranks = ALONE) -> None:
        self.ranks = ranks
        self.domain, self.settings, self.device = domain, domain.settings, device
        self.num_lanes = self.settings.of(RolloutSettings).num_processes
        self._to_close: list[VectorEnv | Window] = []
        renders = self.settings.of(LogSettings).render and ranks.rank == 0
        self._window = self.closing(Window()) if renders else None
        self.maker = LevelMaker(domain, self.rng("levels"))
        self._asks = self.settings.of(LearnerSettings).recall_coef > 0
        self._questions: np.ndarray | None = None
        self.player = self._make_player(self.num_lanes)
        self.agents: dict[str, Agent] = {}
        self.student = self.add_student(STUDENT)
        if self._asks and not self.student.learner.recall:
            self._stop_asking()
        steps = self.settings.of(RolloutSettings).steps_per_rollout // ranks.size
        require_room(self.student.network, steps, self.settings.of(LearnerSettings).num_mini_batch)

    @property
    def students(self) -> list[Agent]:
        return [agent for role, agent in self.agents.items() if role != TEACHER]

    def rng(self, purpose: str) -> np.random.Generator:
        """A random stream from the run's seed. Whoever keeps it must save it."""
        return stream(self.settings.of(CommandSettings).seed, purpose)

    def add_student(self, role: str) -> Agent:
        kind = student_network_class(self.domain)
        return self.add_agent(role, kind, self.player.env, self.settings, self._questions)

    def add_agent(
        self,
        role: str,
        kind: type[Network],
        env: VectorEnv,
        settings: Settings,
        questions: np.ndarray | None = None,
    ) -> Agent:
        rng, learning = self.rng(role), settings.of(LearnerSettings)
        torch.manual_seed(int(rng.integers(2**63)))
        network = kind(env.observation_space, env.action_space, settings).to(self.device)
        learner = _LEARNERS[learning.algo](network, learning, self.ranks, questions)
        self.agents[role] = Agent(learner, rng)
        return self.agents[role]

    def play(self, agent: Agent, source: LevelSource | Levels) -> Rollout:
        """One rollout: a new level from a sampler for each episode, or a given level per lane."""
        return self.player.play(agent, source)

    def widen(self, factor: int) -> None:
        """From now on a rollout has `factor` times `num_lanes` lanes."""
        self.player.env.close()
        self.player = self._make_player(factor * self.num_lanes)

    def wrap_env(self, wrapper: Callable[[VectorEnv], Wrapped]) -> Wrapped:
        """From now on rollouts are played through this wrapper. Call it before the first."""
        self.player.env = wrapped = wrapper(self.player.env)
        return wrapped

    def closing(self, resource: Closable) -> Closable:
        """Have it closed when the run ends."""
        self._to_close.append(resource)
        return resource

    def close(self) -> None:
        for resource in (self.player.env, *self._to_close):
            resource.close()

    def _stop_asking(self) -> None:
        lack = "a recall env" if self._questions is None else "a recurrent ActorCritic"
        warn(f"--recall_coef has no effect on {self.domain.env_id} without {lack}.")
        self._asks = False
        if self._questions is not None:  # the plain env is cheaper
            self.widen(1)

    def _make_player(self, lanes: int) -> Player:
        domain, own_lanes, answers = self.domain, lanes // self.ranks.size, None
        env: VectorEnv
        if self._asks and domain.has("make_recall_env"):
            env = asking = domain.make_recall_env(own_lanes)
            self._questions, answers = asking.question_weights, asking.answers
        else:
            env = domain.make_env(own_lanes)
        env = Watch(env, self._window.show) if self._window else env
        return Player(env, self.settings.of(RolloutSettings), domain.solved, self.ranks, answers)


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

    @classmethod
    def of(cls, rollouts: Sequence[Rollout], **rest: Any) -> "Cycle":
        """From the student's rollout and, if there is one, the antagonist's."""
        return cls(rollouts[0], antagonist_rollout=rollouts[1] if rollouts[1:] else None, **rest)

    @property
    def student_rollouts(self) -> list[Rollout]:
        return [self.rollout, *filter(None, [self.antagonist_rollout])]


class Method(Stateful, ABC):
    """A curriculum. Name in `saved` every attribute that changes from cycle to cycle."""

    def __init__(self, arena: Arena) -> None:
        self.arena, self.student, self.play = arena, arena.student, arena.play

    @abstractmethod
    def cycle(self) -> Cycle: ...

    def samplers(self) -> Mapping[str, Sampler]:
        """Each agent's level buffer, by role, for the logs."""
        return {}
