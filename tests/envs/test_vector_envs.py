"""Gymnasium's vector envs and JAX's functions as environments."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import assert_same, trained

import uedlab
from uedlab.envs.checker import check_domain
from uedlab.envs.ranges.checks import check_unseeded_ranges
from uedlab.util.errors import UserError

pytestmark = pytest.mark.usefixtures("own_domains")
_numbers = itertools.count()
SMALL = {"num_envs": 8, "num_steps": 16, "num_threads": 1, "test_env_names": "", "log_dir": "logs"}


class Countdown(gymnasium.Env):
    """It shows the steps that are left, pays 1 for each, and is cut off at 0."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)
    extra = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 6) + self.extra
        return np.float32([self.left]), {}

    def step(self, action):
        self.left -= 1
        info = {} if self.left else {"is_success": action == 1}
        return np.float32([self.left]), 1.0, False, self.left == 0, info


class Unseeded(SyncVectorEnv):
    """As EnvPool, it cannot be reset to a chosen level."""

    def reset(self, *, seed=None, options=None):
        keeps_mask = self.autoreset_mode is AutoresetMode.DISABLED
        return super().reset(options=options if keeps_mask else None)


def set_extra(env, lanes, extra):
    for lane, value in zip(lanes, extra, strict=True):
        env.envs[lane].extra = value


def vector(kind, mode, apply=None):
    name = f"Countdown{next(_numbers)}-v0"
    uedlab.register_vector_env(name, lambda n: kind([Countdown] * n, autoreset_mode=mode), apply)
    return name


def broken(name):
    return [one for one in check_domain(uedlab.make_domain(name)) if one.outcome == "FAILED"]


def resumes_exactly(name):
    flags = SMALL | {"env_name": name, "lr_decay_fraction": 0, "log_interval": 1}
    flags |= {"screenshot_interval": 0}
    whole = uedlab.train(**flags, num_env_steps=768, xpid="whole")
    uedlab.train(**flags, num_env_steps=384, xpid="parts")
    assert_same(whole, uedlab.train(**flags, num_env_steps=768, xpid="parts", checkpoint=True))
    return whole


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, Unseeded])
def test_episodes_are_whole_in_every_autoreset_mode(kind, mode):
    flags = {"normalize_observations": False, "normalize_returns": False}
    trainer = trained(env_name=vector(kind, mode), **flags)
    trainer.arena.collector.keeps_traces = trainer.arena.collector.keeps_observations = True
    rollouts = [trainer.cycle().rollout for _ in range(3)]
    episodes = [one for rollout in rollouts for one in rollout.episodes]
    assert len(episodes) > 40
    for one in episodes:
        assert one.trace.observations["observation"][:, 0].tolist() == [*range(one.length, -1, -1)]
        assert one.total_reward == one.length and one.solved == (one.trace.actions[-1] == 1)
    for rollout in rollouts:  # the steps that were only resets
        skipped = rollout.observations["observation"][..., 0] == 0
        assert skipped.any() == (kind is Unseeded and mode is AutoresetMode.NEXT_STEP)
        assert np.allclose(rollout.targets[skipped], rollout.values[skipped])


@pytest.mark.parametrize("mode", AutoresetMode)
def test_one_that_takes_seeds_keeps_the_contract_and_resumes_exactly(mode):
    name = vector(SyncVectorEnv, mode)
    assert broken(name) == []
    resumes_exactly(name)


@pytest.mark.parametrize("kind", [SyncVectorEnv, Unseeded])
def test_each_lane_gets_its_own_parameters(kind):
    name = vector(kind, AutoresetMode.NEXT_STEP, set_extra)
    flags = {"level_ranges": "{extra: {choices: [0, 10]}}", "method": "online_accel"}
    run = uedlab.train(env_name=name, num_env_steps=512, **SMALL | flags)
    [result] = uedlab.evaluate(run.path, num_episodes=30, num_processes=7).values()
    assert np.array_equal(result.lengths > 10, result.levels[:, 0] >= 1)


@pytest.mark.filterwarnings("ignore:.*cannot be checked")
def test_luck_that_no_seed_fixes_is_not_taken_for_a_fault_of_apply(monkeypatch):
    luck = np.random.default_rng(0)
    monkeypatch.setattr(Countdown, "np_random", luck)
    name = vector(Unseeded, AutoresetMode.NEXT_STEP, set_extra)
    domain = uedlab.make_domain(name, {"level_ranges": "{extra: {choices: [0, 10]}}"})
    for _ in range(40):  # two episodes are equal one time in four
        assert check_unseeded_ranges(domain) is None


@pytest.mark.parametrize(
    ("mode", "apply", "flags", "cause"),
    [
        ("NextStep", None, {"method": "plr"}, "cannot be reset to a chosen one: its `reset`"),
        ("SameStep", set_extra, {"method": "plr", "level_ranges": "{extra: [0, 3]}"}, "has begun"),
        ("NextStep", None, {"level_ranges": "{extra: [0, 3]}"}, "an `apply"),
        ("NextStep", None, {"max_episode_steps": 3}, "cannot restart one lane early"),
    ],
)
def test_what_it_cannot_do_is_refused_with_the_reason(mode, apply, flags, cause):
    with pytest.raises(UserError, match=cause):
        uedlab.train(env_name=vector(Unseeded, mode, apply), **SMALL | flags)


def test_register_env_points_to_the_right_call():
    uedlab.register_env("Many-v0", lambda: gymnasium.make_vec("CartPole-v1", 2))
    with pytest.raises(UserError, match="register_vector_env"):
        uedlab.train(env_name="Many-v0", **SMALL)


def test_gymnasiums_own_vector_cartpole_is_learned():
    entry = gymnasium.spec("CartPole-v1").vector_entry_point
    gymnasium.register("OnlyVector-v0", vector_entry_point=entry, max_episode_steps=200)
    run = uedlab.train(
        env_name="OnlyVector-v0", num_env_steps=60_000, num_threads=1, log_dir="logs"
    )
    assert run.settings["method"] == "dr"
    assert uedlab.evaluate(run.path, num_episodes=20).mean_return > 120
