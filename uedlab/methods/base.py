"""The interface between a method and the trainer: `Arena` in, `Cycle` out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from uedlab.methods.arena import Arena
from uedlab.sampling.samplers import Sampler
from uedlab.util.state import Stateful

if TYPE_CHECKING:
    from uedlab.algos.rollout import Rollout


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
        return cls(rollouts[0], antagonist_rollout=rollouts[1] if rollouts[1:] else None, **rest)

    @property
    def student_rollouts(self) -> list["Rollout"]:
        """The student's rollout, then any antagonist's."""
        return [self.rollout, *filter(None, [self.antagonist_rollout])]


class Method(Stateful, ABC):
    """A curriculum. A subclass writes `cycle`.

    Name in `saved` every attribute that changes from cycle to cycle: arrays, plain values, NumPy
    generators, samplers, torch modules and optimisers, or dicts of those.

    Args:
        arena: The run's parts.

    Attributes:
        student: The agent to train, with `learn(rollout)` and `add_loss(loss)`.
        play: `play(agent, source)` collects one rollout; see `Arena.play`.
        lane_groups: A rollout has this many times `--num_envs` lanes.
        reads_traces: Whether it reads the `trace` of episodes that are carried across rollouts.
        reads_observations: Whether traces must have `observations`.
        hooks: The methods that its `cycle` calls, for a variant to override.
    """

    lane_groups: ClassVar[int] = 1
    reads_traces: ClassVar[bool] = True
    reads_observations: ClassVar[bool] = False
    hooks: ClassVar[tuple[str, ...]] = ()

    def __init__(self, arena: Arena) -> None:
        self.arena, self.student, self.play = arena, arena.student, arena.play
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
