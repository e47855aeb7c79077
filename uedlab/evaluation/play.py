"""Exactly one episode on each of a list of levels."""

from contextlib import closing

import numpy as np
import torch

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels
from uedlab.envs.wrappers import Monitor
from uedlab.models.frozen import frozen_weights
from uedlab.models.network import Network


@frozen_weights()
def play_levels(
    network: Network, domain: Domain, levels: Levels, lanes: int, rng: np.random.Generator | None
) -> np.ndarray:
    """The return on each level. With no `rng`, actions are the likeliest ones.

    A lane that finishes takes the next level, and every episode that starts is played to its
    end, so short episodes are not favoured. Idle lanes cost the network nothing.
    """
    lanes = min(lanes, len(levels))
    returns = np.zeros(len(levels))
    with closing(Monitor(domain.make_env(lanes))) as env:
        active, level_of, started = np.arange(lanes), np.arange(lanes), lanes
        observations, memory = env.reset(active, levels[:lanes]), network.initial_state(lanes)
        space = env.action_space
        actions = np.zeros((lanes, *(space.shape or ())), space.dtype)
        while len(active):
            inputs = network.inputs({name: part[active] for name, part in observations.items()})
            policy, _, memory = network.step(inputs, memory)
            actions[active] = network.choose(policy, rng)
            step = env.step(actions)
            observations, ended = step.observations, np.flatnonzero(step.done)
            if not len(ended):
                continue
            returns[level_of[ended]] = env.returns[ended]
            if len(refilled := ended[: len(levels) - started]):
                level_of[refilled] = started + np.arange(len(refilled))
                started += len(refilled)
                for name, fresh in env.reset(refilled, levels[level_of[refilled]]).items():
                    observations[name][refilled] = fresh
            memory = memory * torch.as_tensor(~step.done[active, None], device=memory.device)
            busy = env.running[active]
            active, memory = active[busy], memory[torch.as_tensor(busy, device=memory.device)]
    return returns
