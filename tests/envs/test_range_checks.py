"""`train` and the wrappers refuse a range that cannot matter, or that is not one lane's own."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv
from gymnasium.wrappers import TimeLimit
from stable_baselines3.common.vec_env import DummyVecEnv
from test_start_up import ID, start

import uedlab
from uedlab import UserError

pytestmark = pytest.mark.usefixtures("own_domains")
RANGE = [1.5, 2.5]


class Referee:
    """It points back at its env, so it holds every one of the env's values."""

    def __init__(self, env):
        self.env = env

    def bonus(self):
        return self.env.medal


class Kite(gymnasium.Env):
    """Only `mass` shows under random play, which never lands."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)
    mass = wind = gust = rain = colour = prize = medal = 1.0
    has_wind = False
    weather = "dry"

    def __init__(self, config=None):
        self.config = {"mass": 1.0} if config is None else config
        self.referee = Referee(self)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.has_landed = False
        return np.float32([0]), {}

    def step(self, action):
        self.has_landed = bool(action == 7)
        height = self.mass * self.config["mass"] + self._gusts()
        if self.has_wind and not self.has_landed:
            height += self.wind
        if self.weather in ("wet", "stormy"):
            height -= self._wetness()
        reward = self.prize + self.referee.bonus() if self.has_landed else 0.0
        return np.float32([height]), reward, False, False, {}

    def _gusts(self):
        if not self.has_wind:
            return 0.0
        return self.gust

    def _wetness(self):
        return self.rain

    def render(self):
        return np.full((2, 2, 3), self.colour, np.uint8)


def kite(kind=Kite, **keywords):
    return TimeLimit(kind(**keywords), 6)


def set_values(env, **values):
    vars(env.unwrapped).update(values)


def train(make, apply, ranges):
    uedlab.register_env(ID, make, apply)
    start(method="dr", level_ranges=ranges, num_workers=2)


def wrap(make, apply, ranges, vector=SyncVectorEnv):
    curriculum = uedlab.Curriculum(ranges=ranges, rule="mixed_dr", seed=0)
    kind = uedlab.CurriculumVecEnv if vector is DummyVecEnv else uedlab.CurriculumWrapper
    envs = kind(vector([make] * 2), curriculum, apply=apply, outcome=lambda *_: True)
    try:
        envs.reset()
    finally:
        envs.close()


each_use = pytest.mark.parametrize("use", [train, wrap, partial(wrap, vector=DummyVecEnv)])


@pytest.mark.parametrize("use", [train, wrap])
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("wind", "while 'has_wind' is False"),
        ("gust", "while 'has_wind' is False"),
        ("rain", "while 'weather' is 'dry'"),
        ("colour", "where no step or reset reads it"),
    ],
)
def test_a_range_that_is_switched_off_or_only_drawn_is_refused(use, name, cause):
    with pytest.raises(UserError, match=f"attribute '{name}'.*{cause}"):
        use(kite, set_values, {name: RANGE})


@pytest.mark.parametrize("use", [train, wrap])
@pytest.mark.parametrize("name", ["prize", "medal"])
def test_a_range_that_only_skill_reaches_is_taken_and_named(use, name, capsys):
    use(kite, set_values, {name: RANGE, "mass": RANGE})
    printed = capsys.readouterr().err
    assert f"{name} changed no random episode" in printed
    assert "mass changed" not in printed


@pytest.mark.parametrize("use", [train, wrap])
@pytest.mark.parametrize("switch", [[False, True], [True, False]])
def test_another_range_may_switch_a_range_on(use, switch, capsys):
    use(kite, set_values, {"wind": RANGE, "has_wind": switch})
    assert "has_wind changed" not in capsys.readouterr().err


def test_the_landers_wind_needs_its_switch():
    pytest.importorskip("Box2D")
    flags = {"method": "dr", "level_ranges": {"wind_power": [0.0, 20.0]}, "max_episode_steps": 9}
    with pytest.raises(UserError, match="while 'enable_wind' is False"):
        start("LunarLander-v3", **flags)
    assert start("LunarLander-v3", **flags, env_kwargs={"enable_wind": True}).settings


def scale_mass(env, mass):
    env.unwrapped.mass *= mass


def scale_config(env, mass):
    env.unwrapped.config["mass"] += mass


@each_use
@pytest.mark.parametrize("apply", [scale_mass, scale_config])
def test_an_apply_that_compounds_is_refused(use, apply):
    with pytest.raises(UserError, match=r"not `mass \*= scale`"):
        use(kite, apply, {"mass": RANGE})


def test_an_apply_may_draw_at_random_and_count_its_calls():
    rng = np.random.default_rng(0)

    def apply(env, mass):
        env.unwrapped.mass = mass + rng.random()
        env.unwrapped.prize += 1
        calls.append(mass)

    calls = []
    wrap(kite, apply, {"mass": RANGE})
    assert len(calls) > 2


def set_on_class(env, mass):
    type(env.unwrapped).mass = mass


@each_use
@pytest.mark.parametrize("place", ["class", "dict"])
def test_a_value_that_the_lanes_share_is_refused(use, place):
    make = partial(kite, type("Own", (Kite,), {}), config={"mass": 1.0})
    apply = {
        "class": set_on_class,
        "dict": lambda env, mass: env.unwrapped.config.update(mass=mass),
    }
    with pytest.raises(UserError, match="share their levels"):
        use(make, apply[place], {"mass": RANGE})


def test_lanes_in_processes_of_their_own_may_set_their_class():
    wrap(kite, set_on_class, {"mass": RANGE}, AsyncVectorEnv)
    assert Kite.mass == 1


class Kites(VectorEnv):
    """A native vector env, with one seed for all its lanes."""

    single_observation_space = Kite.observation_space
    single_action_space = Kite.action_space

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.mass = np.ones(num_envs)
        self.colour = np.ones(num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return np.zeros((self.num_envs, 1), np.float32), {}

    def step(self, actions):
        self.age += 1
        # How many numbers this takes from the shared generator depends on every lane's mass.
        heights = self.mass + self.np_random.poisson(self.mass)
        flags = np.zeros(self.num_envs, bool)
        return np.float32(heights)[:, None], heights, flags, flags | (self.age % 7 == 6), {}


def set_lanes(name, env, lanes, mass):
    getattr(env, name)[lanes] = mass


@pytest.mark.parametrize(
    ("apply", "cause"),
    [
        (partial(set_lanes, "mass"), None),
        (partial(set_lanes, "colour"), "no effect"),
        (lambda env, lanes, mass: env.mass.fill(mass[0]), "share their levels"),
        (lambda env, lanes, mass: np.multiply.at(env.mass, lanes, mass), "builds on"),
    ],
)
def test_a_native_vector_envs_apply_must_set_its_lanes_alone(apply, cause):
    uedlab.register_vector_env(ID, Kites, apply)
    if cause:
        with pytest.raises(UserError, match=cause):
            start(level_ranges={"mass": RANGE})
    else:
        assert start(level_ranges={"mass": RANGE}).settings["method"] == "auto"


def test_so_must_that_of_a_vector_of_single_envs():
    def apply(env, lanes, mass):
        env.set_attr("mass", float(mass[0]))

    uedlab.register_vector_env(ID, lambda lanes: SyncVectorEnv([kite] * lanes), apply)
    with pytest.raises(UserError, match="share their levels"):
        start(level_ranges={"mass": RANGE})
