"""Scores of a level as a whole, from all its episodes in one lane of a rollout."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from uedlab.sampling.evidence import Evidence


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


BUILT_IN = {
    "maxmc": LevelScore(max_monte_carlo),
    "mna": LevelScore(maximised_negative_advantage, needs_whole_lanes=True),
    "exact_regret": LevelScore(exact_regret, needs=["best_episode"]),
    "discounted_regret": LevelScore(discounted_regret, needs=["best_episode"]),
}
