"""The wrappers hand each level to its env, and refuse an env that would ignore it."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import NormalizeObservation
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor

import uedlab
from uedlab import Curriculum, UserError

LANES = 3
KINDS = ("sync", "async", "dummy", "subproc")
GRAVITY = {"g": [1.0, 20.0]}


def wrap(make, curriculum, kind="sync", mode=AutoresetMode.SAME_STEP, **keywords):
    makers = make if isinstance(make, list) else [make] * LANES
    keywords["outcome"] = lambda *_: True
    if kind == "dummy":
        return uedlab.CurriculumVecEnv(vec_env.DummyVecEnv(makers), curriculum, **keywords)
    if kind == "subproc":
        venv = vec_env.SubprocVecEnv(makers, "fork")
        return uedlab.CurriculumVecEnv(venv, curriculum, **keywords)
    vector = SyncVectorEnv if kind == "sync" else AsyncVectorEnv
    return uedlab.CurriculumWrapper(vector(makers, autoreset_mode=mode), curriculum, **keywords)


def over(ranges):
    return Curriculum(ranges=ranges, rule="mixed_dr", seed=0)


def pendulum():
    return gymnasium.make("Pendulum-v1", max_episode_steps=3)


def set_gravity(env, g):
    env.unwrapped.g = g


class Blank(gymnasium.Env):
    """Shows nothing, and pays nothing, for five steps."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    resets = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.age = 0
        return np.float32([self.begin(options) if options else 0]), {}

    def begin(self, options):
        return 0

    def pay(self, action):
        return 0.0

    def step(self, action):
        self.age += 1
        return np.float32([0]), self.pay(action), self.age == 5, False, {}


class Door(Blank):
    """Pays its level for an action that random play never takes."""

    def begin(self, options):
        self.prize = options["level"]["g"]
        return 0

    def pay(self, action):
        return self.prize if action == 7 else 0.0


class Noisy(Blank):
    """Shows its level under noise that no seed fixes."""

    def begin(self, options):
        self.place = dict(options)["level"]["g"] + np.random.default_rng().normal()
        return self.place


class NoisyAndDeaf(Blank):
    def begin(self, options):
        self.place = np.random.default_rng().normal()
        return self.place


class Forgets(Blank):
    def begin(self, options):
        self.prize = options["level"]
        return 0


class Menu(Blank):
    """Only one of its tasks has a size."""

    def begin(self, options):
        level = options.pop("level")
        return level["size"] if level["task"] == "c" else -ord(level["task"])


class SetsItOnItself(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        if options:
            self.g = options["level"]["g"]
        return super().reset(seed=seed)


class DropsOptions(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [*((kind, "SameStep") for kind in KINDS), ("sync", "NextStep"), ("async", "NextStep")],
)
def test_apply_sets_each_episodes_level(kind, mode):
    curriculum = over(GRAVITY)
    envs = wrap(pendulum, curriculum, kind, mode, apply=lambda env, g: set_gravity(env, g))
    played = set()
    with closing(envs):
        envs.reset()
        for _ in range(12):
            gravities = list(envs.unwrapped.get_attr("g"))
            assert gravities == [level["g"] for level in curriculum.levels(envs.ids)]
            played.update(gravities)
            envs.step(np.zeros((LANES, 1), np.float32))
    assert len(played) >= 3 * LANES


@pytest.mark.parametrize("arguments", [{"num_tasks": 9}, {"generate": lambda rng: rng.random()}])
def test_an_id_or_a_bare_level_is_applied_whole(arguments):
    curriculum = Curriculum(**arguments, seed=0)
    envs = wrap(pendulum, curriculum, apply=set_gravity)
    envs.reset()
    levels = curriculum.levels(envs.ids) if "generate" in arguments else envs.ids.tolist()
    assert list(envs.unwrapped.get_attr("g")) == levels


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (None, r"never reads options\['level'\].*apply="),
        (
            lambda env, g: setattr(env, "g", g),
            "ignores the range g.*'g' where no step or reset reads it",
        ),
        (lambda env, gravity: None, "`apply` failed.*unexpected keyword argument 'g'"),
    ],
)
def test_a_stock_env_that_misses_its_levels_is_refused(kind, apply, cause):
    envs = wrap(pendulum, over(GRAVITY), kind, apply=apply)
    with closing(envs), pytest.raises(UserError, match=cause):
        envs.reset()


def overwritten(env, g):
    env.unwrapped.state = np.array([g, 0])


