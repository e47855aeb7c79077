"""Playing a list of levels without learning: for evaluation, and for scoring by success."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from uedlab.algos.actor import Actor
from uedlab.algos.policies import LanePolicy, NetworkPolicy, diverged_policy
from uedlab.algos.repeatable import FixedBatchActor, OwnStreams
from uedlab.envs.vector import Levels, Observations, VectorEnv
from uedlab.envs.wrappers import Monitor
from uedlab.models.network import Network, eval_mode
from uedlab.native import frozen_weights
from uedlab.util.errors import Diverged

Randomness = np.random.Generator | OwnStreams | None


class Played(NamedTuple):
    """The episodes that were played on a list of levels."""

    # Indexed [level][episode]; NaN for an episode that the step budget did not reach the end of.
    returns: np.ndarray
    steps: int
    lengths: np.ndarray
    # The env's own verdicts, as `Domain.judge_episodes` takes them; NaN where it gave none.
    reported: np.ndarray


def play_levels(
    policy: Network | LanePolicy,
    env: VectorEnv,
    levels: Levels,
    rng: Randomness,
    episodes: int = 1,
    max_steps: float = np.inf,
    first: int = 0,
) -> Played:
    """Play each level `episodes` times, or for `max_steps`.

    A lane that is done with its level takes the next, and no level is dropped for being slow,
    so short episodes are not favoured. Idle lanes cost the policy nothing.

    Args:
        policy: Any policy, or a student's network, which plays in eval mode.
        env: Any number of lanes.
        levels: (levels, ...).
        rng: One generator for all lanes, or None for a network's likeliest actions. With
            `OwnStreams`, the number of lanes changes no episode.
        episodes: Episodes on each level.
        max_steps: The most steps on each level, over all its episodes.
        first: The first level's place in `OwnStreams`, where a list is played in parts.

    Returns:
        (levels, episodes) returns, lengths and verdicts, and the steps taken in all.

    Raises:
        Diverged: If a reward or the policy's output is not a finite number.
    """
    mode = eval_mode(policy) if isinstance(policy, Network) else nullcontext()
    with frozen_weights(), mode:
        if not env.resets_together:
            return _play(policy, env, levels, rng, episodes, max_steps, first)
        # No lane of such an env can wait, so it plays in waves that all start together.
        repeated = levels.repeat(episodes, axis=0)
        waves = []
        for start in range(0, len(repeated), env.num_lanes):
            wave = repeated[start : start + env.num_lanes]
            waves.append(_play(policy, env, wave, rng, 1, max_steps / episodes, first + start))
    shape = len(levels), episodes
    return Played(
        returns=np.vstack([wave.returns for wave in waves]).reshape(shape),
        steps=sum(wave.steps for wave in waves),
        lengths=np.vstack([wave.lengths for wave in waves]).reshape(shape),
        reported=np.vstack([wave.reported for wave in waves]).reshape(shape),
    )


def _play(
    policy: Network | LanePolicy,
    env: VectorEnv,
    levels: Levels,
    rng: Randomness,
    episodes: int,
    max_steps: float,
    first: int,
) -> Played:
    monitor = Monitor(env)
    returns = np.full((len(levels), episodes), np.nan)
    reported = np.full(returns.shape, np.nan)
    lengths = np.zeros(returns.shape, np.int64)
    # For each level, its finished episodes and its steps.
    finished = np.zeros(len(levels), np.int64)
    steps = np.zeros(len(levels), np.int64)
    started = min(env.num_lanes, len(levels))

    # The policy sees only the busy lanes. Its row i is lane `lanes[i]`, on level `playing[i]`.
    lanes = np.arange(started)
    playing = np.arange(started)
    starts = np.ones(started, bool)
    observations = monitor.reset(lanes, levels[:started])
    if isinstance(policy, Network):
        policy = _policy_of(policy, observations, levels, rng)
    if rng is None:
        rng = np.random.default_rng(0)  # for a policy that has no likeliest actions
    space = env.action_space
    actions = np.zeros((env.num_lanes, *(space.shape or ())), space.dtype)

    while len(lanes):
        if isinstance(rng, OwnStreams):
            places = first + playing
            chosen = policy.act_in_streams(observations, starts, rng, places, steps[playing])
        else:
            chosen = policy.act(observations, starts, rng)
        if not np.isfinite(chosen).all():
            raise diverged_policy()
        actions[lanes] = chosen
        step = monitor.step(actions)
        if not np.isfinite(step.rewards[lanes]).all():
            raise Diverged("the environment gave a reward that is NaN or infinite.")
        observations = step.observations
        if len(lanes) < env.num_lanes:
            observations = _rows(observations, lanes)
        steps[playing] += 1
        ended = step.done[lanes]
        out_of_steps = steps[playing] >= max_steps
        starts = ended | out_of_steps
        if not starts.any():
            continue

        cells = playing[ended], finished[playing[ended]]
        returns[cells] = monitor.returns[lanes[ended]]
        lengths[cells] = monitor.lengths[lanes[ended]]
        verdicts = monitor.reported_successes()
        if verdicts is not None:
            reported[cells] = verdicts[lanes[ended]]
        finished[playing[ended]] += 1

        # Lanes that are done with their level take the next ones, for as long as there are any.
        free = np.flatnonzero(out_of_steps | (finished[playing] == episodes))
        waiting = len(levels) - started
        refilled = free[:waiting]
        playing[refilled] = started + np.arange(len(refilled))
        started += len(refilled)
        is_busy = np.ones(len(lanes), bool)
        is_busy[free[waiting:]] = False

        restarted = np.flatnonzero(is_busy & starts)
        if len(restarted):
            fresh = monitor.reset(lanes[restarted], levels[playing[restarted]])
            for name, rows in fresh.items():
                observations[name][restarted] = rows
        if not is_busy.all():
            busy = np.flatnonzero(is_busy)
            policy.keep(busy)
            lanes = lanes[busy]
            playing = playing[busy]
            starts = starts[busy]
            observations = _rows(observations, busy)
    return Played(returns, int(steps.sum()), lengths, reported)


def _policy_of(
    network: Network, observations: Observations, levels: Levels, rng: Randomness
) -> NetworkPolicy:
    if isinstance(rng, OwnStreams):
        return NetworkPolicy(FixedBatchActor(network, observations, levels))
    return NetworkPolicy(Actor(network, observations), greedy=rng is None)


def _rows(observations: Observations, rows: np.ndarray) -> Observations:
    return {name: array[rows] for name, array in observations.items()}
