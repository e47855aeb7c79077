"""Playing a list of levels without learning: for evaluation, and for scoring by success."""

from typing import NamedTuple

import numpy as np
import torch

from uedlab.envs.vector import Levels, VectorEnv
from uedlab.envs.wrappers import Monitor
from uedlab.models.frozen import frozen_weights
from uedlab.models.network import Network


class Attempts(NamedTuple):
    # Indexed [level][episode]; NaN for an episode that the step budget did not reach the end of.
    returns: np.ndarray
    steps: int
    lengths: np.ndarray


@frozen_weights()
def attempt_levels(
    network: Network,
    env: VectorEnv,
    levels: Levels,
    rng: np.random.Generator | None,
    episodes: int = 1,
    max_steps: float = np.inf,
) -> Attempts:
    """Play each level `episodes` times, or for `max_steps`. With no `rng`, actions are modal.

    A lane that is done with its level takes the next, and no level is dropped for being slow,
    so short episodes are not favoured. Idle lanes cost the network nothing.
    """
    monitor, space = Monitor(env), env.action_space
    returns = np.full((len(levels), episodes), np.nan)
    lengths = np.zeros(returns.shape, np.int64)
    finished, steps = np.zeros((2, len(levels)), np.int64)
    started = min(env.num_lanes, len(levels))
    # Row i of these is lane `lanes[i]`.
    lanes, playing = np.arange(started), np.arange(started)
    observations, memory = monitor.reset(lanes, levels[:started]), network.initial_state(started)
    actions = np.zeros((env.num_lanes, *(space.shape or ())), space.dtype)
    while len(lanes):
        policy, _, memory = network.step(network.inputs(observations), memory)
        actions[lanes] = network.choose(policy, rng)
        step = monitor.step(actions)
        observations = {name: part[lanes] for name, part in step.observations.items()}
        steps[playing] += 1
        ended, out_of_steps = step.done[lanes], steps[playing] >= max_steps
        if not (ended.any() or out_of_steps.any()):
            continue
        returns[playing[ended], finished[playing[ended]]] = monitor.returns[lanes[ended]]
        lengths[playing[ended], finished[playing[ended]]] = monitor.lengths[lanes[ended]]
        finished[playing[ended]] += 1

        free = np.flatnonzero(out_of_steps | (finished[playing] == episodes))
        refilled, idle = np.split(free, [len(levels) - started])
        playing[refilled] = started + np.arange(len(refilled))
        started += len(refilled)
        busy = np.ones(len(lanes), bool)
        busy[idle] = False
        restarted = busy & (ended | out_of_steps)
        if restarted.any():
            for name, fresh in monitor.reset(lanes[restarted], levels[playing[restarted]]).items():
                observations[name][restarted] = fresh
        memory = memory * torch.as_tensor(~restarted[:, None], device=memory.device)
        if len(idle):
            lanes, playing = lanes[busy], playing[busy]
            memory = memory[torch.as_tensor(busy, device=memory.device)]
            observations = {name: part[busy] for name, part in observations.items()}
    return Attempts(returns, int(steps.sum()), lengths)
