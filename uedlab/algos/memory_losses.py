"""`--recall_coef` and `--familiarity_coef`: losses that train the student's memory."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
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
from uedlab.envs.vector import RecallEnv, VectorEnv
from uedlab.models.core import orthogonal_linear
from uedlab.models.distributions import Categorical
from uedlab.models.network import ActorCritic, Network
from uedlab.native import backend
from uedlab.util.errors import warn
from uedlab.util.registry import load

Watchers = Mapping[str, Callable[[VectorEnv], VectorEnv]]
_NEXT_REPEATS = "familiarity:next"
_GOES_ON = "familiarity:goes_on"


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
        features = outputs.features.flatten(0, -2)
        answers = batch.extras[self.name].flatten(0, -2)
        return backend().by_rows(self._errors, features, answers).mean()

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

    def _prepared(self, batch: Batch) -> Batch:
        if self.name not in batch.extras:
            return batch
        goes_on = ~batch.starts.roll(-1, 0)
        goes_on[-1] = False
        ahead = {_NEXT_REPEATS: batch.extras[self.name].roll(-1, 0), _GOES_ON: goes_on}
        return replace(batch, extras=batch.extras | ahead)

    def loss(self, batch: Batch, outputs: Outputs) -> Tensor | None:
        if self.name not in batch.extras:  # a dataset's steps
            return None
        logits = self.head(outputs.features)
        of_next = logits.gather(-1, batch.actions[..., None].long()) if self._by_action else logits
        errors = partial(functional.binary_cross_entropy_with_logits, reduction="none")
        now = errors(logits[..., -1], batch.extras[self.name].float())
        ahead = errors(of_next[..., 0], batch.extras[_NEXT_REPEATS].float())
        return (now + ahead * batch.extras[_GOES_ON].float()).mean()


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
    return {"familiarity": partial(load("uedlab.algos.repeats:Repeats"), own=own)}
