"""What a sampler is told about play. Plain NumPy, so any training loop can fill it in."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.sampling.slots import History


@dataclass(slots=True)
class Trace:
    """An episode of T steps, as the learner saw it while acting.

    Attributes:
        rewards: (T,) after any normalisation or clipping.
        values: (T,) the critic's estimates.
        targets: (T,) the value targets, so that `targets - values` are the advantages.
        gamma: The discount.
        logits: (T, P) the policy's output: logits, or for a Box the distribution's parameters.
        final_value: The value after the last step, if the episode's end is bootstrapped.
        cut_off_value: That value if the rollout cut the episode off, bootstrapped or not.
        gae_lambda: GAE's lambda.
        actions: (T, ...) the actions taken.
        observations: By name, (T + 1, ...) observations as the env gave them, the last one
            included. Training records them for any score that is not built in.
    """

    rewards: np.ndarray
    values: np.ndarray
    targets: np.ndarray
    gamma: float
    logits: np.ndarray | None = None
    final_value: float = 0.0
    cut_off_value: float = 0.0
    gae_lambda: float = 0.95
    actions: np.ndarray | None = None
    observations: dict[str, np.ndarray] | None = None

    @classmethod
    def of(
        cls, rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float = 0.95
    ) -> "Trace":
        """The trace of a finished episode from another training loop.

        Args:
            rewards: (T,) rewards.
            values: (T,) the critic's estimates before each step.
            gamma: The discount.
            gae_lambda: GAE's lambda.

        Returns:
            A trace with GAE's targets.
        """
        rewards, values = np.asarray(rewards, np.float32), np.asarray(values, np.float32)
        if rewards.ndim != 1 or rewards.shape != values.shape or not len(rewards):
            raise ValueError("give one reward and one value for each step")
        stops = np.array([len(values)])
        targets = episode_targets(rewards, values, stops, np.zeros(1), gamma, gae_lambda)
        return cls(rewards, values, targets, gamma, gae_lambda=gae_lambda)

    @property
    def td_errors(self) -> np.ndarray:
        """(T,) one-step temporal-difference errors."""
        return self.td_errors_ending_on(self.final_value)

    def td_errors_ending_on(self, value: float) -> np.ndarray:
        """Work out the one-step temporal-difference errors with another final value.

        Args:
            value: The value of what follows the last step.

        Returns:
            (T,) errors.
        """
        following = np.append(self.values[1:], value)
        return self.rewards + self.gamma * following - self.values


def episode_targets(
    rewards: np.ndarray,
    values: np.ndarray,
    stops: np.ndarray,
    final_values: np.ndarray,
    gamma: float,
    gae_lambda: float,
) -> np.ndarray:
    """GAE's targets for episodes that lie end to end.

    Args:
        rewards: (steps,) rewards.
        values: (steps,) the critic's estimates.
        stops: (episodes,) the index after each one's last step.
        final_values: (episodes,) the value of what follows each.
        gamma: The discount.
        gae_lambda: GAE's lambda.

    Returns:
        (steps,) targets.
    """
    following, decays = np.roll(values, -1).astype(float), np.full(len(values), gamma * gae_lambda)
    following[stops - 1], decays[stops - 1] = final_values, 0
    advantages, reach = rewards + gamma * following - values, 1
    while decays.any():  # each pass doubles the number of later steps that are summed
        advantages[:-reach] += decays[:-reach] * advantages[reach:]
        decays[:-reach] *= decays[reach:]
        reach *= 2
    return (advantages + values).astype(np.float32)


@dataclass(slots=True)
class Episode:
    """One play of a level.

    Attributes:
        level: The level.
        total_reward: The undiscounted return, before any normalisation or clipping.
        length: Its steps.
        solved: Whether it was a success.
        finished: False if the rollout ended first.
        trace: Its steps. None where episodes are carried and no score reads them.
        lane: The lane that played it.
        last_step: The step of the rollout at which it ended.
        level_id: The id that the sampler gave with the level. Without one, the sampler looks the
            level up by its content.
        judged: False if there was no success test, so that `solved` is a guess from the return.
    """

    level: np.ndarray
    total_reward: float
    length: int
    solved: bool
    finished: bool = True
    trace: Trace | None = None
    lane: int = 0
    last_step: int = 0
    level_id: int | None = None
    judged: bool = True


class Endings(NamedTuple):
    """A rollout's episodes as arrays, one entry each, in the order in which they ended."""

    steps: np.ndarray
    lanes: np.ndarray
    levels: Levels
    returns: np.ndarray
    lengths: np.ndarray
    solved: np.ndarray
    finished: np.ndarray
    # The ids that the sampler gave with the levels; 0 for none.
    ids: np.ndarray
    # 1 for a success, 0 for a failure, and NaN where there is no success test.
    outcomes: np.ndarray

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Endings":
        """These episodes as arrays."""
        names = ("last_step", "lane", "level", "total_reward", "length", "solved", "finished")
        columns = [np.array([getattr(one, name) for one in episodes]) for name in names]
        ids = np.array([one.level_id or 0 for one in episodes], np.int64)
        outcomes = np.array([one.solved if one.judged else np.nan for one in episodes], float)
        return cls._make([*columns, ids, outcomes])

    def at(self, rows: np.ndarray) -> "Endings":
        """The episodes that an index or a mask picks."""
        return Endings(*(column[rows] for column in self))

    def judged_by(self, domain: Domain, has_verdicts: bool = False) -> "Endings":
        """From endings whose `outcomes` are the env's own verdicts.

        Some envs speak only when they are won. Once one `has_verdicts`, silence is a failure.
        """
        outcomes = domain.judge_episodes(self.returns, self.outcomes)
        outcomes = np.nan_to_num(outcomes) if has_verdicts else outcomes
        # With no success test, scores that ask whether a level was ever solved go by the return.
        guesses = np.isnan(outcomes) & (not domain.has("solved")) & (self.returns > 0)
        return self._replace(solved=self.finished & ((outcomes == 1) | guesses), outcomes=outcomes)


class Steps(NamedTuple):
    """The steps of several episodes, end to end."""

    # (episodes,) how many each has.
    lengths: np.ndarray
    # By name, (sum of lengths, ...) arrays such as `rewards` and `values`.
    columns: dict[str, np.ndarray]


def on_first_copies(
    episodes: Iterable[Episode], key: Callable[[np.ndarray], bytes]
) -> list[list[Episode]]:
    """Each level's episodes in the first lane that played it."""
    by_level: dict[bytes, list[Episode]] = {}
    for episode in episodes:
        group = by_level.setdefault(key(episode.level), [])
        if not group or group[0].lane == episode.lane:
            group.append(episode)
    return list(by_level.values())


@dataclass(slots=True)
class Evidence:
    """The argument of a score.

    Attributes:
        episode: The episode to score.
        trace: Its steps.
        history: The level's `id`, `ancestors`, `best_return`, `recent` returns and whether it was
            ever `solved`, this episode included.
        domain: The level's domain.
    """

    episode: Episode
    trace: Trace
    history: History
    domain: Domain
