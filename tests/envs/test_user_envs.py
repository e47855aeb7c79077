"""Environments as users write them: their faults, spellings, verdicts and pictures."""

import itertools
import json
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support import close

import uedlab
from uedlab.envs.adapters.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.checker import check_domain
from uedlab.runs.folder import NEEDED_TO_PLAY, require_plugins
from uedlab.training.resolve import resolve
from uedlab.util.env_values import warn_once
from uedlab.util.errors import SimulatorFailed
from uedlab.util.plugins import load_plugins

ID, LANE, LEVEL, ACTION = "lab/Own-v0", np.arange(1), np.array([[7.0]]), np.zeros(1, int)
_numbers = itertools.count()


class Own(gymnasium.Env):
    """Three steps. `gives` replaces parts of what `step` returns."""

    observation_space = spaces.Dict(place=spaces.Box(0, 1, (2,)), door=spaces.Discrete(3))
    action_space = spaces.Discrete(2)

    def __init__(self, **gives):
        self.gives = gives

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock, self.seen = 0, {"place": self.np_random.random(2), "door": 0}
        return self.seen, {}

    def step(self, action):
        self.clock += 1
        usual = {
            "seen": self.seen,
            "reward": 1.0,
            "ends": self.clock == 3,
            "late": False,
            "info": {},
        }
        return tuple(self.gives.get(name, value) for name, value in usual.items())


@pytest.fixture
def register(monkeypatch):
    def register(make, **more):
        spec = gymnasium.envs.registration.EnvSpec(ID, make, **more)
        monkeypatch.setitem(gymnasium.registry, ID, spec)

    warn_once.cache_clear()
    return register


def one_lane(env_id=ID, **settings):
    return closing(uedlab.make_domain(env_id, settings).make_env(1))


def registered(make):
    uedlab.register_env(env_id := f"Made{next(_numbers)}-v0", make)
    return env_id


@pytest.fixture(autouse=True)
def forget_registered_domains(monkeypatch):
    domains = uedlab.envs.registry.domains
    for name in ("_values", "_sources", "by_env_id"):
        monkeypatch.setattr(domains, name, dict(getattr(domains, name)))


TYPED = {"a": False, "b": 3, "c": 1e-5, "d": ["x", 2], "e": "3", "f": None, "g": {1: "no"}}
WRITTEN = "{b: 3, a: false, c: 1e-5, d: [x, 2], e: '3', f: null, g: {1: 'no'}}"


def test_env_kwargs_keep_their_types_however_they_are_given():
    Path("own.yaml").write_text(f"env_kwargs: {WRITTEN}\n")
    made = []
    env_id = registered(lambda **given: made.append(given) or Own())
    ways = {"env_kwargs": TYPED}, {"env_kwargs": WRITTEN}, {"config": "own.yaml"}
    stored = {
        resolve({"env_name": env_id, "num_workers": 1, **way}).settings["env_kwargs"]
        for way in ways
    }
    assert len(stored) == 1
    assert {json.dumps(given, sort_keys=True) for given in made} == {json.dumps(TYPED)}


def test_env_kwargs_hold_for_the_training_id_only():
    settings = {"env_name": "FrozenLake-v1", "env_kwargs": "{map_name: 8x8}"}
    with one_lane("FrozenLake-v1", **settings) as own, one_lane("CartPole-v1", **settings):
        assert own.observation_space["observation"].n == 64


@pytest.mark.parametrize("value", ["size", "{size:3}", "[1]", {"make": print}])
def test_bad_env_kwargs_are_named(value):
    with pytest.raises(ValueError, match="--env_kwargs"):
        GymnasiumSettings(env_kwargs=value)


@pytest.mark.parametrize(
    ("gives", "message"),
    [
        ({"reward": np.nan}, "reward is not finite"),
        ({"reward": None}, "reward must be one number"),
        ({"reward": np.ones(2)}, "reward must be one number"),
        ({"seen": None}, "got None"),
        ({"seen": {"door": 0}}, "lacks 'place'"),
        ({"seen": {"door": None, "place": [0, 0]}}, "'door' must be numbers"),
        ({"seen": {"door": np.nan, "place": [0, 0]}}, "'door' is not finite"),
        ({"seen": {"door": 0, "place": [0, np.inf]}}, "'place' is not finite"),
        ({"seen": {"door": 0, "place": [0, None]}}, "'place' is not finite"),
        ({"seen": {"door": 0, "place": [0]}}, r"'place' has shape \(1,\)"),
    ],
)
def test_a_bad_value_stops_play_and_is_named(register, gives, message):
    register(lambda: Own(**gives))
    with one_lane() as env, pytest.raises(SimulatorFailed, match=message):
        env.reset(LANE, LEVEL)
        env.step(ACTION)
    with pytest.raises(uedlab.UserError, match=message):
        resolve({"env_name": ID, "num_workers": 1})


def test_arrays_of_one_number_are_that_number(register):
    seen = {"door": np.array([2]), "place": [[0.5, 1]]}
    register(lambda: Own(seen=seen, reward=np.array([0.25]), ends=np.array([True])))
    with one_lane() as env:
        env.reset(LANE, LEVEL)
        step = env.step(ACTION)
    assert (step.observations["door"][0], step.rewards[0], step.done[0]) == (2, 0.25, True)


class Global(Own):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=self.draw())

    def draw(self):
        return np.random.randint(10**9)


class Unseeded(Global):
    def draw(self):
        return int(np.random.default_rng().integers(10**9))


