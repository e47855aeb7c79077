"""Any Gymnasium environment as a domain."""

import runpy
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import ROOT, close, command, rows, tiny, trained, words

import uedlab
from uedlab.envs.adapters.gymnasium_ids.adapter import Adapter

BOX = spaces.Box(-1, 1, (2,))
IMAGE = spaces.Box(0, 255, (20, 24, 3), np.uint8)
NESTED = spaces.Dict(a=BOX, b=spaces.Tuple([spaces.Discrete(3), IMAGE]), text=spaces.Text(9))


class Sampled(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), 1, False, False, {}


class OldAPI:
    """Counts up from its seed; two steps are a time-out, and action 1 ends the episode."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def seed(self, seed):
        self.start = seed

    def reset(self):
        self.steps = 0
        return [self.start]

    def step(self, action):
        self.steps += 1
        timed_out = self.steps == 2 and not action
        return [self.start + self.steps], 1, action or timed_out, {"TimeLimit.truncated": timed_out}


@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (BOX, spaces.Discrete(3, start=-1)),
        (IMAGE, spaces.MultiDiscrete([2, 3])),
        (spaces.Text(20), spaces.Box(-1, 1, (2, 2))),
        (NESTED, spaces.MultiBinary(2)),
        (spaces.Discrete(5), spaces.Box(0, 1, ())),
    ],
    ids=["vector", "image", "text", "nested", "discrete"],
)
def test_every_kind_of_space_trains(monkeypatch, observations, actions):
    spec = gymnasium.envs.registration.EnvSpec("Sampled-v0", lambda: Sampled(observations, actions))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    trainer = trained("dr", 1, env_name=spec.id, num_workers=1, max_episode_steps=5)
    assert trainer.arena.student.recent == [5] * 16


def test_the_old_api_tells_time_outs_from_endings():
    env = Adapter(OldAPI, None, lambda _: {}, {}, None)
    assert env.reset(np.array([7.0])) == {"observation": [7]}
    assert [env.step(np.array(0))[2:] for _ in range(2)] == [(False, False), (False, True)]
    env.reset(np.array([7.0]))
    assert env.step(np.array(1)) == ({"observation": [8]}, 1, True, False)


def test_a_level_is_the_reset_seed():
    with closing(uedlab.make_domain("CartPole-v1").make_env(1)) as env:
        ours = env.reset(np.arange(1), np.array([[12.0]]))["observation"][0]
    assert np.array_equal(ours, gymnasium.make("CartPole-v1").reset(seed=12)[0])


def test_a_yaml_block_gives_constructor_arguments():
    Path("mine.yaml").write_text("env_name: Pendulum-v1\nlevel_ranges:\n  g: [2.0, 4.0]\n")
    run = uedlab.train(**tiny("accel", env_name="Pendulum-v1", config="mine.yaml", num_workers=1))
    assert 2 < float(rows(run)[-1]["level_g"]) < 4
    simulator = uedlab.make_domain("Pendulum-v1", run.settings).make_simulator()
    simulator.reset(np.array([3.5, 0]))
    assert simulator.env.unwrapped.g == 3.5


def test_the_example_applies_parameters_and_keeps_derived_values_fresh(monkeypatch):
    example = ROOT / "examples" / "cartpole_lengths.py"
    ranges = "{length: [0.2, 1.0], force: [5, 15]}"
    flags = tiny("alp_gmm", env_name="CartPoleLengths-v0", plugin=example, level_ranges=ranges)
    assert command("train", *words(flags)).returncode == 0
    assert 5 <= float(rows("logs/dcd/latest")[-1]["level_force"]) <= 15
    env = gymnasium.make("CartPole-v1")
    monkeypatch.setattr(uedlab, "register_env", lambda *_: None)
    runpy.run_path(str(example))["apply"](env, length=2.0)
    close(env.unwrapped.polemass_length, 0.2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env_name CartPole-v1 --method accel", "Give --level_ranges"),
        ("--env_name Pendulum-v1 --method sfl --sfl_score success", "Give --solved_return"),
        ("--env_name CartPole-v1 --level_ranges {length:[1,2]}", "cannot make CartPole-v1"),
        ("--env_name Pendulum-v1 --level_ranges {g:[2,1]}", "the lower first"),
        ("--env_name Pendulum-v1 --level_ranges g", "must look like"),
        ("--env_name Cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("--env_name CarRacing-Bezier-v0 --sparse_rewards", "--num_goal_bins 2 or more"),
    ],
)
def test_mistakes_are_named(cli, flags, message):
    status, _, notices = cli("train", *(word.replace(":[", ": [") for word in flags.split()))
    assert (status, message in notices) == (2, True), notices


def test_cartpole_is_learned_with_no_code():
    run = uedlab.train(env_name="CartPole-v1", num_env_steps=25_000, num_workers=1, test_interval=0)
    env, policy = gymnasium.make("CartPole-v1"), uedlab.load_policy(run)
    observation, _ = env.reset(seed=0)
    for _ in range(150):  # random play lasts about 20
        observation, _, fell, *_ = env.step(policy.act(observation, deterministic=True))
        assert not fell
