"""Level scores: of an episode's steps, whose mean the buffer takes, or of a level as a whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from uedlab.samplers.episodes import Evidence, Steps, Trace
from uedlab.sampling.default_rule import effort
from uedlab.util.errors import UserError
from uedlab.util.registry import Registry


@dataclass(frozen=True)
class LevelScore:
    """A score of all of a level's episodes in one lane of a rollout, for `register_score`.

    Attributes:
        function: From those episodes' evidence, the unfinished one included, to the score. It
            returns None to leave the level unscored.
        needs: The optional parts of a domain that it reads.
        needs_whole_lanes: Whether scores are comparable only if each lane plays one level for
            exactly one rollout.
    """

    function: Callable[[Sequence[Evidence]], float | None]
    needs: Sequence[str] = ()
    needs_whole_lanes: bool = False


@dataclass(frozen=True)
class StepScore:
    """A score that reads only advantages, and so can be worked out for a whole rollout at once.

    Attributes:
        of_advantages: From each step's target less its value to the step's score.
        is_summed: Whether an episode's score is the sum over its steps, and not their mean.
    """

    of_advantages: Callable[[np.ndarray], np.ndarray]
    is_summed: bool = False

    def __call__(self, seen: Evidence) -> np.ndarray | float:
        if self.is_summed:
            return self.of_episodes(Steps.of([seen.trace]))[0].item()
        return self.of_advantages(seen.trace.targets - seen.trace.values)

    def of_episodes(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """Each episode's score, and that of its highest step."""
        per_step = self.of_advantages(steps.columns["targets"] - steps.columns["values"])
        sums = steps.sums(per_step, float)
        if self.is_summed:
            return sums, sums
        return sums / steps.lengths, np.maximum.reduceat(per_step, steps.firsts)


