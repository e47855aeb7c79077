"""One run over the processes of `torchrun`. Rank 0 leads and writes; the others follow it.

Every rank runs the whole method, with the same random streams, on what all lanes did. Only the
environments and the network's work are split.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from uedlab.arguments import ComputeSettings
from uedlab.methods.base import Cycle
from uedlab.models.compute import tuned_torch
from uedlab.training.signals import StopRequest
from uedlab.training.trainer import Trainer
from uedlab.util.errors import SimulatorFailed
from uedlab.util.ranks import Group, Ranks
from uedlab.util.sections import Settings


class Leader(Trainer):
    """Tells the followers of each thing that it is about to do."""

    def __init__(self, settings: Settings, ranks: Ranks) -> None:
        self._ranks = ranks
        self.in_cycle = False
        ranks.each(settings)
        super().__init__(settings, ranks)

    def cycle(self) -> Cycle:
        if self.cycles == 0:  # only this rank has read what is fine-tuned
            self.load_state_dict(self.state_dict())
        self._ranks.each("cycle")
        self.in_cycle = True
        cycle = super().cycle()
        self.in_cycle = False
        return cycle

    def state_dict(self) -> dict[str, Any]:
        self._ranks.each("save")
        collectors, generators = zip(*self._ranks.each(_own_state(self)), strict=True)
        by_rank = {"collectors_by_rank": list(collectors), "generators_by_rank": list(generators)}
        return super().state_dict() | by_rank

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._ranks.each(state)


@contextmanager
def leading(settings: Settings) -> Iterator[Trainer]:
    """The first rank's trainer, whose cycles and saves the other ranks follow."""
    with closing(Group()) as ranks:
        leader = Leader(settings, ranks)
        try:
            yield leader
        finally:
            if not leader.in_cycle:  # else the closed connection tells them
                with suppress(SimulatorFailed):
                    ranks.each("stop")


def follow() -> None:
    """Signals are left to rank 0, which stops everyone between cycles."""
    with closing(Group()) as ranks, StopRequest():
        settings = ranks.each(None)[0]
        with tuned_torch(settings.of(ComputeSettings).num_threads):
            trainer = Trainer(settings, ranks)
            with closing(trainer.arena):
                _obey(trainer, ranks)


def _obey(trainer: Trainer, ranks: Ranks) -> None:
    while (order := ranks.each(None)[0]) != "stop":
        if order == "cycle":
            trainer.cycle()
        elif order == "save":
            ranks.each(_own_state(trainer))
        else:
            own = {"collectors": order["collectors_by_rank"][ranks.rank]}
            generators = order["generators_by_rank"][ranks.rank]
            trainer.load_state_dict(order | generators | {"arena": order["arena"] | own})


def _own_state(trainer: Trainer) -> tuple[dict[str, Any], dict[str, Any]]:
    """What differs from rank to rank: its collectors, and torch's generators."""
    collectors = {
        name: collector.state_dict() for name, collector in trainer.arena.collectors.items()
    }
    return collectors, trainer.generator_states()