class Keywords(Own):
    def reset(self, **keywords):
        return super().reset(**keywords)


class HandsOn(gymnasium.Wrapper):
    def reset(self, **keywords):
        return self.env.reset(**keywords)


class TakesNothing(gymnasium.Wrapper):
    def reset(self):
        return self.env.reset()


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (Global, None),
        (Unseeded, "same seed"),
        (Own, None),
        (Keywords, None),
        (lambda: HandsOn(Keywords()), None),
        (lambda: TakesNothing(Own()), None),
    ],
)
def test_training_warns_of_what_it_can_survive(register, capsys, make, warning):
    resolve({"env_name": registered(make), "num_workers": 1})
    said = capsys.readouterr().err
    assert warning in said if warning else "warning" not in said


def test_the_checker_compares_first_observations(register):
    register(lambda: Unseeded(seen={"door": 0, "place": np.zeros(2)}))
    findings = check_domain(uedlab.make_domain(ID, {"num_workers": 1}))
    assert [one.name for one in findings if one.outcome == "FAILED"] == ["repeatable"]


def test_the_ends_of_ranges_are_tried(register, capsys):
    register(lambda size: Own(reward=1 / size))
    flags = {"env_name": ID, "num_workers": 1}
    for method, bounds in (("dr", "[0, 4]"), ("accel", "[0.0, 4.0]")):
        with pytest.raises(uedlab.UserError, match=r"(?s)fails at size = 0.*ZeroDivisionError"):
            resolve(flags | {"method": method, "level_ranges": f"{{size: {bounds}}}"})
    resolve(flags | {"method": "dr", "level_ranges": "{size: [0.0, 4.0]}"})
    assert "fails at size = 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("info", "threshold", "solved_return", "outcome"),
    [
        ({"is_success": np.float32(1)}, None, None, 1),
        ({"is_success": False}, 2, None, 0),
        ({"is_success": False}, None, 2, 1),
        ({}, 2, None, 1),
        ({}, None, None, np.nan),
    ],
)
def test_who_judges_success(register, info, threshold, solved_return, outcome):
    register(lambda: Own(info=info), reward_threshold=threshold)
    domain = uedlab.make_domain(ID, {"solved_return": solved_return})
    with closing(domain.make_env(1)) as env:
        env.reset(LANE, LEVEL)
        total = sum(env.step(ACTION).rewards for _ in range(4))
        np.testing.assert_equal(domain.judge_episodes(total, env.reported_successes()), [outcome])
        env.reset(LANE, LEVEL)
        assert np.isnan(env.reported_successes()).all()
    assert domain.has("solved") != np.isnan(outcome)


class Canvas(Own):
    """It can draw only if it was told so when it was made, and lists no render modes."""

    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode
        self.canvas = np.ones((4, 4, 3), np.uint8) if render_mode else None

    def render(self):
        return self.canvas * self.clock


class Listed(Canvas):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012


@pytest.mark.parametrize("make", [Canvas, Listed, lambda render_mode: Listed(render_mode)])
def test_an_env_that_needs_its_render_mode_early_draws(register, make):
    register(make)
    with one_lane() as env:
        for _ in range(2):
            env.reset(LANE, LEVEL)
            for clock in (1, 2):
                env.step(ACTION)
                close(env.render(0), np.full((4, 4, 3), clock))


def test_an_env_with_no_pictures_draws_none():
    with one_lane(registered(lambda: Own())) as env:
        env.reset(LANE, LEVEL)
        assert env.render(0) is None


@pytest.mark.filterwarnings("ignore:.*unversioned")
@pytest.mark.parametrize("env_id", ["lab/Own", f"json:{ID}"])
def test_gymnasiums_spellings_of_an_id(register, env_id):
    register(Own)
    with one_lane(env_id) as env:
        assert env.observation_space == Own.observation_space


def test_a_stored_id_imports_only_installed_packages():
    def require(env_id):
        require_plugins({"args": {"env_name": env_id}}, NEEDED_TO_PLAY, Path("run"))

    require("yaml.cyaml:Own-v0")
    with pytest.raises(uedlab.UserError, match="needs the module 'beside_the_run'"):
        require("beside_the_run:Own-v0")
    with pytest.raises(uedlab.UserError, match="cannot import beside_the_run"):
        uedlab.make_domain("beside_the_run:Own-v0")


@pytest.mark.parametrize(("door", "problem"), [(3, "outside Discrete"), (0.5, "cannot hold")])
def test_a_value_that_the_student_would_misread_is_refused(register, door, problem):
    register(lambda: Own(seen={"door": door, "place": [0, 0]}, ends=False))
    with pytest.raises(uedlab.UserError, match=problem):
        resolve({"env_name": ID, "num_workers": 1})


def test_a_plugin_imports_its_sibling_and_spawned_workers_get_its_id(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("uedlab.util.workers._START_METHOD", "spawn")
    Path("mine").mkdir()
    Path("mine/own_pole.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv")
    Path("mine/own_ids.py").write_text(
        "import gymnasium, own_pole\ngymnasium.register('OwnPole-v0', 'own_pole:CartPoleEnv')"
    )
    load_plugins(["mine/own_ids.py"])
    try:
        with closing(uedlab.make_domain("OwnPole-v0", {"num_workers": 2}).make_env(2)) as env:
            seen = env.reset(np.arange(2), LEVEL.repeat(2, axis=0))["observation"]
    finally:
        del gymnasium.registry["OwnPole-v0"]
    close(seen[1], gymnasium.make("CartPole-v1").reset(seed=7)[0])
