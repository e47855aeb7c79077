"""Gymnasium's envs, single and vectorised, are played as their authors wrote them, or refused."""

import doctest
import os
import random
import re
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from support import equal_moments
from test_vector_envs import Countdown, Unseeded

import uedlab
from uedlab.util.errors import UserError

pytestmark = pytest.mark.usefixtures("own_domains")
slow = partial(pytest.param, marks=pytest.mark.slow)
ID = "Own-v0"
SMALL = {"num_envs": 8, "num_steps": 16, "num_threads": 1, "test_env_names": "", "log_dir": "logs"}


def start(env_name=ID, **flags):
    return uedlab.train(env_name=env_name, dry_run=True, num_workers=1, **SMALL | flags)


class Vault(gymnasium.Env):
    """Its prize needs 30 equal actions in a row, which random play never makes."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, prize=1.0, colour=0, info=None):
        self.prize, self.colour, self.info = prize, colour, info or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.streak, self.fuel = 0, 9.0
        return np.float32([0]), {}

    def step(self, action):
        self.streak = min(self.streak + 1, 99) * int(action)
        reward = self.prize * self.fuel if self.streak == 30 else 0.0
        return np.float32([self.streak]), reward, False, False, dict(self.info)


def short_vault(**values):
    return wrappers.TimeLimit(Vault(**values), 40)


@pytest.mark.parametrize(
    ("env_id", "flags"),
    [
        ("Acrobot-v1", {"max_episode_steps": 30}),
        ("Blackjack-v1", {}),
        ("Pendulum-v1", {"level_ranges": "{g: [5.0, 15.0]}", "max_episode_steps": 30}),
    ],
)
def test_an_id_plays_as_gymnasium_plays_it(env_id, flags):
    domain = uedlab.make_domain(env_id, flags | {"num_workers": 1})
    for seed in range(3):
        assert equal_moments(domain, domain.plain_player(), seed=seed) > 12


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_plays_as_a_new_one_does(mode):
    uedlab.register_vector_env(ID, lambda n: SyncVectorEnv([Countdown] * n, autoreset_mode=mode))
    domain = uedlab.make_domain(ID)
    for seed in range(3):
        assert equal_moments(domain, domain.plain_player(), seed=seed) > 36


class Tires(Countdown):
    """From its fifth episode on it pays nothing, which two plays of one level do not show."""

    episodes = 0

    def reset(self, **keywords):
        self.episodes += 1
        return super().reset(**keywords)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.episodes < 5), *rest


def test_an_env_that_plays_otherwise_when_it_is_used_again_is_refused():
    uedlab.register_env(ID, Tires)
    with pytest.raises(UserError, match=r"the reward is 0\.0, .* gives 1\.0"):
        start()


class Forgetful(SyncVectorEnv):
    def reset(self, **keywords):
        pending = self._autoreset_envs.copy()
        results = super().reset(**keywords)
        self._autoreset_envs = pending
        return results


@pytest.mark.parametrize("kind", [Forgetful, slow(partial(AsyncVectorEnv, shared_memory=False))])
def test_a_pending_autoreset_never_spoils_an_episode(kind):
    uedlab.register_vector_env(ID, lambda n: kind([Countdown] * n))
    domain = uedlab.make_domain(ID)
    assert not domain.takes_seeds
    with closing(domain.make_env(3)) as env:
        for seed in range(6):
            first = env.reset(np.arange(3), np.full((3, 1), seed))["observation"]
            steps = [env.step(np.zeros(3, int)) for _ in range(int(first.max()))]
            assert np.array_equal(steps[0].observations["observation"], first - 1)
    with pytest.raises(UserError, match="restarts by itself even after a `reset`"):
        start(method="plr")


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_a_normaliser_around_each_lane_is_refused(kind):
    def lane():
        return wrappers.NormalizeObservation(Countdown())

    uedlab.register_vector_env(ID, lambda n: kind([lane] * n))
    for use in (start, uedlab.make_domain(ID).for_testing):
        with pytest.raises(UserError, match="NormalizeObservation keeps statistics"):
            use()


@pytest.mark.parametrize(
    ("kind", "lane", "length"),
    [
        (SyncVectorEnv, Vault, 1000),
        (Unseeded, Vault, 1000),
        (SyncVectorEnv, lambda: wrappers.TimeLimit(Vault(), 1200), 1200),
    ],
)
def test_a_vector_envs_episodes_end_at_its_own_limit_or_ours(kind, lane, length, monkeypatch):
    monkeypatch.setattr(
        "uedlab.envs.adapters.gymnasium_ids.long_episodes._LONGEST_PROBED_EPISODE", 1500
    )
    uedlab.register_vector_env(ID, lambda n: kind([lane] * n))
    with closing(uedlab.make_domain(ID).make_env(2)) as env:
        env.reset(np.arange(2), np.zeros((2, 1)))
        cuts = [env.step(np.ones(2, int)).truncated.all() for _ in range(1300)]
    assert np.flatnonzero(cuts).tolist() == [length - 1]


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
@pytest.mark.parametrize(
    ("info", "verdict"),
    [
        ({"success": True}, 1),
        ({"success": 0.5}, 0),
        ({"success": True, "is_success": False}, 0),
        ({"success": "maybe"}, np.nan),
    ],
)
def test_success_is_a_verdict_too(mode, info, verdict):
    def lane():
        return wrappers.TimeLimit(Vault(info=info), 1)

    if mode:
        uedlab.register_vector_env(ID, lambda n: SyncVectorEnv([lane] * n, autoreset_mode=mode))
    else:
        uedlab.register_env(ID, lane)
    domain = uedlab.make_domain(ID)
    with closing(domain.make_env(1)) as env:
        env.reset(np.arange(1), np.zeros((1, 1)))
        rewards = env.step(np.zeros(1, int)).rewards
        np.testing.assert_equal(domain.judge_episodes(rewards, env.reported_successes()), [verdict])


@pytest.mark.parametrize(
    ("name", "apply", "cause"),
    [
        ("prize", None, None),
        ("prize", lambda env, prize: setattr(env.unwrapped, "prize", prize), None),
        ("prize", lambda env, prize: setattr(env, "prize", prize), "attribute 'prize' where no"),
        ("fuel", lambda env, fuel: setattr(env.unwrapped, "fuel", fuel), "changes no attribute"),
        ("colour", None, "attribute 'colour' where no"),
    ],
)
def test_a_range_is_refused_only_if_the_env_cannot_read_it(name, apply, cause):
    uedlab.register_env(ID, short_vault, apply)
    ranges = {name: [1.0, 2.0]}
    if cause:
        with pytest.raises(UserError, match=f"{name} has no effect .* {cause}"):
            start(level_ranges=ranges)
    else:
        assert name in start(level_ranges=ranges).settings["level_ranges"]


@pytest.mark.parametrize("kind", [SyncVectorEnv, slow(AsyncVectorEnv)])
def test_so_is_a_vector_envs(kind):
    def apply(env, lanes, **values):
        for name, column in values.items():
            row = np.array(env.get_attr(name), float)
            row[lanes] = column
            env.set_attr(name, row.tolist())

    uedlab.register_vector_env(ID, lambda n: kind([short_vault] * n), apply)
    with pytest.raises(UserError, match="colour has no effect"):
        start(level_ranges="{prize: [1.0, 2.0], colour: [1.0, 2.0]}")


@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_the_runs_seed_fixes_levels_that_are_drawn_from_global_generators(draw):
    functions = {"generate": lambda rng: {"prize": draw()}, "mutate": lambda *_: {"prize": draw()}}
    uedlab.register_env(ID, short_vault, **functions)
    domain = uedlab.make_domain(ID)

    def prizes(seed):
        rng = np.random.default_rng(seed)
        parents = domain.generate(2, rng)
        levels = [*parents, *domain.mutate(parents, 1, rng), *domain.mutate(parents, 1, rng)]
        return [domain.parameters_of(level)["prize"] for level in levels]

    assert prizes(0) == prizes(0) and len({*prizes(0), *prizes(1)}) == 12


def test_a_generator_that_no_seed_fixes_is_refused():
    uedlab.register_env(ID, Vault, generate=lambda _: {"prize": np.random.default_rng().random()})
    with pytest.raises(UserError, match="`generate` gave different levels from equal generators"):
        start()


def test_an_env_that_uses_jax_stays_out_of_forked_workers():
    jax = pytest.importorskip("jax")

    class Located(Vault):
        def reset(self, **keywords):
            return np.float32([os.getpid() == here]), super().reset(**keywords)[1]

    class InJax(Located):
        def step(self, action):
            return super().step(jax.numpy.abs(action))

    here = os.getpid()
    for kind in (Located, InJax):
        uedlab.register_env(f"{kind.__name__}-v0", lambda kind=kind: wrappers.TimeLimit(kind(), 9))
        domain = uedlab.make_domain(f"{kind.__name__}-v0", {"num_workers": 2})
        with closing(domain.make_env(2)) as env:
            is_here = env.reset(np.arange(2), np.zeros((2, 1)))["observation"].all()
        assert is_here == (kind is InJax)


class Players:
    possible_agents = ("red", "blue")

    def observation_space(self, agent):
        return spaces.Discrete(2)

    action_space = observation_space


class PaysEach(Vault):
    def step(self, action):
        return np.float32([0]), {"red": 1, "blue": 0}, False, False, {}


@pytest.mark.parametrize(
    ("register", "make"),
    [
        (uedlab.register_env, Players),
        (uedlab.register_env, PaysEach),
        (uedlab.register_vector_env, lambda lanes: Players()),
    ],
)
def test_several_agents_are_refused_in_plain_words(register, make):
    register(ID, make)
    with pytest.raises(UserError, match=r"Multi-agent environments.* are not supported"):
        start()


def test_errors_point_the_way():
    with pytest.raises(UserError, match="write `module:id`"):
        start("highway-v0")
    with pytest.raises(UserError, match=r"unexpected keyword argument 'length'.*`apply\(env"):
        start("CartPole-v1", level_ranges="{length: [0.25, 1.0]}")


@pytest.mark.parametrize("kind", ["game", "env", "vector_env", "jax_env"])
def test_the_example_in_each_registration_call_trains(kind):
    if kind == "jax_env":
        pytest.importorskip("jax")
    text = getattr(uedlab, f"register_{kind}").__doc__
    source = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    exec(source, {})
    env_id = re.search(r'"(\w+-v0)"', source)[1]
    flags = {"num_workers": 1, "fuse": "none", "screenshot_interval": 0}
    assert uedlab.train(env_name=env_id, num_env_steps=256, **SMALL | flags).counters.cycles == 2
