"""The checks that every adapter makes before training, on the run's record of random play."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.fidelity import Episode, Moment, PlainPlayer, require_same_play
from uedlab.envs.random_play import failure_on
from uedlab.envs.trial_record import RECORDED_STEPS, Record, moment_of, record_of
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError, warn

_REPLAYED_EPISODES = 4
_SECOND_LANE = np.array([1])
_BOTH_LANES = np.array([0, 1])


class _Fault(Enum):
    """Why a level and the actions do not fix an episode."""

    LUCK = auto()
    EARLIER_EPISODES = auto()


@dataclass(frozen=True)
class Adapted:
    """What an adapter can tell the checks about a user's code. All of it is optional.

    Attributes:
        plain_player: Makes a player of the user's own code, to hold the adapter against.
        plain_steps: How many of the record's steps that one plays.
        suspects: Where the user should look for state that outlives an episode.
        way_out: A sentence on how to train in spite of such state, if a flag allows that.
        allows_hidden_state: Whether that flag is set.
        is_only_a_seed: Whether nothing but a seed tells its levels apart.
        may_crash: Whether a failure during the record is left to training, which saves first.
        require_own_levels: Raises `UserError` if its lanes share their levels.
    """

    plain_player: Callable[[], PlainPlayer] | None = None
    plain_steps: int = RECORDED_STEPS
    suspects: str = "its reset and its step"
    way_out: str = ""
    allows_hidden_state: bool = False
    is_only_a_seed: bool = False
    may_crash: bool = False
    require_own_levels: Callable[[], None] | None = None


def check_play(domain: Domain, adapted: Adapted | None = None) -> bool:
    """Refuse a task that fails, that does not replay its levels, or that its adapter changes.

    Args:
        domain: The domain. Its env must be able to reset one lane while another goes on.
        adapted: What its adapter knows.

    Returns:
        Whether a level and the actions were seen to fix an episode.

    Raises:
        UserError: If training or its tests would go wrong.
    """
    adapted = adapted or Adapted()
    record = record_of(domain)
    try:
        if record.failure:
            raise record.failure
        return _check(domain, record, adapted)
    except SimulatorFailed as error:
        if adapted.may_crash:
            return False
        raise UserError(f"cannot play {domain.env_id}: {error}") from None


def require_playable(domain: Domain, levels: Levels, steps: int = RECORDED_STEPS) -> None:
    """Raise `UserError` if the env fails on these (n, ...) levels within so many steps."""
    failure = failure_on(domain, levels, steps)
    if failure:
        raise UserError(f"cannot play {domain.env_id}: {failure}")


def _check(domain: Domain, record: Record, adapted: Adapted) -> bool:
    fault = _fault_in(record)
    if adapted.allows_hidden_state:
        return fault is None
    if fault is _Fault.LUCK:
        _report_luck(domain, adapted)
        return False
    # Lanes that affect each other spoil a replay too, and these checks can say so.
    if adapted.require_own_levels:
        adapted.require_own_levels()
    elif fault:
        _require_plain_play(domain, record, adapted)
    if fault is _Fault.EARLIER_EPISODES:
        problem = (
            f"{domain.env_id} carries state from one episode to the next: a level played "
            f"differently after other levels. Look for it in {adapted.suspects}. Each reset must "
            "start from fixed values: write `mass = 2.0 * scale`, not `mass *= scale`, and keep no "
            "running statistics or counts."
        )
        raise UserError(f"{problem} {adapted.way_out}".strip())
    _require_plain_play(domain, record, adapted)
    return True


def _report_luck(domain: Domain, adapted: Adapted) -> None:
    problem = f"{domain.env_id} played two different episodes from the same seed and actions"
    advice = "Draw only from `self.np_random`, or from generators that `reset` seeds."
    if domain.settings.uses("reload") and adapted.is_only_a_seed:
        problem += f", so --method {domain.settings.method} has no level to replay."
        raise UserError(f"{problem} {advice} Or use --method dr. {adapted.way_out}".strip())
    warn(f"{problem}, so runs and tests will not repeat exactly. {advice}")


def _require_plain_play(domain: Domain, record: Record, adapted: Adapted) -> None:
    if not adapted.plain_player:
        return
    parts = [episode.within(adapted.plain_steps) for episode in record.episodes]
    episodes = [episode for episode in parts if episode]
    problems = []
    for _ in range(2):
        try:
            require_same_play(domain, adapted.plain_player(), episodes)
        except UserError as error:
            problems.append(str(error))
        else:
            return
    # Rare luck that no seed fixes may have escaped the replay, but it does not strike twice.
    if problems[0] == problems[1]:
        raise UserError(problems[0])


def _fault_in(record: Record) -> _Fault | None:
    if _replays_alike(record):
        return None
    return _Fault.LUCK if _has_luck(record) else _Fault.EARLIER_EPISODES


def _replays_alike(record: Record) -> bool:
    """Backwards, so that the first episode, which is the longest and had no past, has one."""
    domain = record.domain
    with closing(domain.make_env(domain.trial_lanes)) as env:
        for episode in reversed(record.episodes[:_REPLAYED_EPISODES]):
            replay = _replay(env, _SECOND_LANE, episode)
            if any(map(_differ, (moment for [moment] in replay), episode.moments)):
                return False
    return True


def _has_luck(record: Record) -> bool:
    """Two lanes with the same past tell luck from what earlier episodes left behind."""
    domain = record.domain
    # An env that has hidden state may refuse an action that it took before.
    with closing(domain.make_env(domain.trial_lanes)) as env, suppress(SimulatorFailed):
        # Twice over, so that rare luck has more chances to show here than it had to spoil a replay.
        for episode in record.episodes * 2:
            if any(_differ(*twins) for twins in _replay(env, _BOTH_LANES, episode)):
                return True
    return False


def _replay(env: VectorEnv, lanes: np.ndarray, episode: Episode) -> Iterator[list[Moment]]:
    """Each of these lanes takes the episode's level and actions, until one of them ends."""
    first = env.reset(lanes, episode.level[None].repeat(len(lanes), axis=0))
    yield [Moment({name: rows[row] for name, rows in first.items()}) for row in range(len(lanes))]
    for action in episode.actions:
        step = env.step(np.array([action] * env.num_lanes))
        yield [moment_of(step, None, lane) for lane in lanes]
        if step.done[lanes].any():
            return


def _differ(first: Moment, second: Moment) -> bool:
    if (first.terminated, first.truncated) != (second.terminated, second.truncated):
        return True
    pairs = [(part, second.observations[name]) for name, part in first.observations.items()]
    pairs.append((first.reward, second.reward))
    return not all(
        np.array_equal(*pair) or np.allclose(*pair, atol=1e-6, equal_nan=True) for pair in pairs
    )
