"""A new adapter, for tasks that are two plain functions: uedlab train --env_name Drift-v0
--plugin examples/step_function_adapter.py --level_ranges '{wind: [0.0, 0.08]}'"""

import numpy as np
from gymnasium import spaces

import uedlab
from uedlab.envs.adapters.simulated import SimulatedDomain, SimulatedSettings
from uedlab.envs.simulators import Simulator


def register_functions(env_id, start, advance, state_space, action_space, max_steps):
    """Add an id for a task whose state is what the student sees.

    Args:
        env_id: The id.
        start: `start(rng)` gives the first state.
        advance: `advance(state, action, rng, **values)` gives the next state, the reward and
            whether the task is won. `--level_ranges` and `--env_kwargs` set the values.
        state_space: The space of states.
        action_space: The space of actions.
        max_steps: The longest episode.
    """

    class Lane(Simulator):
        def __init__(self, domain):
            self.observation_space = spaces.Dict({"state": state_space})
            self.action_space = action_space
            self.domain = domain

        def reset(self, level):
            self.values = self.domain.options.keywords | self.domain.parameters_of(level)
            self.rng = np.random.default_rng(self.domain.reset_seed(level))
            self.state = start(self.rng)
            self.steps = 0
            return {"state": self.state}

        def step(self, action):
            self.state, reward, self.won = advance(self.state, action, self.rng, **self.values)
            self.steps += 1
            return {"state": self.state}, reward, self.won, self.steps == max_steps

        def verdict(self):
            return float(self.won)

    class Functions(SimulatedDomain):
        def make_simulator(self):
            return Lane(self)

    uedlab.register(uedlab.Manifest(env_id, [env_id], Functions, SimulatedSettings))


def start(rng):
    return rng.uniform(-0.5, 0.5, 1).astype(np.float32)


def advance(place, action, rng, wind=0.0):
    """Row to the right bank, against the wind."""
    place = place + (0.1 if action else -0.1) - wind + rng.normal(0, 0.01)
    won = bool(place[0] >= 1)
    return place.clip(-1, 1).astype(np.float32), float(won), won


register_functions("Drift-v0", start, advance, spaces.Box(-1, 1, (1,)), spaces.Discrete(2), 40)
