"""What a sampler is told about play. Plain NumPy, so any training loop can fill it in."""

from collections import UserList
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.sampling.ledger import History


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
        rewards = np.asarray(rewards, np.float32)
        values = np.asarray(values, np.float32)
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
    following = np.roll(values, -1).astype(float)
    following[stops - 1] = final_values
    decays = np.full(len(values), gamma * gae_lambda)
    decays[stops - 1] = 0
    advantages = rewards + gamma * following - values
    reach = 1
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
    """A rollout's episodes as arrays, one entry each."""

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
        verdicts = [episode.solved if episode.judged else np.nan for episode in episodes]
        return cls(
            steps=np.array([episode.last_step for episode in episodes], np.int64),
            lanes=np.array([episode.lane for episode in episodes], np.int64),
            levels=np.array([episode.level for episode in episodes]),
            returns=np.array([episode.total_reward for episode in episodes], float),
            lengths=np.array([episode.length for episode in episodes], np.int64),
            solved=np.array([episode.solved for episode in episodes], bool),
            finished=np.array([episode.finished for episode in episodes], bool),
            ids=np.array([episode.level_id or 0 for episode in episodes], np.int64),
            outcomes=np.array(verdicts, float),
        )

    def finished_in_order(self) -> np.ndarray:
        """The rows of the episodes that finished, by their last step and then by lane."""
        rows = np.lexsort((self.lanes, self.steps))
        return rows[self.finished[rows]]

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

    @classmethod
    def empty(cls, count: int) -> "Steps":
        """Those of `count` episodes that have had no step yet."""
        return cls(np.zeros(count, np.int64), {})

    @classmethod
    def of(cls, traces: Sequence[Trace]) -> "Steps":
        """The `rewards`, `values` and `targets` of one or more traces."""
        columns = {
            "rewards": np.concatenate([trace.rewards for trace in traces]),
            "values": np.concatenate([trace.values for trace in traces]),
            "targets": np.concatenate([trace.targets for trace in traces]),
        }
        return cls(np.array([len(trace.rewards) for trace in traces]), columns)

    @property
    def firsts(self) -> np.ndarray:
        """(episodes,) the index of each one's first step."""
        return self.lengths.cumsum() - self.lengths

    def sums(self, per_step: np.ndarray, dtype: type | None = None) -> np.ndarray:
        """(episodes,) each one's sum of a number for each step."""
        return np.add.reduceat(per_step, self.firsts, dtype=dtype)


class _Recording(NamedTuple):
    """A rollout's episodes as arrays, and the way to make objects of them."""

    endings: Endings
    steps: Callable[[], Steps] | None
    objects: Callable[[], list[Episode]]


class Episodes(UserList[Episode]):
    """A list of episodes that also gives them as arrays, which is how samplers read them.

    A rollout's list makes its objects only once somebody looks at one, since that is slow. From
    then on the arrays are made from the objects, so any change to those counts.
    """

    _recording: _Recording | None = None

    @classmethod
    def of(cls, episodes: Iterable[Episode]) -> "Episodes":
        """These episodes, as this kind of list."""
        return episodes if isinstance(episodes, Episodes) else cls(episodes)

    @classmethod
    def recorded(
        cls,
        endings: Endings,
        steps: Callable[[], Steps] | None,
        objects: Callable[[], list[Episode]],
    ) -> "Episodes":
        """A rollout's episodes.

        Args:
            endings: How they ended.
            steps: Gives their steps in that order. It is None if those were not all kept.
            objects: Gives them as objects in that order.

        Returns:
            The list.
        """
        episodes = cls()
        episodes._recording = _Recording(endings, steps, objects)
        return episodes

    @property
    def data(self) -> list[Episode]:
        """The objects. All of `UserList`'s methods go through this."""
        if self._recording:
            self.data = self._recording.objects()
        return self._objects

    @data.setter
    def data(self, objects: list[Episode]) -> None:
        self._objects = objects
        self._recording = None

    def __len__(self) -> int:
        return len(self._recording.endings.ids if self._recording else self._objects)

    def __iter__(self) -> Iterator[Episode]:
        return iter(self.data)

    def __copy__(self) -> "Episodes":
        return Episodes(self.data)

    def endings(self) -> Endings:
        """How they ended."""
        return self._recording.endings if self._recording else Endings.of(self.data)

    def steps(self) -> Steps:
        """Their `rewards`, `values` and `targets`. There must be at least one episode."""
        if self._recording and self._recording.steps:
            return self._recording.steps()
        return Steps.of([trace_of(episode) for episode in self])


def trace_of(episode: Episode) -> Trace:
    """An episode's trace, which a score cannot do without."""
    if episode.trace is None:
        raise ValueError("level scores need each episode's `trace`")
    return episode.trace


def first_copies(ids: Sequence[int | None], lanes: np.ndarray) -> list[list[int]]:
    """For each level, the rows of its episodes in the first lane that played it.

    Args:
        ids: The id of each of n episodes' levels. An episode with None or 0 is left out.
        lanes: (n,) the lanes that played them.

    Returns:
        A list of rows for each level, in the order in which the levels first appear.
    """
    rows_by_id: dict[int, list[int]] = {}
    lane_of = lanes.tolist()
    for row, level_id in enumerate(ids):
        if level_id:
            rows = rows_by_id.setdefault(level_id, [])
            if not rows or lane_of[rows[0]] == lane_of[row]:
                rows.append(row)
    return list(rows_by_id.values())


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
