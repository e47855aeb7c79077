"""Behavioural cloning (Pomerleau, 1988) and DAgger (Ross et al., 2011)."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch

from uedlab.algos.rollout import Rollout
from uedlab.arguments import RunSettings
from uedlab.demos.experts.base import Expert
from uedlab.demos.experts.choosing import choose
from uedlab.demos.fingerprints import differ
from uedlab.demos.imitation.examples import CloningDataset, Examples, actions_tensor, one_pass
from uedlab.demos.settings import DaggerSettings, ImitationSettings
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.methods.base import Arena, Cycle, Method
from uedlab.sampling.samplers import Prefetch
from uedlab.util.errors import UserError


class Guided(Wrapper):
    saved = ("rng",)

    def __init__(self, env: VectorEnv, expert: Expert, rng: np.random.Generator) -> None:
        super().__init__(env)
        self.expert, self.rng = expert, rng
        self.expert_share = 1.0
        # For each step since they were last taken: the expert's actions, and where it was lost.
        self._advice: list[tuple[np.ndarray, np.ndarray]] = []
        self._seen: Observations = {}
        self._starts = np.ones(self.num_lanes, bool)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"expert": self.expert.fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if differ(state.get("expert"), str(self.expert.fingerprint)):
            raise UserError("--expert has changed since the run began. Give another --xpid.")
        super().load_state_dict(state)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        fresh = self.env.reset(lanes, levels)
        for name, rows in fresh.items():
            if name not in self._seen:
                self._seen[name] = np.zeros((self.num_lanes, *rows.shape[1:]), rows.dtype)
            self._seen[name][lanes] = rows
        self._starts[lanes] = True
        return fresh

    def step(self, actions: np.ndarray) -> Step:
        advised = self.expert.act(self._seen, self._starts, self.rng).reshape(actions.shape)
        self._advice.append((advised, self.expert.lost))
        taken, follows = actions.copy(), self.rng.random(self.num_lanes) < self.expert_share
        taken[follows] = advised[follows]
        self.expert.took(taken)
        step = self.env.step(taken)
        self._seen = {name: rows.copy() for name, rows in step.observations.items()}
        self._starts = np.zeros(self.num_lanes, bool)
        return step

    def take_advice(self) -> tuple[np.ndarray, np.ndarray]:
        """Both are indexed [step][lane]."""
        (actions, lost), self._advice = zip(*self._advice, strict=True), []
        return np.stack(actions), np.stack(lost)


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
