"""One short stretch of random play on a task, which a run records once.

The run's defaults are chosen from that record, and `start_checks` holds the same record against a
replay and against the user's own code.
"""

import math
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.fidelity import Episode, Moment
from uedlab.envs.findings import once_per_run
from uedlab.envs.random_play import Player, own_network, trial_length
from uedlab.envs.registry import own_network_key
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError

RECORDED_STEPS = 256
# So many lanes have their episodes recorded, and take new levels. Any others play one level.
_RECORDED_LANES = 2
_MOST_EPISODES = 12
# A run's defaults depend on what happens within this many steps.
_EARLY_STEPS = 64
# With only two lanes, one of them changes its level this often, so that many levels are seen.
_SHORT_STEPS = 32


@dataclass
class Record:
    """What one stretch of random play has shown of a task.

    Attributes:
        domain: The domain that was played.
        episodes: Those of the first two lanes, in the order in which they began.
        observations: By name, (n, ...) a sample of what running episodes showed.
        is_dense: Whether a reward came before an episode's end, early in the play.
        has_gains: Whether one of those was above 0.
        is_judged: Whether the env gave a verdict of its own.
        steps: How many steps the env took.
        failure: What ended the play, if the env failed.
    """

    domain: Domain
    episodes: list[Episode] = field(default_factory=list)
    observations: Observations = field(default_factory=dict)
    is_dense: bool = False
    has_gains: bool = False
    is_judged: bool = False
    steps: int = 0
    failure: SimulatorFailed | None = None


def random_play(domain: Domain, *, asks_why: bool = True) -> Record:
    """Give the task's record, if the env got far enough for it to mean something.

    Args:
        domain: The domain.
        asks_why: Whether a failure goes to `Domain.try_out`, which can name the range at fault.

    Returns:
        What `record_of` does.

    Raises:
        UserError: If the env failed early.
    """
    record = record_of(domain)
    if record.failure and record.steps < _EARLY_STEPS:
        if asks_why:
            domain.try_out()
        raise UserError(f"cannot play {domain.env_id}: {record.failure}")
    return record


def is_dense(domain: Domain) -> bool:
    """Whether random play is rewarded before an episode's end, whatever the domain declares."""
    return _record_or_assumption(domain).is_dense


def has_gains(domain: Domain) -> bool:
    """Whether random play gets a reward above 0 before an episode's end, and not only costs."""
    return _record_or_assumption(domain).has_gains


def _record_or_assumption(domain: Domain) -> Record:
    try:
        return random_play(domain, asks_why=False)
    except UserError:  # the env may refuse actions that its student's mask rules out
        return Record(domain, is_dense=domain.dense_rewards, has_gains=True)


def record_of(domain: Domain, seed: int = 0) -> Record:
    """Record random play on a task, or give the record that this run has made of it already.

    Args:
        domain: The domain.
        seed: Fixes the levels and the actions.

    Returns:
        The record. It holds any failure of the env, which is not raised.
    """
    return _record(domain, seed, own_network_key(domain.settings))


@once_per_run
def _record(domain: Domain, seed: int, network: str | None) -> Record:
    """`network` only tells records apart, since a user's own network picks the actions."""
    domain = domain.for_trials()
    with closing(domain.make_env(domain.trial_lanes)) as env:
        return _Recorder(domain, env, np.random.default_rng(seed)).play()


