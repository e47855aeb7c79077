"""The interface between a method and the trainer: `Arena` in, `Cycle` out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from uedlab.arguments import CommandSettings, LevelSettings, RolloutSettings
from uedlab.methods.registry import methods
from uedlab.samplers.base import LevelMaker, LevelSource, Sampler
from uedlab.util.sections import Section
from uedlab.util.seeding import stream
from uedlab.util.state import Stateful

if TYPE_CHECKING:
    from uedlab.algos.agent import Agent
    from uedlab.algos.builder import Builder
    from uedlab.algos.rollout import Rollout

# The roles, by dcd's names for them.
STUDENT = "agent"
ANTAGONIST = "adversary_agent"
TEACHER = "adversary_env"
S = TypeVar("S", bound=Section)


class Arena(Stateful):
    """Holds a run's parts, and saves those in `agents` and `collectors`.

    Attributes:
        domain: The training id's domain.
        settings: Every flag's value, by name.
        device: Where the networks are.
        num_lanes: `--num_envs`. A lane is one of the environments that are stepped side by side.
        maker: `sample(count)` gives fresh levels, and `mutate(parents, num_edits)` children.
        student: The agent in the role `"agent"`.
        agents: Every agent, by role.
        collector: What `play` collects with.
        collectors: Every set of students' lanes, by name.
        build: Makes more agents and collectors.
    """

    saved = ("agents", "collectors", "maker")

    def __init__(self, build: "Builder", lane_groups: int = 1) -> None:
        self.build = build
        self.domain = build.domain
        self.settings = build.domain.settings
        self.device = build.device
        self.ranks = build.ranks
        self.num_lanes = self.settings.of(RolloutSettings).num_processes
        self.maker = LevelMaker(self.domain, self.rng("levels"), self.settings.of(LevelSettings))
        self.student = build.student(STUDENT)
        self.collector = build.collector(lane_groups * self.num_lanes, self.student)
        self.agents = {STUDENT: self.student}
        self.collectors = {"main": self.collector}

    @property
    def students(self) -> list["Agent"]:
        """The student, then any antagonist."""
        return [agent for role, agent in self.agents.items() if role != TEACHER]

    def section(self, kind: type[S]) -> S:
        """Get the method's settings.

        Args:
            kind: A `Section` class.

        Returns:
            The run's values, as the subclass of `kind` that the method registered, if it has one.
        """
        registered = methods[self.settings.method].settings
        subclasses = [section for section in registered if issubclass(section, kind)]
        return self.settings.of(subclasses[-1] if subclasses else kind)

    def rng(self, purpose: str) -> np.random.Generator:
        """Start a random stream. Whoever keeps it must name it in `saved`.

        Args:
            purpose: A name. With the run's seed, it decides the stream.

        Returns:
            A new generator.
        """
        return stream(self.settings.of(CommandSettings).seed, purpose)

    def play(self, agent: "Agent", source: LevelSource) -> "Rollout":
        """Collect one rollout.

        Args:
            agent: Who acts.
            source: A sampler, which gives each new episode its level, or (lanes, ...) levels, of
                which each lane starts its episodes on its own.

        Returns:
            The rollout, with its `episodes` as objects and its `endings` as arrays.
        """
        return self.collector.collect(agent, source)

    def close(self) -> None:
        """Release the envs, their workers and any window."""
        self.build.close()


@dataclass
class Cycle:
    """What a cycle did, for the logs.

    Attributes:
        rollout: The student's main rollout.
        replayed: Whether that was on replayed levels.
        new_levels: What to add to the `total_seeds` column.
        label: Goes into the screenshot's file name.
        stats: More log columns.
        antagonist_rollout: The antagonist's rollout, if there is one.
    """

    rollout: "Rollout"
    replayed: bool = False
    new_levels: int = 0
    label: str = ""
    stats: dict[str, float | None] = field(default_factory=dict)
    antagonist_rollout: "Rollout | None" = None

    @classmethod
    def of(cls, rollouts: Sequence["Rollout"], **rest: Any) -> "Cycle":
        """Describe a cycle that may have had two students.

        Args:
            rollouts: The student's rollout and, if there is one, the antagonist's.
            **rest: The other attributes.

        Returns:
            The cycle.
        """
        antagonist_rollout = rollouts[1] if len(rollouts) > 1 else None
        return cls(rollouts[0], antagonist_rollout=antagonist_rollout, **rest)

    @property
    def student_rollouts(self) -> list["Rollout"]:
        """The student's rollout, then any antagonist's."""
        if self.antagonist_rollout is None:
            return [self.rollout]
        return [self.rollout, self.antagonist_rollout]


class Method(Stateful, ABC):
    """A curriculum. A subclass writes `cycle`.

    Name in `saved` every attribute that changes from cycle to cycle: arrays, plain values, NumPy
    generators, samplers, torch modules and optimisers, or dicts of those. The names of a base
    class are kept too.

    Args:
        arena: The run's parts.

    Attributes:
        student: The agent to train, with `learn(rollout)` and `add_loss(loss)`.
        play: `play(agent, source)` collects one rollout; see `Arena.play`.
        lane_groups: A rollout has this many times `--num_envs` lanes.
        reads_traces: Whether it reads the `trace` of episodes that are carried across rollouts.
        reads_observations: Whether traces must have `observations`.
        hooks: The methods that its `cycle` calls, for a variant to override.
        guards_itself: Whether to leave out the warnings that advise other replay settings.
    """

    lane_groups: ClassVar[int] = 1
    reads_traces: ClassVar[bool] = True
    reads_observations: ClassVar[bool] = False
    hooks: ClassVar[tuple[str, ...]] = ()
    guards_itself = False

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.student = arena.student
        self.play = arena.play
        arena.collector.keeps_traces = self.reads_traces
        arena.collector.keeps_observations |= self.reads_observations

    @abstractmethod
    def cycle(self) -> Cycle:
        """Pick levels, play them and learn. The trainer calls this until the budget is spent.

        Returns:
            What the cycle did, for the logs.
        """

    def samplers(self) -> Mapping[str, Sampler]:
        """Name the level buffers, for the logs and `uedlab levels`.

        Returns:
            Each agent's buffer by its role. The student's role is `"agent"`.
        """
        return {}
