"""A trained student, ready to act."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from uedlab.algos.actor import Actor
from uedlab.arguments import CommandSettings
from uedlab.envs.conversion import Conversion
from uedlab.envs.registry import make_domain, make_network
from uedlab.models.network import Network
from uedlab.runs.checkpoint import load_from_run, must_fit
from uedlab.runs.folder import RunFolder
from uedlab.util.env_values import observed, require_finite
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings
from uedlab.util.seeding import stream
from uedlab.util.torch_rng import torch_turn


@dataclass(frozen=True)
class Counters:
    """How far a run has got."""

    cycles: int
    # Cycles in which the student trained, not optimiser steps.
    student_grad_updates: int
    # Steps that the student learned from.
    trained_steps: int
    # All steps of all students, those that only score levels included. Tests do not count.
    total_env_steps: int

    def __str__(self) -> str:
        return (
            f"{self.cycles:,} cycles, {self.student_grad_updates:,} gradient updates, "
            f"{self.trained_steps:,} trained steps, {self.total_env_steps:,} env steps in all"
        )


class Policy:
    """Acts in one Gymnasium env at a time. Call `reset` when an episode starts.

    Args:
        network: The student.
        settings: Its run's settings.
        counters: How long it trained.
        seed: Seeds its sampled actions.
        conversion: From and to the environment's own spaces, if those are not the network's.

    Attributes:
        conversion: Between the network's spaces and the environment's.
        judged_id: Its training id, if that was seen to judge success.
    """

    judged_id: str | None = None

    def __init__(
        self,
        network: Network,
        settings: Settings,
        counters: Counters | None = None,
        seed: int = 0,
        conversion: Conversion | None = None,
    ) -> None:
        self.network = network
        self.settings = settings
        self.counters = counters
        self._rng = stream(seed, "policy")
        self._wraps = conversion is not None
        self.conversion = conversion or Conversion(network.observation_space, network.action_space)
        self.reset()

    def reset(self) -> None:
        """Forget the episode so far."""
        self._actor = Actor(self.network, {}, self.network.initial_state(1))
        self._steps = 0

    @torch.no_grad()
    def act(self, observation: Any, deterministic: bool = False) -> Any:
        """Choose the next action.

        Args:
            observation: As the environment gives it. A flat dict keyed by path will do too, or
                the bare value if there is only one.
            deterministic: Take the likeliest action instead of sampling.

        Returns:
            A member of the environment's action space.
        """
        batch = {name: array[None].copy() for name, array in self._arrays(observation).items()}
        require_finite(batch)
        self._actor.observations = batch
        self._steps = self._steps + 1
        [action] = self._actor.act(None if deterministic else self._rng).actions
        return self.conversion.action(action)

    def _arrays(self, observation: Any) -> dict[str, np.ndarray]:
        space: Any = self.network.observation_space
        if len(space) == 1 and not isinstance(observation, Mapping | tuple):
            observation = dict.fromkeys(space, observation)
        if not self._wraps:  # a domain's own network may do without a part, or take other sizes
            if not isinstance(observation, Mapping):
                observation = dict.fromkeys(space, observation)
            parts = self.conversion.encoded(observation)
            for name in self.network.step_counters:
                parts.setdefault(name, np.minimum(self._steps, space[name].high))
            return {name: np.asarray(value) for name, value in parts.items()}
        is_flat = isinstance(observation, Mapping) and observation.keys() >= space.keys()
        parts = (self.conversion.encoded if is_flat else self.conversion.observation)(observation)
        return {name: observed(parts, name, part.shape, part.dtype) for name, part in space.items()}


def load_policy(
    run: str | os.PathLike[str], checkpoint: str = "model", role: str = "agent", seed: int = 0
) -> Policy:
    """Load a trained student, on the CPU.

    Args:
        run: A run folder, ours or dcd's, or `pretrained:<name>`.
        checkpoint: The checkpoint's name, without `.tar`.
        role: `agent`, or `adversary_agent` for an antagonist.
        seed: Seeds its sampled actions.

    Returns:
        A policy that acts in one environment at a time.

    Examples:
        >>> import gymnasium, uedlab
        >>> policy = uedlab.load_policy("pretrained:maze")
        >>> env = gymnasium.make("uedlab/MultiGrid-Maze-v0")
        >>> observation, info = env.reset(seed=0)
        >>> policy.reset()
        >>> env.action_space.contains(policy.act(observation))
        True
    """
    folder = RunFolder.existing(os.fspath(run))
    settings = folder.settings()
    path = folder.checkpoint(checkpoint)
    state = load_from_run(folder, checkpoint)
    domain = make_domain(str(settings.of(CommandSettings).env_name), settings)
    env = domain.make_env(1)
    with torch_turn(), torch.random.fork_rng(devices=[]):
        network = make_network(domain, env)
    env.close()
    with must_fit(path):
        if role not in state["agent_state_dict"]:
            raise UserError(f"{path} has no {role}, only: {', '.join(state['agent_state_dict'])}.")
        network.load_state_dict(state["agent_state_dict"][role])
        counters = Counters(**state["counters"]) if state["counters"] else None
    policy = Policy(network.eval(), settings, counters, seed, domain.conversion)
    policy.judged_id = state.get("judged_id")
    return policy
