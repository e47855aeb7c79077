"""From episodes to the scores of their levels, for every kind of score."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.samplers.episodes import Endings, Episodes, Evidence, Steps, first_copies, trace_of
from uedlab.samplers.scores import LevelScore, Score, StepScore
from uedlab.sampling.ledger import History

# A score as the mean over an episode's steps, and as the highest step's.
MeanAndPeak = tuple[float, float]
# From the rows of some episodes on one level to their score, or to None for no score.
Scorer = Callable[[Sequence[int]], MeanAndPeak | None]


def level_scores(
    score: Score | LevelScore,
    episodes: Episodes,
    endings: Endings,
    histories: Sequence[History | None],
    *,
    domain: Domain,
    counts_unfinished: bool,
    zero_until_solved: bool,
    samples: int,
) -> Iterator[tuple[int, MeanAndPeak]]:
    """Record each episode in its level's history, and then score it.

    Args:
        score: The score.
        episodes: n episodes.
        endings: The same, as arrays.
        histories: That of each episode's level, or None to leave the episode out.
        domain: The levels' domain.
        counts_unfinished: Whether an episode that the rollout cut off is scored like any other.
        zero_until_solved: Whether a level scores 0 until it has been solved once.
        samples: How many levels have been sampled so far, which is the histories' clock.

    Yields:
        A level's id and a score for it, in the order of the episodes.
    """
    if not any(histories):
        return
    # A group is the rows of the episodes that get one score together.
    groups: Iterable[Sequence[int]]
    if isinstance(score, LevelScore):
        # It sees a level's unfinished episode too, but that makes no history.
        is_recorded = endings.finished.tolist()
        ids = [history.id if history else None for history in histories]
        groups = first_copies(ids, endings.lanes)
    else:
        is_recorded = (endings.finished | counts_unfinished).tolist()
        groups = [[row] for row, history in enumerate(histories) if history and is_recorded[row]]

    steps = episodes.steps()
    totals = steps.sums(steps.columns["rewards"]).tolist()
    solved = endings.solved.tolist()
    if isinstance(score, StepScore):
        scorer = _from_arrays(score, steps)
    else:
        scorer = _from_evidence(score, episodes, histories, domain)

    for rows in groups:
        history = histories[rows[0]]
        assert history
        for row in rows:
            if is_recorded[row]:
                history.record(totals[row], solved[row], samples)
        result = (0.0, 0.0) if zero_until_solved and not history.solved else scorer(rows)
        if result is not None:
            yield history.id, result


def _from_arrays(score: StepScore, steps: Steps) -> Scorer:
    """It scores all episodes at once, and so needs no object for each."""
    means, peaks = (column.tolist() for column in score.of_episodes(steps))
    return lambda rows: (means[rows[0]], peaks[rows[0]])


def _from_evidence(
    score: Score | LevelScore,
    episodes: Episodes,
    histories: Sequence[History | None],
    domain: Domain,
) -> Scorer:
    def scorer(rows: Sequence[int]) -> MeanAndPeak | None:
        history = histories[rows[0]]
        assert history
        evidence = [
            Evidence(episodes[row], trace_of(episodes[row]), history, domain) for row in rows
        ]
        result = score.function(evidence) if isinstance(score, LevelScore) else score(evidence[0])
        if result is None:
            return None
        if isinstance(result, float):  # for which NumPy's reductions are slow
            return result, result
        return float(np.mean(result, dtype=float)), float(np.max(result))

    return scorer
