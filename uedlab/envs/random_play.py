"""The one player of trial episodes, which come before any student has been trained.

A run records one short stretch of play on its task. Its defaults are chosen from that record, and
`start_checks` holds the same record against a replay and against the user's own code.

Trials are counted in steps and never in seconds, so that equal settings find the same faults.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from uedlab.arguments import BudgetSettings, ComputeSettings, NetworkSettings
from uedlab.envs.domain import Domain
from uedlab.envs.fidelity import Episode, Moment
from uedlab.envs.findings import once_per_run
from uedlab.envs.registry import make_network
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.models.registry import networks
from uedlab.util.errors import SimulatorFailed, UserError

if TYPE_CHECKING:
    from uedlab.models.network import Network

# The names under which `trial_steps` gives these, beside the observations.
REWARD = "/reward"
TERMINATED = "/terminated"
TRUNCATED = "/truncated"

RECORDED_STEPS = 256
# So many lanes have their episodes recorded, and take new levels. Any others play one level.
_RECORDED_LANES = 2
_MOST_EPISODES = 12
# A run's defaults depend on what happens within this many steps.
_EARLY_STEPS = 64
# With only two lanes, one of them changes its level this often, so that many levels are seen.
_SHORT_STEPS = 32
# All trials together take about this many steps, and no more than this share of a time budget.
_ALL_STEPS = 1200
_SHARE_OF_BUDGET = 0.1
_FEWEST_STEPS = 4


def trial_length(domain: Domain, steps: int) -> int:
    """A trial's usual steps, or fewer if they are costly and the run has little time."""
    minutes = domain.settings.of(BudgetSettings).max_core_minutes
    step_seconds = domain.settings.of(ComputeSettings).step_seconds
    if not (minutes and step_seconds):
        return steps
    share = _SHARE_OF_BUDGET * 60 * minutes / (_ALL_STEPS * step_seconds)
    return min(max(round(share * steps), _FEWEST_STEPS), steps)


def random_actions(space: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, ...) actions, drawn as the space would."""
    if isinstance(space, spaces.Discrete):
        return space.start + rng.integers(space.n, size=count)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded():
        return rng.uniform(space.low, space.high, (count, *space.shape)).astype(space.dtype)
    space = copy.copy(space)
    space._np_random = rng
    return np.array([space.sample() for _ in range(count)])


def _mild_actions(space: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random actions that are no larger than a new student's. Wide bounds may break a simulator."""
    if not (isinstance(space, spaces.Box) and space.dtype.kind == "f"):
        return random_actions(space, count, rng)
    nearest_to_zero = np.clip(0, space.low, space.high)
    actions = nearest_to_zero + rng.standard_normal((count, *space.shape))
    return actions.clip(space.low, space.high).astype(space.dtype)


