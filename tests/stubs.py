"""A domain whose episodes are scripted by their level, and a network that reads it out."""

import numpy as np
import torch
from gymnasium import spaces

import uedlab
from uedlab.algos.agent import Agent
from uedlab.algos.collector import Collector
from uedlab.algos.policy_gradient import PPO
from uedlab.arguments import LearnerSettings, RolloutSettings
from uedlab.util.sections import Settings

LENGTH, REWARD, TIMES_OUT, FIRST, LAST = range(5)


def script(length, reward=1.0, times_out=False, first=0.0, last=0.0):
    """A level. `first` is observed until the episode ends, and `last` as it does."""
    return np.array([length, reward, times_out, first, last], float)


class ScriptedEnv(uedlab.VectorEnv):
    observation_space = spaces.Dict(seen=spaces.Box(-1000, 1000, (1,), np.float64))
    action_space = spaces.Discrete(2)

    def __init__(self, num_lanes):
        super().__init__(num_lanes)
        self.levels, self.left = np.zeros((num_lanes, 5)), np.zeros(num_lanes)
        self.resets = 0

    def reset(self, lanes, levels):
        self.levels[lanes], self.left[lanes] = levels, levels[:, LENGTH]
        self.resets += len(lanes)
        return {"seen": levels[:, [FIRST]]}

    def step(self, actions):
        self.left -= 1
        done, out = self.left == 0, self.levels[:, TIMES_OUT] > 0
        seen = np.where(done, self.levels[:, LAST], self.levels[:, FIRST])[:, None]
        return uedlab.Step({"seen": seen}, done * self.levels[:, REWARD], done & ~out, done & out)


class Scripted(uedlab.Domain):
    """Every other level is won in 5 steps; the rest time out at 250."""

    def make_env(self, num_lanes):
        return ScriptedEnv(num_lanes)

    def generate(self, count, rng):
        return np.array([script(250, 0, True) if i % 2 else script(5) for i in range(count)])


class Echo(uedlab.Network):
    """A user's own network. Its value is what it sees, plus `remembers` x the steps so far."""

    state_size = 1

    def __init__(self, remembers=0.0):
        super().__init__(ScriptedEnv.observation_space, ScriptedEnv.action_space, Settings())
        self.logits, self.remembers = torch.nn.Parameter(torch.zeros(2)), remembers

    def step(self, inputs, state):
        value = inputs["seen"][:, 0].float() + self.remembers * state[:, 0]
        return self.logits.detach().repeat(len(state), 1), value, state + 1


def scripted_collector(lanes, network=None, env=ScriptedEnv, **settings):
    domain, learner = Scripted("scripted", Settings()), PPO(network or Echo(), LearnerSettings())
    collector = Collector(env(lanes), RolloutSettings(**settings), domain)
    return collector, Agent(learner, np.random.default_rng(0))
