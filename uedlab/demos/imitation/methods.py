"""Behavioural cloning (Pomerleau, 1988) and DAgger (Ross et al., 2011)."""

from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from uedlab.algos.policies import LanePolicy
from uedlab.algos.rollout import Rollout
from uedlab.arguments import RunSettings
from uedlab.demos.experts.choosing import choose
from uedlab.demos.fingerprints import differ
from uedlab.demos.imitation.examples import CloningDataset, Examples, actions_tensor, one_pass
from uedlab.demos.settings import DaggerSettings, ImitationSettings
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.methods.base import Arena, Cycle, Method
from uedlab.models.network import Network, with_actions
from uedlab.samplers.base import Prefetch
from uedlab.util.errors import UserError


class Advice(NamedTuple):
    """For each lane, or for each step and lane: what the expert said, and what was then done."""

    actions: np.ndarray
    # Whether the expert did not know what to do.
    lost: np.ndarray
    taken: np.ndarray


class Guided(Wrapper):
    saved = ("rng",)

    def __init__(
        self, env: VectorEnv, expert: LanePolicy, fingerprint: str, rng: np.random.Generator
    ) -> None:
        super().__init__(env)
        self.expert = expert
        self.fingerprint = fingerprint
        self.rng = rng
        self.expert_share = 1.0
        # One for each step since `take_advice`.
        self._advice: list[Advice] = []
        self._seen: Observations = {}
        self._starts = np.ones(self.num_lanes, bool)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"expert": self.fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if differ(state.get("expert"), self.fingerprint):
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
        follows = self.rng.random(self.num_lanes) < self.expert_share
        taken = actions.copy()
        taken[follows] = advised[follows]
        lost = np.zeros(self.num_lanes, bool) if self.expert.lost is None else self.expert.lost
        self._advice.append(Advice(advised, lost, taken))
        self.expert.took(taken)
        step = self.env.step(taken)
        self._seen = {name: rows.copy() for name, rows in step.observations.items()}
        self._starts = np.zeros(self.num_lanes, bool)
        return step

    def take_advice(self) -> Advice:
        """The steps since this was last called."""
        columns = zip(*self._advice, strict=True)
        self._advice = []
        return Advice(*map(np.stack, columns))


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
        # Examples are kept as the network reads them, so its statistics must stand still.
        arena.collector.updates_normalizer = False

    def fit_normalizer(self) -> None:
        """Give a new student its statistics, once and for all."""
        normalizer = self.student.network.normalizer
        if normalizer and not normalizer.count and self.dataset:
            for observations in self.dataset.observations():
                normalizer.update(observations)

    def cycle(self) -> Cycle:
        self.fit_normalizer()
        stats = self.imitate(passes=1)
        return Cycle(self.play(self.student, self.fresh), stats=stats)

    def examples(self) -> Iterator[Examples]:
        if self.dataset:
            yield from self.dataset.windows(self.dataset.train, self.student.rng)

    def imitate(self, passes: int) -> dict[str, float | None]:
        student = self.student
        size = self.options.batch_size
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
        expert = choice.build(arena.domain, env)
        self.guided = Guided(env, expert, choice.fingerprint, arena.rng("dagger"))
        arena.collector.env = self.guided
        # One entry for each round: the fields of its `Examples`.
        self.labelled: list[dict[str, Any]] = []

    def fit_normalizer(self) -> None:
        """Without a dataset, the statistics come from one more rollout, which the expert plays."""
        super().fit_normalizer()
        normalizer = self.student.network.normalizer
        if normalizer and not normalizer.count:
            self.arena.collector.updates_normalizer = True
            self.play(self.student, self.fresh)
            self.arena.collector.updates_normalizer = False
            self.guided.take_advice()

    def cycle(self) -> Cycle:
        self.fit_normalizer()
        self.guided.expert_share = share = self.dagger.dagger_decay**self.student.updates
        rollout = self.play(self.student, self.fresh)
        examples = _lane_by_lane(self.student.network, rollout, self.guided.take_advice())
        self.labelled.append(vars(examples))
        self.labelled = self.labelled[-max(self.dagger.dagger_capacity // rollout.starts.size, 1) :]
        return Cycle(
            rollout, stats=self.imitate(self.dagger.dagger_epochs) | {"expert_share": share}
        )

    def examples(self) -> Iterator[Examples]:
        yield from super().examples()
        yield Examples.joined([Examples(**fields) for fields in self.labelled])


def _lane_by_lane(network: Network, rollout: Rollout, advice: Advice) -> Examples:
    def flat(per_step: Any) -> torch.Tensor:
        return torch.as_tensor(per_step).transpose(0, 1).flatten(0, 1).cpu()

    # A student that remembers actions must read those that were taken, whoever chose them.
    inputs = with_actions(network, rollout.inputs, actions_tensor(advice.taken))
    return Examples(
        {name: flat(tensor) for name, tensor in inputs.items()},
        flat(actions_tensor(advice.actions)),
        flat(~advice.lost).float(),
        flat(rollout.starts),
    )