class Player:
    """Plays an env at random, and keeps track of its lanes.

    Args:
        env: The env, with every lane idle.
        rng: For the actions.
        network: If it is given, it picks the actions, since it may mask some that the env refuses.
        acts_alike: Whether lanes that see the same take the same action.

    Attributes:
        running: (lanes,) whether each lane is in an episode.
    """

    def __init__(
        self,
        env: VectorEnv,
        rng: np.random.Generator,
        network: "Network | None" = None,
        acts_alike: bool = False,
    ) -> None:
        self.env = env
        self.running = np.zeros(env.num_lanes, bool)
        self._rng = rng
        self._network = network
        self._acts_alike = acts_alike
        # What the network reads and remembers.
        self._observations: Observations = {}
        if network:
            self._state = network.initial_state(env.num_lanes)
            for name, part in env.observation_space.items():
                shape = env.num_lanes, *(part.shape or ())
                self._observations[name] = np.zeros(shape, part.dtype)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        """As `VectorEnv.reset`."""
        observations = self.env.reset(lanes, levels)
        self.running[lanes] = True
        if self._network:
            self._state[lanes] = 0
            for name, rows in observations.items():
                self._observations[name][lanes] = rows
        return observations

    def choose(self) -> np.ndarray:
        """(lanes, ...) the next actions."""
        count = self.env.num_lanes
        if self._network:
            return self._actions_of(self._network)
        if self._acts_alike:
            return _mild_actions(self.env.action_space, 1, self._rng).repeat(count, axis=0)
        return _mild_actions(self.env.action_space, count, self._rng)

    def step(self, actions: np.ndarray) -> Step:
        """As `VectorEnv.step`."""
        step = self.env.step(actions)
        self.running &= ~step.done.astype(bool)
        if self._network:
            self._observations = {name: rows.copy() for name, rows in step.observations.items()}
        return step

    def _actions_of(self, network: "Network") -> np.ndarray:
        space = self.env.action_space
        actions = np.zeros((self.env.num_lanes, *(space.shape or ())), space.dtype)
        running = np.flatnonzero(self.running)
        seed = self._rng.integers(2**32)
        # Rows of one batch may round differently, so lanes that must act alike go one by one.
        for lanes in running[:, None] if self._acts_alike else [running]:
            inputs = network.inputs(
                {name: rows[lanes] for name, rows in self._observations.items()}
            )
            logits, _, self._state[lanes] = network.step(inputs, self._state[lanes])
            actions[lanes] = network.choose(logits, np.random.default_rng(seed))
        return actions


def trial_steps(
    domain: Domain, env: VectorEnv, lanes: np.ndarray, levels: Levels, limit: int, seed: int = 0
) -> Iterator[Observations]:
    """Play one episode in each of some lanes. Lanes that see the same act the same.

    Args:
        domain: The domain. If its settings name a user's own network, that picks the actions.
        env: Its env.
        lanes: (n,) the lanes to play.
        levels: (n, ...) their levels.
        limit: The most steps. It stops sooner once any of the episodes has ended.
        seed: Seeds the actions.

    Yields:
        The first observations, and then each step's with its rewards and flags, as (n, ...) rows.
    """
    player = Player(env, np.random.default_rng(seed), _own_network(domain, env), acts_alike=True)
    yield player.reset(lanes, levels)
    for _ in range(limit):
        step = player.step(player.choose())
        outcome = {REWARD: step.rewards, TERMINATED: step.terminated, TRUNCATED: step.truncated}
        yield {name: rows[lanes] for name, rows in (step.observations | outcome).items()}
        if step.done[lanes].any():
            return


def failure_on(domain: Domain, levels: Levels, steps: int) -> SimulatorFailed | None:
    """Play levels side by side in a new env, to see whether it fails.

    Args:
        domain: The domain.
        levels: (n, ...) levels.
        steps: The most steps.

    Returns:
        The failure, or None if there was none.
    """
    with closing(domain.make_env(len(levels))) as env:
        player = Player(env, np.random.default_rng(0), _own_network(domain, env))
        try:
            player.reset(np.arange(len(levels)), levels)
            for _ in range(trial_length(domain, steps)):
                player.step(player.choose())
                if not player.running.any():
                    break
        except SimulatorFailed as error:
            return error
    return None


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
    network = None
    if _has_own_network(domain):
        network = domain.settings.of(NetworkSettings).model_dump_json()
    return _record(domain, seed, network)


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
        self._player = Player(env, rng, _own_network(domain, env))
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


def _has_own_network(domain: Domain) -> bool:
    return bool(networks.source(domain.settings.of(NetworkSettings).network or ""))


def _own_network(domain: Domain, env: VectorEnv) -> "Network | None":
    if not _has_own_network(domain):
        return None
    import torch

    from uedlab.util.torch_rng import own_torch_stream, torch_turn

    with own_torch_stream(), torch_turn():
        torch.manual_seed(0)
        return make_network(domain, env).eval().requires_grad_(False)
