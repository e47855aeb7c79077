"""`--recall_coef` and `--familiarity_coef`: losses that train the student's memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from uedlab.algos.auxiliary import AuxiliaryLoss, Outputs, has_features
from uedlab.algos.batch import Batch
from uedlab.arguments import LearnerSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels, Observations, RecallEnv, Step, VectorEnv, Wrapper
from uedlab.models.core import orthogonal_linear
from uedlab.models.distributions import Categorical
from uedlab.models.network import ActorCritic, Network
from uedlab.native import backend
from uedlab.util.errors import warn
from uedlab.util.jit import jit
from uedlab.util.registry import load

# A lane's hash table. It is emptied when three quarters full, so a long episode forgets.
_SLOTS = 1024
Watchers = Mapping[str, Callable[[VectorEnv], VectorEnv]]


class Repeats(Wrapper):
    """Flags repeated observations.

    Args:
        env: The env to watch.
        own: The lanes that its observations are of, if it is one rank's.

    Attributes:
        flags: (own lanes,) whether the episode had had its latest observation before.
    """

    saved = ("tables", "counts", "flags")

    def __init__(self, env: VectorEnv, own: slice = slice(None)) -> None:
        super().__init__(env)
        self._first, stop, _ = own.indices(env.num_lanes)
        self._rows = np.arange(stop - self._first)
        self.tables = np.zeros((len(self._rows), _SLOTS), np.uint32)
        self.counts, self.flags = np.zeros_like(self._rows), np.zeros(len(self._rows), np.uint8)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        observations, rows = self.env.reset(lanes, levels), np.asarray(lanes) - self._first
        if len(rows := rows[(rows >= 0) & (rows < len(self._rows))]):
            self.tables[rows] = self.counts[rows] = 0
            self._note(observations, rows)
        return observations

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self._note(step.observations, self._rows)
        return step

    def _note(self, observations: Observations, rows: np.ndarray) -> None:
        hashes = np.zeros(len(rows), np.uint64)
        for name in sorted(observations):
            part = np.ascontiguousarray(observations[name]).reshape(len(rows), -1)
            _mix(part.view(np.uint8), hashes)
        _look_up(hashes, rows, self.tables, self.counts, self.flags)


@jit
def _mix(data: np.ndarray, hashes: np.ndarray) -> None:
    """FNV-1a, with the rows innermost so that their products overlap."""
    for column in range(data.shape[1]):
        for row in range(len(data)):
            hashes[row] = (hashes[row] ^ np.uint64(data[row, column])) * np.uint64(0x100000001B3)


@jit
def _look_up(
    hashes: np.ndarray, rows: np.ndarray, tables: np.ndarray, counts: np.ndarray, flags: np.ndarray
) -> None:
    for index, row in enumerate(rows):
        if counts[row] == _SLOTS * 3 // 4:
            tables[row], counts[row] = 0, 0
        spread = (hashes[index] ^ hashes[index] >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        slot, tag = np.int64(spread >> np.uint64(54)), np.uint32(spread >> np.uint64(22))
        tag |= np.uint32(1)  # 0 marks a free slot
        while tables[row, slot] != 0 and tables[row, slot] != tag:
            slot = (slot + 1) % _SLOTS
        flags[row] = tables[row, slot] == tag
        counts[row] += 1 - flags[row]
        tables[row, slot] = tag


class Recall(AuxiliaryLoss):
    """The student's hidden state must answer yes/no questions about its episode.

    A sparse reward says little about what is worth remembering; these answers say it at every
    step. They are targets only, and the student never reads them.
    """

    question_weights: Tensor

    def __init__(self, network: ActorCritic, question_weights: np.ndarray, coef: float) -> None:
        super().__init__("recall", coef)
        weights = torch.tensor(question_weights, dtype=torch.float32)
        self.register_buffer("question_weights", weights, persistent=False)
        self.head = orthogonal_linear(network.rnn.output_size, len(weights), 0.1)

    def targets(self, env: VectorEnv) -> np.ndarray:
        assert isinstance(env, RecallEnv)
        return env.answers()

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor:
        assert outputs.features is not None
        arguments = outputs.features, batch.extras[self.name]
        return backend().by_rows(self._errors, *(one.flatten(0, 1) for one in arguments)).mean()

    def _errors(self, features: Tensor, answers: Tensor) -> Tensor:
        pair = self.head(features), answers.float()
        each = functional.binary_cross_entropy_with_logits(*pair, reduction="none")
        return each @ self.question_weights


class Familiarity(AuxiliaryLoss):
    """The hidden state must say whether the episode has had this observation before, and whether
    it has had the one that its action leads to.

    It trains the memory that exploring needs. Unlike `Recall`, it needs nothing from the domain.
    """

    def __init__(self, network: ActorCritic, coef: float) -> None:
        super().__init__("familiarity", coef)
        self._by_action = type(network.distribution) is Categorical
        answers = 1 + (network.policy_size if self._by_action else 1)
        self.head = orthogonal_linear(network.rnn.output_size, answers, 0.1)

    def targets(self, env: Any) -> np.ndarray:
        """`env` is the wrapper from `watchers`."""
        return env.flags

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        if self.name not in batch.extras:  # a dataset's steps
            return None
        logits, repeats = self.head(outputs.features), batch.extras[self.name].float()
        of_next = logits[:-1]
        if self._by_action:
            of_next = of_next.gather(2, batch.actions[:-1, :, None].long())
        errors = functional.binary_cross_entropy_with_logits
        goes_on = (~batch.starts[1:]).float()
        ahead = errors(of_next[..., 0], repeats[1:], goes_on, reduction="sum") / repeats.numel()
        return errors(logits[..., -1], repeats) + ahead


def memory_losses(
    network: Network, domain: Domain, asked: LearnerSettings
) -> Iterator[AuxiliaryLoss]:
    """Those that the flags ask for, and that this student and domain can have."""
    if not (has_features(network) and network.state_size):
        for name in ("familiarity_coef", "recall_coef"):
            if getattr(asked, name):
                warn(f"--{name} has no effect without a recurrent ActorCritic.")
        return
    if asked.familiarity_coef:
        yield Familiarity(network, asked.familiarity_coef)
    if asked.recall_coef and not domain.has("make_recall_env"):
        warn(f"--recall_coef has no effect on {domain.env_id} without a recall env.")
    elif asked.recall_coef:
        with closing(domain.make_recall_env(1)) as asking:
            yield Recall(network, asking.question_weights, asked.recall_coef)


def training_env(domain: Domain, lanes: int, losses: Mapping[str, AuxiliaryLoss]) -> VectorEnv:
    """The domain's env, in the form that answers what these losses ask."""
    recalls = isinstance(losses.get("recall"), Recall)
    return domain.make_recall_env(lanes) if recalls else domain.make_env(lanes)


def watchers(asked: LearnerSettings, own: slice) -> Watchers:
    """By a loss's name, the wrapper that works out its targets for these lanes."""
    if not asked.familiarity_coef:
        return {}
    return {"familiarity": partial(load("uedlab.algos.memory_losses:Repeats"), own=own)}