class Effort(StepScore):
    """The default rule's `effort`, with the critic's values as what was expected."""

    def of_episodes(self, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        shortfalls, _ = super().of_episodes(steps)
        early_rewards = steps.columns["rewards"].copy()
        early_rewards[steps.lengths.cumsum() - 1] = 0
        efforts = effort(shortfalls, steps.lengths, steps.sums(early_rewards))
        return efforts, efforts


Score = Callable[[Evidence], np.ndarray | float | None]
S = TypeVar("S", bound=Score)
scores: Registry[Score | LevelScore] = Registry("score", "uedlab.scores")


def _built_in(score: S) -> S:
    scores.register(score.__name__, score)
    return score


scores.register("uniform", StepScore(np.ones_like))
scores.register("signed_value_loss", StepScore(np.positive))
scores.register("gae", StepScore(np.positive))
scores.register("value_l1", StepScore(np.abs))
scores.register("positive_value_loss", StepScore(lambda advantages: np.maximum(advantages, 0)))
# How far the targets fell below the values. It is a sum, so a long failure counts most.
scores.register("shortfall", StepScore(lambda advantages: np.maximum(-advantages, 0), True))
scores.register("effort", Effort(lambda advantages: np.maximum(-advantages, 0), True))
# A regret for tasks that end at a goal, which needs no critic.
scores.register("episode_length", StepScore(np.ones_like, True))


@_built_in
def low_return(seen: Evidence) -> float:
    """For the worst case, where every level can be won and returns are comparable."""
    return -seen.episode.total_reward


@_built_in
def grounded_signed_value_loss(seen: Evidence) -> np.ndarray:
    """With dense rewards, only the first value predicts the whole return."""
    return seen.history.best_return - seen.trace.values[: 1 if seen.domain.dense_rewards else None]


@_built_in
def grounded_positive_value_loss(seen: Evidence) -> np.ndarray:
    """How far the values fall below the level's best return so far."""
    return np.maximum(grounded_signed_value_loss(seen), 0)


@_built_in
def one_step_td_error(seen: Evidence) -> np.ndarray:
    """The size of each step's temporal-difference error."""
    return np.abs(seen.trace.td_errors)


OF_DISCRETE_POLICIES = ("least_confidence", "min_margin", "policy_entropy")


def _log_probabilities(trace: Trace) -> np.ndarray:
    if trace.logits is None:
        raise UserError("this score needs the logits of a policy over discrete actions.")
    logs = trace.logits - np.logaddexp.reduce(trace.logits, axis=-1, keepdims=True)
    return logs.clip(min=np.finfo(np.float32).min)  # a masked action's is minus infinity


@_built_in
def least_confidence(seen: Evidence) -> np.ndarray:
    """At each step, the chance of any action but the likeliest."""
    return 1 - np.exp(_log_probabilities(seen.trace).max(axis=-1))


@_built_in
def min_margin(seen: Evidence) -> np.ndarray:
    """At each step, 1 less the gap between the two likeliest actions."""
    ordered = np.exp(np.sort(_log_probabilities(seen.trace), axis=-1))
    return 1 - (ordered[:, -1] - ordered[:, -2])


@_built_in
def policy_entropy(seen: Evidence) -> np.ndarray:
    """At each step, the policy's entropy as a share of the highest possible."""
    logs = _log_probabilities(seen.trace)
    return -(np.exp(logs) * logs).sum(axis=-1) / np.log(logs.shape[-1])


@_built_in
def tscl_window(seen: Evidence) -> float:
    """The size of the least-squares slope of recent returns; 0 until there are two times."""
    times, returns = np.array(seen.history.recent, float).T
    times -= times.mean()
    return float(abs(times @ returns) / (times @ times)) if times.any() else 0.0


def _mean_over_finished(
    episodes: Sequence[Evidence], measure: Callable[[Evidence], float]
) -> float | None:
    values = [measure(seen) for seen in episodes if seen.episode.finished]
    return float(np.mean(values)) if values else None


def max_monte_carlo(episodes: Sequence[Evidence]) -> float | None:
    """MaxMC (Jiang et al., 2021): the level's best return so far, less the mean value."""
    return _mean_over_finished(
        episodes, lambda seen: seen.history.best_return - seen.trace.values.mean()
    )


def negative_advantages(td_errors: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """For each step of one episode, how far the outlook then falls below its best so far."""
    length = len(td_errors)
    falls, totals = np.zeros((2, length))
    for n in range(length):
        open_steps = length - n  # those with more than n steps left
        falls = np.minimum(0, falls[:open_steps] + gamma**n * td_errors[n:])
        totals[: open_steps - 1] -= (1 - gae_lambda) * gae_lambda**n * falls[:-1]
        totals[open_steps - 1] -= gae_lambda**n * falls[-1]
    return totals


def maximised_negative_advantage(episodes: Sequence[Evidence]) -> float:
    """MNA (arXiv 2601.14957). A level that was never solved scores 0."""
    if not episodes[0].history.solved:
        return 0.0
    total = 0.0
    for trace in (seen.trace for seen in episodes):
        td_errors = trace.td_errors_ending_on(trace.cut_off_value)
        total += negative_advantages(td_errors, trace.gamma, trace.gae_lambda).sum()
    return total


def _regret(seen: Evidence, gamma: float) -> float:
    episode = seen.episode
    best_return, fewest_steps = seen.domain.best_episode(episode.level)
    achieved = gamma ** (episode.length - 1) * episode.total_reward
    return gamma ** max(fewest_steps - 1, 0) * best_return - achieved


def exact_regret(episodes: Sequence[Evidence]) -> float | None:
    """The best possible return less the mean return. Privileged: it sees the whole level."""
    return _mean_over_finished(episodes, lambda seen: _regret(seen, 1.0))


def discounted_regret(episodes: Sequence[Evidence]) -> float | None:
    """`exact_regret` with both returns discounted as if paid at the episode's last step."""
    return _mean_over_finished(episodes, lambda seen: _regret(seen, seen.trace.gamma))


scores.register("maxmc", LevelScore(max_monte_carlo))
scores.register("mna", LevelScore(maximised_negative_advantage, needs_whole_lanes=True))
scores.register("exact_regret", LevelScore(exact_regret, needs=["best_episode"]))
scores.register("discounted_regret", LevelScore(discounted_regret, needs=["best_episode"]))
scores.mark_built_in()
