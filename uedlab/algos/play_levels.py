"""Playing a list of levels without learning: for evaluation, and for scoring by success."""

from typing import NamedTuple

import numpy as np
import torch

from uedlab.algos.actor import Actor, FixedBatchActor, OwnStreams
from uedlab.envs.vector import Levels, VectorEnv
from uedlab.envs.wrappers import Monitor
from uedlab.models.network import Network, eval_mode
from uedlab.native import frozen_weights
from uedlab.util.errors import Diverged

Randomness = np.random.Generator | OwnStreams | None


class Played(NamedTuple):
    # Indexed [level][episode]; NaN for an episode that the step budget did not reach the end of.
    returns: np.ndarray
    steps: int
    lengths: np.ndarray
    # The env's own verdicts, as `Domain.judge_episodes` takes them; NaN where it gave none.
    reported: np.ndarray


def play_levels(
    network: Network,
    env: VectorEnv,
    levels: Levels,
    rng: Randomness,
    episodes: int = 1,
    max_steps: float = np.inf,
) -> Played:
    """Play each level `episodes` times, or for `max_steps`, in eval mode.

    A lane that is done with its level takes the next, and no level is dropped for being slow,
    so short episodes are not favoured. Idle lanes cost the network nothing.

    Args:
        network: The student.
        env: Any number of lanes.
        levels: (levels, ...).
        rng: One generator for all lanes, or None for the likeliest actions. With `OwnStreams`,
            the number of lanes changes no episode.
        episodes: Episodes on each level.
        max_steps: The most steps on each level, over all its episodes.

    Returns:
        (levels, episodes) returns, lengths and verdicts, and the steps taken in all.

    Raises:
        Diverged: If a reward or the policy's output is not a finite number.
    """
    with frozen_weights(), eval_mode(network):
        if not env.resets_together:
            return _play(network, env, levels, rng, episodes, max_steps)
        # No lane of such an env can wait, so it plays in waves that all start together.
        each, size = levels.repeat(episodes, axis=0), env.num_lanes
        waves = [
            _play(network, env, each[first : first + size], rng, 1, max_steps / episodes, first)
            for first in range(0, len(each), size)
        ]
    returns, steps, lengths, reported = zip(*waves, strict=True)
    shape = len(levels), episodes
    returns, lengths, reported = (
        np.vstack(one).reshape(shape) for one in (returns, lengths, reported)
    )
    return Played(returns, sum(steps), lengths, reported)


def _play(
    network: Network,
    env: VectorEnv,
    levels: Levels,
    rng: Randomness,
    episodes: int,
    max_steps: float,
    first: int = 0,
) -> Played:
    monitor, space = Monitor(env), env.action_space
    returns, reported = np.full((2, len(levels), episodes), np.nan)
    lengths = np.zeros(returns.shape, np.int64)
    finished, steps = np.zeros((2, len(levels)), np.int64)
    started = min(env.num_lanes, len(levels))
    # Row i of these is lane `lanes[i]`.
    lanes, playing = np.arange(started), np.arange(started)
    seen = monitor.reset(lanes, levels[:started])
    is_fixed = isinstance(rng, OwnStreams)
    actor = FixedBatchActor(network, seen, levels) if is_fixed else Actor(network, seen)
    actions = np.zeros((env.num_lanes, *(space.shape or ())), space.dtype)
    while len(lanes):
        actions[lanes] = _act(actor, rng, first + playing, steps[playing])
        step = monitor.step(actions)
        if not np.isfinite(step.rewards[lanes]).all():
            raise Diverged("the environment gave a reward that is NaN or infinite.")
        actor.observations = step.observations
        if len(lanes) < env.num_lanes:
            actor.observations = actor.seen(lanes)
        steps[playing] += 1
        ended, out_of_steps = step.done[lanes], steps[playing] >= max_steps
        if not (ended.any() or out_of_steps.any()):
            continue
        places = playing[ended], finished[playing[ended]]
        returns[places] = monitor.returns[lanes[ended]]
        lengths[places] = monitor.lengths[lanes[ended]]
        if (verdicts := monitor.reported_successes()) is not None:
            reported[places] = verdicts[lanes[ended]]
        finished[playing[ended]] += 1

        free = np.flatnonzero(out_of_steps | (finished[playing] == episodes))
        refilled, idle = free[: len(levels) - started], free[len(levels) - started :]
        playing[refilled] = started + np.arange(len(refilled))
        started += len(refilled)
        busy = np.ones(len(lanes), bool)
        busy[idle] = False
        if len(rows := np.flatnonzero(busy & (ended | out_of_steps))):
            actor.restart(rows, monitor.reset(lanes[rows], levels[playing[rows]]))
        if len(idle):
            lanes, playing = lanes[busy], playing[busy]
            actor.keep(np.flatnonzero(busy))
    return Played(returns, int(steps.sum()), lengths, reported)


def _act(actor: Actor, rng: Randomness, playing: np.ndarray, steps: np.ndarray) -> np.ndarray:
    if isinstance(rng, OwnStreams):
        _, logits, _ = actor.forward()
        actor.took(actions := rng.choose(actor.network, torch.from_numpy(logits), playing, steps))
    else:
        _, logits, _, actions = actor.act(rng)
    # A logit of minus infinity is a masked action.
    if not ((logits < np.inf).all() and np.isfinite(actions).all()):
        raise Diverged(
            "the policy's output is NaN or infinite. Check the student's weights and the "
            "environment's observations."
        )
    return actions
