"""Tests are fair, and leave training as it would have been."""

import os
import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from support import CYCLE, command, plain, tiny, words
from torch import nn

import uedlab
from uedlab.models.mlp import MLP
from uedlab.models.registry import networks

pytestmark = pytest.mark.usefixtures("own_domains")
CARTPOLE = {"env_name": "CartPole-v1", "num_workers": 1, "num_env_steps": 3 * CYCLE}


class Coin(gymnasium.Env):
    """It speaks only when it is won."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, chance=0.5):
        self.chance = chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        info = {"is_success": True} if self.np_random.random() < self.chance else {}
        return np.zeros(1), 1.0, True, False, info


class Restless(MLP):
    """All that a test could disturb: layers' modes and statistics, generators and a counter."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.layers, self.calls = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.5)), 0

    def encode(self, inputs):
        self.calls += self.counts
        noise = torch.rand(()) + np.random.rand() + random.random() + self.calls % 2
        return self.layers(super().encode(inputs).view(-1, 8, 8)).flatten(1) + noise


@pytest.mark.parametrize("player", ["tests", "a callback"])
def test_playing_the_student_changes_nothing_that_it_learns(player, monkeypatch):
    monkeypatch.setitem(networks._values, "restless", Restless)
    monkeypatch.setattr(Restless, "counts", player == "tests", raising=False)

    def trained(**flags):
        random.seed(0), np.random.seed(0)
        run = uedlab.train(**tiny(network="restless", **CARTPOLE | flags))
        return plain(dict(uedlab.load_policy(run).network.state_dict()))

    flags = {"test_env_names": "CartPole-v1", "test_interval": 1}
    if player == "a callback":
        flags = {"callbacks": lambda row: {"action": row.policy.act(np.zeros(4))}}
    assert trained(**flags) == trained()


def test_the_number_of_lanes_changes_no_test():
    flags = tiny(test_env_names="CartPole-v1", **CARTPOLE)
    runs = [uedlab.train(**flags, test_num_processes=lanes) for lanes in (1, 7)]
    assert len({run.history[-1]["test_returns:CartPole-v1"] for run in runs}) == 1


def test_a_file_without_a_seed_is_many_episodes_and_no_win_is_a_rate_of_0():
    uedlab.register_env("Coin-v0", Coin)
    run = uedlab.train(
        **tiny(**CARTPOLE | {"env_name": "Coin-v0"}, level_ranges="{chance: [0.1, 0.9]}")
    )
    Path("levels").mkdir()
    for name, text in {"fair": "0.5", "seeded": "0.5\nseed: 3", "lost": "0.0"}.items():
        Path(f"levels/{name}.txt").write_text(f"chance: {text}\n")
    results = uedlab.evaluate(run, levels="levels", num_episodes=200, num_workers=1)
    assert 0.4 < results["fair"].solved_rate < 0.6
    assert (results["seeded"].solved_rate in (0, 1), results["lost"].solved_rate) == (True, 0)


def test_a_car_that_never_steers_solves_no_track():
    short = {"num_env_steps": 8, "num_envs": 2, "num_steps": 4, "num_mini_batch": 1}
    policy = uedlab.load_policy(
        uedlab.train(preset="car_fast", test_interval=0, num_workers=1, **short)
    )
    policy.network.choose = lambda logits, rng: np.tile(np.float32([0, 0.15, 0]), (len(logits), 1))
    [result] = uedlab.evaluate(
        policy, "CarRacing-Vanilla-v0", num_episodes=20, num_workers=1
    ).values()
    assert (result.returns.max() > 0, result.solved_rate) == (True, 0)


def test_drawing_without_a_display_prints_no_error():
    pytest.importorskip("pygame")
    of_screens = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")
    variables = {name: value for name, value in os.environ.items() if name not in of_screens}
    done = command("train", *words(tiny(**CARTPOLE, xpid="a")), env=variables)
    assert list(Path("logs/dcd/a/screenshots").glob("*.png"))
    assert "error" not in done.stderr.lower() and "ALSA" not in done.stderr
