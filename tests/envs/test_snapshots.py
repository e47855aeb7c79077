"""A restored episode plays on as the saved one does, in every env that can restore."""

import itertools
from contextlib import closing
from functools import partial
from typing import ClassVar

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import uedlab
from uedlab.envs.random_play import random_actions
from uedlab.envs.snapshots import packed, unpack


def test_rows_of_any_types_come_back_in_other_lanes():
    arrays = [np.array([[0.5, 1.5], [2.5, 3.5]]), np.array([True, False])]
    others = [np.zeros((3, 2)), np.zeros(3, bool)]
    unpack(packed(arrays, np.array([0])), others, np.array([2]))
    assert others[0].tolist() == [[0, 0], [0, 0], [0.5, 1.5]]
    assert others[1].tolist() == [False, False, True]


def drifting_game():
    def step(state, action):
        state[0] += action + np.random.random()
        return state[0], False, None

    uedlab.register_game(
        "Drift-v0",
        generate=lambda rng: rng.random(1),
        reset=lambda level: level.copy(),
        step=step,
        observe=lambda state: state.copy(),
        action_space=spaces.Discrete(2),
        max_steps=12,
    )
    return "Drift-v0"


def drifting_jax_env():
    jax = pytest.importorskip("jax")

    def step(key, state, action):
        place = state["place"] + action + jax.random.uniform(key)
        return place, state | {"place": place}, place[0], False, {}

    uedlab.register_jax_env(
        "JaxDrift-v0",
        generate=lambda key: jax.random.uniform(key, (1,)),
        reset=lambda key, level: (level, {"place": level, "key": key}),
        step=step,
        action_space=spaces.Discrete(2),
        max_steps=12,
    )
    return "JaxDrift-v0"


class Drift(gymnasium.Env):
    observation_space = spaces.Box(0, 99, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.places = [0.0]
        return np.float32([0]), {}

    def step(self, action):
        self.places.append(self.places[-1] + action + self.gust())
        return np.float32(self.places[-1:]), self.places[-1], False, len(self.places) > 12, {}

    def gust(self):
        return self.np_random.random()


class GlobalDrift(Drift):
    def gust(self):
        return np.random.random()


class HiddenDrift(Drift):
    """A copy of its attributes misses what a closure holds."""

    def reset(self, *, seed=None, options=None):
        gusts = itertools.count()
        self.gust = lambda: next(gusts)
        return super().reset(seed=seed)


class WildDrift(Drift):
    def gust(self):
        return np.random.default_rng().random()


class PhasedDrift(Drift):
    """Its phase is a method, and its generator lies inside another object."""

    def reset(self, *, seed=None, options=None):
        self.phase = self.early
        self.parts = {"wind": np.random.default_rng(seed)}
        return super().reset(seed=seed)

    def gust(self):
        return self.phase() + self.parts["wind"].random()

    def early(self):
        if len(self.places) == 3:
            self.phase = self.late
        return 0

    def late(self):
        return 1


class BriefDrift(Drift):
    """Most of its episodes end at once, and a closure holds its place."""

    def __init__(self):
        place = [0]
        self.place = lambda: place

    def reset(self, *, seed=None, options=None):
        self.place()[0] = 0
        return super().reset(seed=seed)

    def step(self, action):
        self.place()[0] += 1
        return np.float32(self.place()), 0, action == 1, self.place()[0] > 12, {}


class LoggedDrift(Drift):
    """It holds a list that is the user's."""

    users_list: ClassVar = []

    def __init__(self):
        self.log = self.users_list


def registered(kind):
    uedlab.register_env(f"{kind.__name__}Env-v0", kind)
    return f"{kind.__name__}Env-v0"


LUCKY = [drifting_game, drifting_jax_env]
LUCKY += [partial(registered, Drift), partial(registered, GlobalDrift)]
LUCKY += [partial(registered, PhasedDrift)]
BUILT_IN = ["MultiGrid-GoalLastAdversarialEnv60-v0", "KeyMaze-13-v0", "MountainCar-v0"]
REPLAYED = ["LunarLander-v3", partial(registered, HiddenDrift)]


@pytest.mark.usefixtures("own_domains")
@pytest.mark.parametrize(
    ("kind", "restores", "is_copied"),
    [
        (Drift, True, True),
        (HiddenDrift, True, False),
        (WildDrift, False, False),
        (PhasedDrift, True, True),
        (BriefDrift, True, False),
        (LoggedDrift, True, False),
    ],
)
def test_a_check_decides_how_a_gymnasium_env_is_saved(kind, restores, is_copied):
    with closing(uedlab.make_domain(registered(kind)).make_env(1)) as env:
        assert (env.restores, env.copy_bytes > 0) == (restores, is_copied)


@pytest.mark.usefixtures("own_domains")
@pytest.mark.parametrize("register", LUCKY)
def test_luck_is_drawn_anew_on_request(register):
    domain = uedlab.make_domain(register())
    rng = np.random.default_rng(0)
    lanes = np.arange(4)
    with closing(domain.make_env(4)) as env:
        env.reset(lanes, domain.generate(4, rng))
        copies = env.snapshot(lanes[:1]).repeat(4, axis=0)
        env.restore(lanes, copies)
        assert len(set(env.step(np.zeros(4, int)).rewards)) == 1
        env.restore(lanes, copies, rng)
        assert len(set(env.step(np.zeros(4, int)).rewards)) == 4


@pytest.mark.usefixtures("own_domains")
@pytest.mark.parametrize("env_id", [*BUILT_IN, *LUCKY, *REPLAYED])
def test_a_restored_episode_plays_on_alike_in_another_env(env_id):
    domain = uedlab.make_domain(env_id() if callable(env_id) else env_id)
    rng = np.random.default_rng(0)
    lanes = np.arange(4)
    with closing(domain.make_env(4)) as env, closing(domain.make_env(6)) as other:
        assert env.restores
        env.reset(lanes, domain.generate(4, rng))
        other.reset(np.arange(6), domain.generate(6, rng))
        running = np.ones(4, bool)
        for _ in range(5):
            step = env.step(random_actions(env.action_space, 4, rng))
            running &= ~step.done
        lanes = lanes[running]
        assert len(lanes)

        restored = other.restore(lanes + 2, env.snapshot(lanes))
        for name, rows in step.observations.items():
            assert np.array_equal(restored[name], rows[lanes])
        while len(lanes):
            actions = random_actions(env.action_space, 6, rng)
            step, again = env.step(actions[2:]), other.step(actions)
            for name, rows in step.observations.items():
                assert np.array_equal(again.observations[name][lanes + 2], rows[lanes])
            for column, copy in zip(step[1:], again[1:], strict=True):
                assert np.array_equal(copy[lanes + 2], column[lanes])
            lanes = lanes[~step.done[lanes]]
