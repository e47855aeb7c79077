"""A level and the actions fix an episode, or training is refused."""

import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from support import CYCLE, assert_same, tiny

import uedlab
from uedlab.models.mlp import MLP
from uedlab.models.registry import networks

pytestmark = pytest.mark.usefixtures("own_domains")
ID = "Drift-v0"


class Drift(gymnasium.Env):
    """Thirty steps, which depend on `draw` from the twentieth on."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(2)

    def __init__(self, draw=None, mass=1.0):
        self.draw, self.mass = draw or (lambda: self.np_random.random()), mass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1), {}

    def step(self, action):
        self.clock += 1
        seen = self.mass * (self.draw() if self.clock >= 20 else 0.5)
        return np.array([seen]), seen * action, self.clock == 30, False, {}


class DropsSeed(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset()


class Counts(gymnasium.RewardWrapper):
    total = 0

    def reward(self, reward):
        self.total += 1
        return reward / self.total


def unseeded():
    return np.random.default_rng().random()


def train(method="online_plr", cycles=4, **flags):
    flags = {"env_name": ID, "num_workers": 1, "lr_decay_fraction": 0} | flags
    return uedlab.train(**tiny(method, num_env_steps=cycles * CYCLE, **flags))


@pytest.mark.parametrize(
    "make",
    [
        Drift,
        lambda: DropsSeed(Drift()),
        lambda: Drift(np.random.rand),
        lambda: Drift(random.random),
        lambda: gymnasium.make("minigrid:MiniGrid-DoorKey-5x5-v0"),
    ],
)
def test_levels_replay_and_a_run_resumes_exactly(make, capsys):
    uedlab.register_env(ID, make)
    before = np.random.get_state()[1].tobytes()
    whole = train()
    train(cycles=1, xpid="parts")
    assert_same(whole, train(xpid="parts", checkpoint=True))
    said = capsys.readouterr().err
    assert "different episodes" not in said and "start again" not in said
    assert before == np.random.get_state()[1].tobytes()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: wrappers.NormalizeObservation(Drift()), "NormalizeObservation keeps statistics"),
        (lambda: wrappers.NormalizeReward(Drift(unseeded)), "--normalize_returns"),
        (lambda: Counts(Drift()), "carries state.*Counts"),
    ],
)
def test_state_that_outlives_an_episode_is_refused(make, cause):
    uedlab.register_env(ID, make)
    with pytest.raises(uedlab.UserError, match=cause):
        train("dr")
    assert train("dr", allow_hidden_state=True).counters.cycles == 4


def test_a_normaliser_with_fixed_statistics_is_fine():
    def make():
        env = wrappers.NormalizeObservation(Drift())
        env.update_running_mean = False
        return env

    uedlab.register_env(ID, make)
    assert train().counters.cycles == 4


def test_an_apply_that_compounds_is_refused():
    uedlab.register_env(ID, Drift, lambda env, scale: setattr(env, "mass", env.mass * scale))
    with pytest.raises(uedlab.UserError, match=r"carries state.*`apply`"):
        train("dr", level_ranges="{scale: [0.5, 1.5]}")


def test_luck_that_no_seed_fixes_rules_out_replaying_seeds_and_restarts_episodes(capsys):
    uedlab.register_env(ID, lambda mass=1.0: Drift(unseeded, mass))
    with pytest.raises(uedlab.UserError, match="no level to replay"):
        train()
    train(level_ranges="{mass: [1.0, 2.0]}", cycles=1, xpid="a")
    resumed = train(xpid="a", checkpoint=True)
    assert "start again" in capsys.readouterr().err
    assert {row.get("train_episode_length") for row in resumed.history} == {None, 30}


def test_trial_episodes_keep_to_a_networks_mask(monkeypatch):
    class Strict(Drift):
        def step(self, action):
            assert action == 1
            return super().step(action)

    class Masking(MLP):
        def heads(self, memory, inputs):
            logits, values = super().heads(memory, inputs)
            return logits + logits.new_tensor([-np.inf, 0]), values

    monkeypatch.setattr(networks, "_values", dict(networks._values))
    uedlab.register_network("masking", Masking)
    uedlab.register_env(ID, Strict)
    assert train(network="masking").counters.cycles == 4