class _Recorder:
    """Plays as training does: a lane takes its next level while the others go on.

    The first lane plays its episodes to the end, since a fault may show only late. The second
    changes its level often.
    """

    def __init__(self, domain: Domain, env: VectorEnv, rng: np.random.Generator) -> None:
        self._env = env
        self._player = Player(env, rng, own_network(domain, env))
        self._first_levels = domain.generate(env.num_lanes, rng)
        self._next_levels = list(domain.generate(_MOST_EPISODES - _RECORDED_LANES, rng.spawn(1)[0]))
        self._record = Record(domain)
        self._most_steps = trial_length(domain, RECORDED_STEPS)
        self._episode_in: dict[int, Episode] = {}
        self._is_wide = env.num_lanes > _RECORDED_LANES
        # The lanes whose observations and rewards go into the record.
        self._is_sampled = np.ones(env.num_lanes, bool)
        self._samples: list[Observations] = []
        # A fast env in few lanes makes up for them with more steps.
        is_brief = self._is_wide or domain.is_slow
        self._steps_for_density = _EARLY_STEPS if is_brief else RECORDED_STEPS

    def play(self) -> Record:
        record = self._record
        try:
            self._start(np.arange(self._env.num_lanes), self._first_levels)
            while record.steps < self._most_steps and self._player.running.any():
                self._step()
                self._restart()
        except SimulatorFailed as error:
            record.failure = error
        for name in self._samples[0] if self._samples else ():
            record.observations[name] = np.concatenate([batch[name] for batch in self._samples])
        return record

    def _start(self, lanes: np.ndarray, levels: Levels) -> None:
        observations = self._player.reset(lanes, levels)
        self._sample(observations, self._is_sampled[lanes])
        for row, lane in enumerate(lanes[:_RECORDED_LANES].tolist()):
            first = Moment(_row(observations, row))
            self._episode_in[lane] = Episode(levels[row], [first], began=self._record.steps)
            self._record.episodes.append(self._episode_in[lane])

    def _step(self) -> None:
        record = self._record
        playing = np.flatnonzero(self._player.running[:_RECORDED_LANES]).tolist()
        actions = self._player.choose()
        step = self._player.step(actions.copy())
        record.steps += 1
        verdicts = self._env.reported_successes()
        record.is_judged |= verdicts is not None and not np.isnan(verdicts).all()
        for lane in playing:
            self._episode_in[lane].actions.append(actions[lane])
            self._episode_in[lane].moments.append(moment_of(step, verdicts, lane))

        if self._is_wide:  # many lanes show enough in the early steps of their first episodes
            self._is_sampled &= ~step.done & (record.steps <= _EARLY_STEPS)
        going_on = self._is_sampled & self._player.running
        self._sample(step.observations, going_on)
        if record.steps <= self._steps_for_density:
            record.is_dense |= bool(step.rewards[going_on].any())
            record.has_gains |= bool((step.rewards[going_on] > 0).any())

    def _restart(self) -> None:
        steps = self._record.steps
        is_free = ~self._player.running[:_RECORDED_LANES]
        if self._env.resets_together:  # no lane of it can be cut short alone
            is_free |= steps % _EARLY_STEPS == 0
        else:
            is_free[1] |= steps % (_EARLY_STEPS if self._is_wide else _SHORT_STEPS) == 0
        lanes = np.flatnonzero(is_free)
        if self._env.resets_together and (self._is_wide or len(lanes) > len(self._next_levels)):
            return
        lanes = lanes[: len(self._next_levels)]
        if len(lanes) and steps < self._most_steps:
            self._is_sampled[lanes] = not self._is_wide
            self._start(lanes, np.stack([self._next_levels.pop() for _ in lanes]))

    def _sample(self, observations: Observations, rows: np.ndarray) -> None:
        if rows.any():
            self._samples.append({name: array[rows] for name, array in observations.items()})


def moment_of(step: Step, verdicts: np.ndarray | None, lane: int) -> Moment:
    """One lane's part of a step and of `VectorEnv.reported_successes`."""
    return Moment(
        _row(step.observations, lane),
        step.rewards[lane],
        step.terminated[lane],
        step.truncated[lane],
        math.nan if verdicts is None else verdicts[lane],
    )


def _row(observations: Observations, row: int) -> Observations:
    """A copy, since a view would keep the whole batch alive."""
    return {name: rows[row].copy() for name, rows in observations.items()}
