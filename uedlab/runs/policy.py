"""A trained student, ready to act."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from uedlab.arguments import CommandSettings
from uedlab.envs.registry import make_domain, make_network
from uedlab.models.inputs import Utf8
from uedlab.models.network import Network
from uedlab.runs.checkpoint import load_from_run, must_fit
from uedlab.runs.folder import RunFolder
from uedlab.util.errors import UserError
from uedlab.util.seeding import stream
from uedlab.util.settings import Settings


@dataclass(frozen=True)
class Counters:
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
    """Acts in one Gymnasium env at a time. Call `reset` when an episode starts."""

    def __init__(
        self, network: Network, settings: Settings, counters: Counters | None = None, seed: int = 0
    ) -> None:
        self.network, self.settings, self.counters = network, settings, counters
        self._rng = stream(seed, "policy")
        self.reset()

    def reset(self) -> None:
        self._memory = self.network.initial_state(1)

    @torch.no_grad()
    def act(self, observation: Any, deterministic: bool = False) -> Any:
        """`observation` is a dict, or the bare value if the env's dict has one entry."""
        if not isinstance(observation, Mapping) and len(self.network.observation_space) == 1:
            observation = dict.fromkeys(self.network.observation_space, observation)
        batch = {name: self._as_array(name, value)[None] for name, value in observation.items()}
        policy, _, self._memory = self.network.step(self.network.inputs(batch), self._memory)
        action = self.network.choose(policy, None if deterministic else self._rng)[0]
        return action.item() if action.ndim == 0 else action

    def _as_array(self, name: str, value: Any) -> np.ndarray:
        space = self.network.observation_space.get(name)
        if isinstance(value, str) and isinstance(space, Utf8):
            value = space.encode(value)
        return np.array(value)


def load_policy(
    run: str | Path, checkpoint: str = "model", role: str = "agent", seed: int = 0
) -> Policy:
    """A student from a run folder, ours or dcd's, on the CPU. `seed` seeds its sampled actions."""
    folder = RunFolder.existing(run)
    settings, path = folder.settings(), folder.checkpoint(checkpoint)
    state = load_from_run(folder, checkpoint)
    domain = make_domain(str(settings.of(CommandSettings).env_name), settings)
    env = domain.make_env(1)
    with torch.random.fork_rng(devices=[]):
        network = make_network(domain, env)
    env.close()
    with must_fit(path):
        if role not in state["agent_state_dict"]:
            raise UserError(f"{path} has no {role}, only: {', '.join(state['agent_state_dict'])}.")
        network.load_state_dict(state["agent_state_dict"][role])
        counters = Counters(**state["counters"]) if state["counters"] else None
        return Policy(network.eval(), settings, counters, seed)