@pytest.mark.parametrize(
    ("make", "ranges", "apply", "cause"),
    [
        (pendulum, GRAVITY, overwritten, "ignores the range g"),
        (pendulum, GRAVITY | {"m": [1, 5]}, lambda env, g, m: set_gravity(env, g), "the range m"),
        (
            lambda: gymnasium.make("CartPole-v1"),
            {"mass": [0.5, 2.0]},
            lambda env, mass: setattr(env.unwrapped, "masscart", mass),  # but not the total mass
            "'masscart' where no step or reset reads it",
        ),
        (lambda: Monitor(NormalizeObservation(pendulum())), GRAVITY, overwritten, "the range g"),
        (lambda: SetsItOnItself(pendulum()), GRAVITY, None, "'g' where no step or reset reads it"),
        (lambda: DropsOptions(Door()), GRAVITY, None, "never reads"),
        ([Door, Door, Blank], GRAVITY, None, "never reads"),
        (NoisyAndDeaf, GRAVITY, None, "never reads"),
        (Forgets, GRAVITY, None, "'prize' where no step or reset reads it"),
        (Door, GRAVITY | {"task": ["a", "b"]}, None, "ignores the range task"),
    ],
)
def test_each_way_to_lose_a_level_is_refused(make, ranges, apply, cause):
    with pytest.raises(UserError, match=cause):
        wrap(make, over(ranges), apply=apply).reset()


def test_ignored_tasks_and_generated_levels_are_refused():
    with pytest.raises(UserError, match=r"never reads options\['task'\]"):
        wrap(pendulum, Curriculum(9), task_option="task").reset()
    with pytest.raises(UserError, match="ignores its level"):
        wrap(Forgets, Curriculum(generate=lambda rng: rng.random())).reset()


@pytest.mark.parametrize("kind", ["sync", "dummy"])
@pytest.mark.parametrize(
    ("make", "arguments"),
    [
        (Door, {"ranges": GRAVITY}),
        (Noisy, {"ranges": GRAVITY}),
        (Menu, {"ranges": {"task": ["a", "b", "c", "d", "e"], "size": [1, 9]}}),
        (Door, {"generate": lambda _: {"g": 1}}),
    ],
)
def test_an_env_that_uses_its_levels_is_taken_however_little_shows(kind, make, arguments):
    envs = wrap(make, Curriculum(**arguments, seed=0), kind)
    envs.reset()
    for _ in range(5):
        envs.step(np.zeros(LANES, int))
    assert envs.curriculum.stats()["episodes"] == LANES


def test_lanes_on_one_id_each_get_their_own_options():
    curriculum = Curriculum(generate=lambda _: {"task": "c", "size": 4}, capacity=1, seed=0)
    curriculum.update(curriculum.sample(1), [1])
    envs = wrap([Menu] * 9, curriculum)
    assert envs.reset()[0].ravel().tolist() == [4] * 9
    assert len(set(envs.ids)) < 9


def test_the_trial_leaves_every_random_stream_alone():
    global_draw = np.random.RandomState(0).random()
    curriculum = over(GRAVITY)
    envs = wrap(pendulum, curriculum, apply=set_gravity)
    envs.unwrapped.reset(seed=5)
    observations, _ = envs.reset()
    plain = SyncVectorEnv([pendulum] * LANES)
    plain.reset(seed=5)
    assert observations.tolist() == plain.reset()[0].tolist()
    untried = over(GRAVITY)
    assert curriculum.levels(envs.ids) == untried.levels(untried.sample(LANES))
    assert np.random.random() == global_draw


class DrawsGlobally(Blank):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0] + np.random.random(), {}


class SeedUnderNoise(Blank):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0] + self.np_random.random() + np.random.random(), {}


def test_ids_as_seeds_must_decide_something_in_a_random_start():
    with pytest.raises(UserError, match="starts differently from the same seed"):
        wrap(DrawsGlobally, Curriculum(9)).reset()
    envs = wrap(SeedUnderNoise, Curriculum(9))
    envs.reset()
    assert list(envs.unwrapped.get_attr("np_random_seed")) == envs.ids.tolist()


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [({"apply": "g"}, "must be a function"), ({"apply": max, "task_option": "a"}, "either apply")],
)
def test_a_wrong_apply_is_named(keywords, cause):
    with pytest.raises(UserError, match=cause):
        wrap(pendulum, over(GRAVITY), **keywords)


def test_an_env_that_shows_its_level_at_once_has_no_attribute_read():
    reads = []

    class Large:
        def __reduce__(self):
            reads.append(self)
            return tuple, ()

    class Showing(Blank):
        data = Large()

        def begin(self, options):
            return options["level"]["g"]

    with closing(wrap(Showing, over(GRAVITY))) as envs:
        observations, _ = envs.reset()
    assert (observations >= 1).all()
    assert reads == []
