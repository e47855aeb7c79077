"""Behavioural cloning (Pomerleau, 1988) and DAgger (Ross et al., 2011)."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch

from uedlab.algos.rollout import Rollout
from uedlab.arguments import RunSettings
from uedlab.demos.experts.choosing import choose
from uedlab.demos.imitation.dataset import CloningDataset
from uedlab.demos.imitation.examples import Examples, actions_tensor, one_pass
from uedlab.demos.imitation.guided import Guided
from uedlab.demos.settings import DaggerSettings, ImitationSettings
from uedlab.methods.arena import Arena
from uedlab.methods.base import Cycle, Method
from uedlab.sampling.samplers import Prefetch


class BehaviouralCloning(Method):
    """A cycle is one pass over the dataset. The rollout after it is only for the logs."""

    saved: ClassVar[tuple[str, ...]] = ("fresh", "dataset")
    reads_traces = False

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.fresh = Prefetch(arena.maker, arena.num_lanes)
        self.options = arena.settings.of(ImitationSettings)
        self.dataset = (
            CloningDataset(self.options, self.student.network) if self.options.dataset else None
        )

    def cycle(self) -> Cycle:
        stats = self.imitate(passes=1)
        return Cycle(self.play(self.student, self.fresh), stats=stats)

    def examples(self) -> Iterator[Examples]:
        if self.dataset:
            yield from self.dataset.windows(self.dataset.train, self.student.rng)

    def imitate(self, passes: int) -> dict[str, float | None]:
        student, size = self.student, self.options.batch_size
        for _ in range(passes):
            student.stats = one_pass(student, self.examples(), size) | {"lr": student.learner.lr}
        student.updates += 1
        if not (self.dataset and self.dataset.held_out):
            return {}
        held_out = self.dataset.windows(self.dataset.held_out, student.rng)
        return {
            "held_out_cloning_loss": one_pass(student, held_out, size, learn=False).get(
                "cloning_loss"
            )
        }


class DAgger(BehaviouralCloning):
    """A cycle plays, has the expert label every state, and retrains on all labels so far."""

    saved = ("labelled",)

    def __init__(self, arena: Arena) -> None:
        super().__init__(arena)
        self.dagger = arena.settings.of(DaggerSettings)
        choice = choose(self.dagger.expert, self.dagger, arena.settings.of(RunSettings).log_dir)
        env = arena.collector.env
        self.guided = Guided(env, choice.make(arena.domain, env), arena.rng("dagger"))
        arena.collector.env = self.guided
        # One entry for each round: the fields of its `Examples`.
        self.labelled: list[dict[str, Any]] = []

    def cycle(self) -> Cycle:
        self.guided.expert_share = share = self.dagger.dagger_decay**self.student.updates
        rollout = self.play(self.student, self.fresh)
        self.labelled.append(vars(_lane_by_lane(rollout, *self.guided.take_advice())))
        self.labelled = self.labelled[-max(self.dagger.dagger_capacity // rollout.starts.size, 1) :]
        return Cycle(
            rollout, stats=self.imitate(self.dagger.dagger_epochs) | {"expert_share": share}
        )

    def examples(self) -> Iterator[Examples]:
        yield from super().examples()
        yield Examples.joined([Examples(**fields) for fields in self.labelled])


def _lane_by_lane(rollout: Rollout, actions: np.ndarray, lost: np.ndarray) -> Examples:
    def flat(per_step: Any) -> torch.Tensor:
        return torch.as_tensor(per_step).transpose(0, 1).flatten(0, 1).cpu()

    inputs = {name: flat(tensor) for name, tensor in rollout.inputs.items()}
    return Examples(
        inputs, flat(actions_tensor(actions)), flat(~lost).float(), flat(rollout.starts)
    )
