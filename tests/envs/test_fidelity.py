"""The check that an adapter plays what the user's own code plays."""

import math

import numpy as np
import pytest
from gymnasium import spaces
from support import equal_moments

from uedlab.envs.domain import Domain
from uedlab.envs.fidelity import Moment, PlainPlayer
from uedlab.envs.simulators import Simulator, SimulatorEnv
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings


class Task:
    """One number, which `move` changes. An episode is won after 80 steps."""

    def __init__(self, move, show=float, dtype=np.float64, start=None, fault=None):
        self.move, self.show, self.dtype = move, show, dtype
        self.start, self.fault = start, fault or {}

    def reset(self, level):
        self.place = self.dtype(self.start or level[0])
        self.steps = 0
        return Moment({"place": [self.show(self.place)]})

    def step(self):
        self.place = self.dtype(self.move(self.place))
        self.steps += 1
        ended = self.steps == 80
        moment = Moment({"place": [self.show(self.place)]}, 1.0, ended, False, float(ended))
        return moment._replace(**self.fault.get(self.steps, {}))


class Lane(Simulator):
    observation_space = spaces.Dict(place=spaces.Box(-np.inf, np.inf, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self, task):
        self.task = task

    def reset(self, level):
        return self.task.reset(level).observations

    def step(self, action):
        self.moment = self.task.step()
        return self.moment[:4]

    def verdict(self):
        return self.moment.verdict


class Adapted(Domain):
    def __init__(self, **task):
        super().__init__("Task-v0", Settings({"num_workers": 1}))
        self.task = task

    def make_env(self, num_lanes):
        return SimulatorEnv(num_lanes, lambda: Lane(Task(**self.task)), self.settings)

    def generate(self, count, rng):
        return rng.uniform(0.1, 0.9, (count, 1))


class Plain(PlainPlayer):
    def __init__(self, **task):
        self.task = Task(**task)

    def reset(self, level, shake):
        self.shake = shake
        return self.task.reset(level)

    def step(self, action):
        self.task.place = self.shake(self.task.place)
        return self.task.step()


def chaos(place):
    return 3.99 * place * (1 - place)


@pytest.mark.parametrize(
    "task",
    [
        {"move": chaos},
        {"move": chaos, "show": lambda place: place > 0.5},
        {"move": lambda place: place + 0.1, "show": math.floor, "start": 0.1},
    ],
    ids=["chaos", "hidden chaos", "a threshold"],
)
def test_round_off_is_no_difference(task):
    assert equal_moments(Adapted(**task, dtype=np.float32), Plain(**task)) > 20


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({70: {"observations": {"place": [0]}}}, "at step 70 .* the observation is 0.0, where"),
        ({3: {"reward": 1.01}}, "at step 3 .* the reward is 1.01, .* gives 1.0"),
        ({9: {"truncated": True}}, "the episode is truncated as a failure, .* gives going on"),
        ({80: {"verdict": 0.0}}, "terminated as a failure, .* gives terminated as a success"),
    ],
)
def test_any_other_difference_is_named(fault, cause):
    task = {"move": lambda place: place + 0.1}
    with pytest.raises(UserError, match=cause):
        equal_moments(Adapted(**task, fault=fault), Plain(**task))


def test_chaos_does_not_excuse_an_early_difference():
    with pytest.raises(UserError, match=r"at step 2 .* the reward is 0.5"):
        equal_moments(Adapted(move=chaos, fault={2: {"reward": 0.5}}), Plain(move=chaos))


def test_a_signal_that_float32_would_hide_is_refused():
    task = {"move": chaos, "show": lambda place: 1e9 + place}
    with pytest.raises(UserError, match="Declare an observation space of float64"):
        equal_moments(Adapted(**task), Plain(**task))
