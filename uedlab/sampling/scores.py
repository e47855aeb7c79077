"""Level scores. Each maps an episode to one number per step; the buffer takes their mean."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from uedlab.sampling.episodes import Trace
from uedlab.sampling.evidence import Evidence
from uedlab.sampling.level_scores import BUILT_IN, LevelScore
from uedlab.util.errors import UserError
from uedlab.util.registry import Registry

Score = Callable[[Evidence], np.ndarray | float | None]
S = TypeVar("S", bound=Score)
scores: Registry[Score | LevelScore] = Registry("score", "uedlab.scores")


def _built_in(score: S) -> S:
    scores.register(score.__name__, score)
    return score


@_built_in
def uniform(seen: Evidence) -> float:
    return 1.0


@_built_in
def signed_value_loss(seen: Evidence) -> np.ndarray:
    return seen.trace.targets - seen.trace.values


scores.register("gae", signed_value_loss)


@_built_in
def value_l1(seen: Evidence) -> np.ndarray:
    return np.abs(seen.trace.targets - seen.trace.values)


@_built_in
def positive_value_loss(seen: Evidence) -> np.ndarray:
    return np.maximum(seen.trace.targets - seen.trace.values, 0)


@_built_in
def shortfall(seen: Evidence) -> float:
    """How far the targets fell below the values. It is a sum, so a long failure counts most."""
    return float(np.maximum(seen.trace.values - seen.trace.targets, 0).sum())


@_built_in
def episode_length(seen: Evidence) -> float:
    """The episode's steps: a regret for tasks that end at a goal, which needs no critic."""
    return float(seen.episode.length)


@_built_in
def grounded_signed_value_loss(seen: Evidence) -> np.ndarray:
    """With dense rewards, only the first value predicts the whole return."""
    return seen.history.best_return - seen.trace.values[: 1 if seen.domain.dense_rewards else None]


@_built_in
def grounded_positive_value_loss(seen: Evidence) -> np.ndarray:
    return np.maximum(grounded_signed_value_loss(seen), 0)


@_built_in
def one_step_td_error(seen: Evidence) -> np.ndarray:
    return np.abs(seen.trace.td_errors)


OF_DISCRETE_POLICIES = ("least_confidence", "min_margin", "policy_entropy")


def _log_probabilities(trace: Trace) -> np.ndarray:
    if trace.logits is None:
        raise UserError("this score needs the logits of a policy over discrete actions.")
    logs = trace.logits - np.logaddexp.reduce(trace.logits, axis=-1, keepdims=True)
    return logs.clip(min=np.finfo(np.float32).min)  # a masked action's is minus infinity


@_built_in
def least_confidence(seen: Evidence) -> np.ndarray:
    return 1 - np.exp(_log_probabilities(seen.trace).max(axis=-1))


@_built_in
def min_margin(seen: Evidence) -> np.ndarray:
    ordered = np.exp(np.sort(_log_probabilities(seen.trace), axis=-1))
    return 1 - (ordered[:, -1] - ordered[:, -2])


@_built_in
def policy_entropy(seen: Evidence) -> np.ndarray:
    logs = _log_probabilities(seen.trace)
    return -(np.exp(logs) * logs).sum(axis=-1) / np.log(logs.shape[-1])


@_built_in
def tscl_window(seen: Evidence) -> float:
    """The size of the least-squares slope of recent returns; 0 until there are two times."""
    times, returns = np.array(seen.history.recent, float).T
    times -= times.mean()
    return float(abs(times @ returns) / (times @ times)) if times.any() else 0.0


for _name, _score in BUILT_IN.items():
    scores.register(_name, _score)
scores.mark_built_in()
