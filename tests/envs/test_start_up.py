"""Before training, each trial is played once, on few lanes, whatever the clock says."""

import itertools
import time
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import TimeLimit
from gymnasium.wrappers.vector import DictInfoToList
from stable_baselines3.common.vec_env import DummyVecEnv

import uedlab
from uedlab import UserError
from uedlab.envs.adapters.gymnasium_ids import domain as single_domain
from uedlab.envs.adapters.gymnasium_ids.step_limit import USUAL_LIMIT
from uedlab.envs.trial_record import record_of

pytestmark = pytest.mark.usefixtures("own_domains")
ID = "Own-v0"


def start(env_name=ID, **flags):
    small = {"num_envs": 4, "num_steps": 16, "num_threads": 1, "num_workers": 1, "fuse": "none"}
    return uedlab.train(env_name=env_name, log_dir="logs", **small | {"dry_run": True} | flags)


class Walk(gymnasium.Env):
    """It counts its steps in `log`. Every episode is won, and lasts `length` steps."""

    observation_space = spaces.Box(0, 255, (1,), np.uint8)
    action_space = spaces.Discrete(2)

    def __init__(self, log=None, length=3):
        self.log = log or (lambda: None)
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.uint8([0]), {}

    def step(self, action):
        self.log()
        self.age += 1
        is_over = self.age == self.length
        info = {"is_success": True} if is_over else {}
        return np.uint8([self.age % 256]), 1.0, is_over, False, info


def test_each_trial_is_played_once_in_a_run_and_anew_in_the_next(monkeypatch):
    calls = Counter()

    def count(name):
        trial = getattr(single_domain, name)

        def counted(*arguments):
            calls[name] += 1
            return trial(*arguments)

        monkeypatch.setattr(single_domain, name, counted)

    count("shows_limit")
    count("gives_verdict")
    uedlab.register_env(ID, Walk)
    for runs in (1, 2):
        start()
        assert calls == {"shows_limit": runs, "gives_verdict": runs}


@pytest.mark.parametrize("is_vector", [False, True])
def test_one_record_of_random_play_serves_a_whole_start(is_vector):
    """Its codes, its density, its verdicts and the checks all read the same episodes."""
    resets = Counter()

    class Counted(Walk):
        def reset(self, *, seed=None, options=None):
            resets[seed] += 1
            return super().reset(seed=seed)

    def make():
        return TimeLimit(Counted(length=200), 200)

    if is_vector:
        uedlab.register_vector_env(ID, lambda lanes: SyncVectorEnv([make] * lanes))
    else:
        uedlab.register_env(ID, make)
    start(method="dr")
    of_the_start = resets.copy()
    episodes = record_of(uedlab.make_domain(ID, {"num_workers": 1})).episodes
    counts = [of_the_start[int(episode.level[-1])] for episode in episodes]
    # The first four are also replayed, and given to the user's own code.
    assert counts[4:] == [1] * 6


def test_the_checks_take_the_same_steps_on_a_slow_machine(monkeypatch):
    steps = []

    def log():
        steps[-1] += 1

    uedlab.register_env(ID, lambda: TimeLimit(Walk(log, length=400), 400))
    steps.append(0)
    start(method="dr")
    steps.append(0)
    monkeypatch.setattr(time, "monotonic", itertools.count(0.0, 60.0).__next__)
    start(method="dr")
    assert steps[0] == steps[1] < 2000


def test_gymnasiums_own_envs_are_not_searched_for_a_limit(monkeypatch):
    monkeypatch.delattr(single_domain, "shows_limit")
    assert uedlab.make_domain("CliffWalking-v1").fallback_limit == USUAL_LIMIT


def test_a_vector_env_is_never_made_larger_than_the_run_asks():
    sizes = set()

    def make(lanes):
        sizes.add(lanes)
        return SyncVectorEnv([Walk] * lanes)

    uedlab.register_vector_env(ID, make)
    start(dry_run=False, num_env_steps=64, test_env_names="", screenshot_interval=0)
    assert sizes == {2, 4}


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_may_give_its_infos_as_a_list(mode):
    def make(lanes):
        return DictInfoToList(SyncVectorEnv([Walk] * lanes, autoreset_mode=mode))

    uedlab.register_vector_env(ID, make)
    start()
    env = uedlab.make_domain(ID).make_env(2)
    env.reset(np.arange(2), np.zeros((2, 1)))
    *_, last = [env.step(np.zeros(2, int)) for _ in range(3)]
    assert last.observations["observation"].tolist() == [[3], [3]]
    assert env.reported_successes().tolist() == [1, 1]


def test_a_vec_env_of_stable_baselines_is_named():
    uedlab.register_vector_env(ID, lambda lanes: DummyVecEnv([Walk] * lanes))
    with pytest.raises(UserError, match=r"VecEnv of Stable-Baselines3.*register_env"):
        start()


def broken(*_):
    raise NotImplementedError


@pytest.mark.parametrize(
    "register",
    [
        lambda: uedlab.register_env(ID, broken),
        lambda: uedlab.register_env(ID, Walk, apply=broken),
        lambda: uedlab.register_env(ID, Walk, generate=broken),
        lambda: uedlab.register_vector_env(ID, broken),
    ],
)
def test_an_error_with_no_message_is_named_by_its_place(register):
    register()
    with pytest.raises(UserError, match=r"NotImplementedError in broken \(test_start_up.py, line"):
        start()
