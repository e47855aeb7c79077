"""Ranges mean the same under every adapter: each kind of range, with each method and a probe."""

import csv
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from support import ROOT, assert_same, rows

import uedlab
from uedlab.envs.checker import check_domain
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.trials import settings_for
from uedlab.runs.folder import RunFolder
from uedlab.sampling.level_space import LevelSpace
from uedlab.sampling.range_text import ranges_in, read_ranges
from uedlab.util.sections import Settings

pytestmark = pytest.mark.usefixtures("own_domains")
DIALS = "Dials-v0"
RANGES = {
    "speed": {"low": 1.0, "high": 3.0, "nominal": 2},
    "count": [2, 5],
    "scale": {"low": 0.01, "high": 100.0, "log": True},
    "gear": [1, 2, 4],
}
DEFAULTS = {"speed": 1.0, "count": 2, "scale": 1.0, "gear": 1, "idle": 0.0}
ACTIONS = spaces.Discrete(2)
SMALL = {
    "num_envs": 8,
    "num_steps": 16,
    "num_mini_batch": 2,
    "num_env_steps": 256,
    "recurrent_agent": False,
    "network_width": 16,
    "fuse": "none",
    "num_threads": 1,
    "num_workers": 1,
    "test_env_names": "",
    "final_episodes": 0,
    "final_videos": False,
    "screenshot_interval": 0,
    "log_interval": 1,
    "log_dir": "logs",
}


class Dials(gymnasium.Env):
    """It shows its four values. Its one step is rewarded with the speed."""

    observation_space = spaces.Box(0, 999, (4,))
    action_space = ACTIONS

    def __init__(self, config=None):
        self.config = DEFAULTS | (config or {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = np.float32([self.config[name] for name in RANGES])
        return self.shown, {}

    def step(self, action):
        return self.shown, float(self.shown[0]), True, False, {}


def as_constructor():
    def make(speed=1.0, count=2, scale=1.0, gear=1, idle=0.0):
        return Dials({"speed": speed, "count": count, "scale": scale, "gear": gear})

    uedlab.register_env(DIALS, make)


def as_config():
    uedlab.register_env(DIALS, Dials)


def as_vector():
    def apply(env, lanes, idle=None, **columns):
        for row, lane in enumerate(lanes):
            env.envs[lane].config |= {name: column[row] for name, column in columns.items()}

    uedlab.register_vector_env(DIALS, lambda lanes: SyncVectorEnv([Dials] * lanes), apply)


def as_game():
    uedlab.register_game(
        DIALS,
        generate=lambda rng, count=2, idle=0.0: np.array([count]),
        reset=lambda level, scale=1.0: np.array([level[0], scale]),
        step=lambda state, action, speed=1.0: (speed, True, None),
        observe=lambda state, speed=1.0, *, gear=1: np.array([speed, state[0], state[1], gear]),
        action_space=ACTIONS,
        max_steps=2,
    )


def as_jax():
    jnp = pytest.importorskip("jax").numpy

    def reset(key, count, speed=1.0, scale=1.0, gear=1):
        shown = jnp.array([speed, count, scale, gear], float)
        return shown, shown

    uedlab.register_jax_env(
        DIALS,
        generate=lambda key, count=2, idle=0.0: count,
        reset=reset,
        step=lambda key, shown, action, speed=1.0: (shown, shown, speed, True, {}),
        action_space=ACTIONS,
        max_steps=2,
    )


class Params(NamedTuple):
    config: dict
    unnamed: int = 0


def as_gymnax():
    jnp = pytest.importorskip("jax").numpy

    def reset(key, params):
        return jnp.array([params.config[name] for name in RANGES], float), 0

    def step(key, state, action, params):
        return reset(key, params)[0], state, params.config["speed"], True, {}

    params = Params(DEFAULTS)
    uedlab.register_jax_env(
        DIALS, params=params, reset=reset, step=step, action_space=ACTIONS, max_steps=2
    )


def as_mujoco():
    """Each value is the gear of a motor on a body of 1 kg, so a push of 1 for 1 s gives it back."""
    pytest.importorskip("mujoco")
    bodies = "".join(
        f'<body><joint name="{name}" type="slide" axis="1 0 0"/>'
        '<geom size="1" mass="1" contype="0"/></body>'
        for name in RANGES
    )
    motors = "".join(f'<motor joint="{name}" ctrlrange="-1 1"/>' for name in RANGES)
    Path("dials.xml").write_text(
        f'<mujoco><option timestep="1" gravity="0 0 0"/><worldbody>{bodies}</worldbody>'
        f"<actuator>{motors}</actuator></mujoco>"
    )
    uedlab.register_mujoco(
        DIALS,
        "dials.xml",
        observe=lambda data: data.qvel,
        reward=lambda data, before, actions: data.qvel[:, 0],
        start=lambda qpos, qvel, rng: None,
        max_steps=1,
    )


# How each is registered, and how it spells the name of a value.
ADAPTERS = {
    "constructor": (as_constructor, "{}"),
    "config": (as_config, "config.{}"),
    "vector": (as_vector, "{}"),
    "game": (as_game, "{}"),
    "jax": (as_jax, "{}"),
    "gymnax": (as_gymnax, "config.{}"),
    "mujoco": (as_mujoco, "{}.gear"),
}


def require_ranges_followed(values, has_whole_numbers=True):
    """(n, 4) values of random levels."""
    speed, count, scale, gear = np.round(values, 4).T
    assert 1 <= speed.min() < 1.2 and 2.8 < speed.max() <= 3
    assert set(count) == {2, 3, 4, 5} if has_whole_numbers else 2 <= min(count) < max(count) <= 5
    assert 0.01 <= scale.min() < 0.03 and 0.3 < np.median(scale) < 3 and 30 < scale.max() <= 100
    assert set(gear) == {1, 2, 4}


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_adapter_takes_every_range_with_every_method(adapter):
    register, spelling = ADAPTERS[adapter]
    register()
    ranges = {spelling.format(name): given for name, given in RANGES.items()}
    speed = spelling.format("speed")
    flags = {"env_name": DIALS, "level_ranges": ranges, "solved_return": 0.5}
    push = np.ones(4) if adapter == "mujoco" else np.int64(1)

    # The env plays the values that its levels name, and `--solved_return` judges it.
    domain = uedlab.make_domain(DIALS, flags | {"solved_return": 2, "num_workers": 1})
    levels = domain.generate(128, np.random.default_rng(0))
    env = domain.make_env(128)
    env.reset(np.arange(128), levels)
    step = env.step(np.stack([push] * 128))
    [shown] = step.observations.values()
    require_ranges_followed(shown, has_whole_numbers=adapter != "mujoco")
    named = [[*domain.parameters_of(level).values()] for level in levels]
    np.testing.assert_allclose(shown, named, rtol=1e-5)
    outcomes = domain.judge_episodes(step.rewards, env.reported_successes())
    assert np.array_equal(outcomes, levels[:, 0] >= 2)
    assert domain.parameters_of(domain.from_text(domain.to_text(levels[0]))) == dict(
        zip(ranges, named[0], strict=True)
    )

    # ADR and DORAEMON widen the ranges, since every episode is solved.
    solved = flags | SMALL | {"solved_return": -999}
    widening = {
        "adr": {"adr_queue_size": 1, "adr_step": 0.2},
        "doraemon": {"doraemon_updates": 2, "doraemon_kl_bound": 100},
    }
    for method, own_flags in widening.items():
        last = rows(uedlab.train(method=method, **solved, **own_flags).path)[-1]
        assert float(last[f"range_low:{speed}"]) < 1.3 < 2.7 < float(last[f"range_high:{speed}"])

    run = uedlab.train(method="auto", **flags | SMALL)
    assert 1 < float(rows(run.path)[-1][f"level_{speed}"]) < 3

    # A probe outside the training range keeps the other ranges.
    outside = {speed: [4.0, 6.0]}
    found = uedlab.probe(
        run.path, level_ranges=outside, num_episodes=10, num_failures=0, num_workers=1
    )
    with found.page.with_name("episodes.csv").open() as file:
        episodes = [*csv.DictReader(file)]
    assert "a failure is a return below 0.5" in found.page.read_text()
    assert all(4 <= float(episode[speed]) <= 6 for episode in episodes)
    assert len({episode[spelling.format("scale")] for episode in episodes}) == 10


@pytest.mark.parametrize(
    ("rule", "own_settings"),
    [
        ("auto", {}),
        ("adr", {"adr_queue_size": 1, "adr_step": 0.2}),
        ("doraemon", {"doraemon_episodes": 100, "doraemon_kl_bound": 100}),
    ],
)
def test_another_trainer_takes_every_range_with_every_rule(rule, own_settings):
    def curriculum_at(solved_return):
        settings = own_settings | {"solved_return": solved_return}
        ranges = {"config": RANGES}
        return uedlab.Curriculum(ranges=ranges, rule=rule, rule_settings=settings, seed=0)

    def draw(curriculum):
        ids = curriculum.sample(200)
        return ids, np.array([[*level["config"].values()] for level in curriculum.levels(ids)])

    curriculum = curriculum_at(0.5)
    for _ in range(3):
        ids, values = draw(curriculum)
        curriculum.update(ids, values[:, 0])
    resumed = curriculum_at(0.5)
    resumed.load_state_dict(json.loads(json.dumps(curriculum.state_dict())))
    values = draw(curriculum)[1]
    require_ranges_followed(values)
    assert np.array_equal(draw(resumed)[1], values)
    with pytest.raises(uedlab.UserError, match="the state has"):
        uedlab.Curriculum(ranges=RANGES, rule=rule).load_state_dict(curriculum.state_dict())


def test_the_default_rule_over_ranges_gathers_where_the_agent_sometimes_succeeds():
    settings = {"solved_return": 100}
    curriculum = uedlab.Curriculum(ranges=RANGES, rule="auto", rule_settings=settings, seed=0)
    rng = np.random.default_rng(0)
    for _ in range(60):
        ids = curriculum.sample(64)
        speeds = np.array([level["speed"] for level in curriculum.levels(ids)])
        spreads = np.where(speeds > 2.6, 30, 1)  # only there does a return reach 100
        curriculum.update(ids, rng.normal(90, spreads[:, None], (64, 8)))
    assert (speeds > 2.6).mean() > 0.5


@pytest.mark.parametrize("adapter", ["constructor", "vector", "game", "jax", "gymnax"])
def test_a_range_with_no_effect_is_refused(adapter):
    register, spelling = ADAPTERS[adapter]
    register()
    ranges = {spelling.format(name): given for name, given in RANGES.items()}
    flags = {"level_ranges": ranges | {spelling.format("idle"): [0.0, 1.0]}, "num_workers": 1}
    with pytest.raises(uedlab.UserError, match=f"idle has no effect on {DIALS}"):
        uedlab.make_domain(DIALS, flags).try_out()
    uedlab.make_domain(DIALS, flags | {"allow_idle_ranges": True}).try_out()


@pytest.mark.parametrize("adapter", ["config", "game", "jax", "gymnax"])
def test_a_misspelt_range_is_refused_with_the_right_name(adapter):
    register, spelling = ADAPTERS[adapter]
    register()
    flags = {"level_ranges": {spelling.format("sped"): [1.0, 2.0]}, "num_workers": 1}
    with pytest.raises(uedlab.UserError, match=r"Did you mean '(config\.)?speed'"):
        uedlab.make_domain(DIALS, flags).try_out()


def test_edits_move_as_far_down_as_up_in_each_range_s_own_scale():
    space = LevelSpace(ranges_in(RANGES))
    parents = np.tile([2.0, 3.0, 0.1, 0.5], (400, 1))
    children = space.columns_of(space.edited(parents, 1, np.random.default_rng(0)))
    found = {name: sorted(set(column.round(4).tolist())) for name, column in children.items()}
    assert found == {
        "speed": [1.8, 2.0, 2.2],
        "count": [2, 3, 4],
        "scale": [0.0398, 0.1, 0.2512],  # a tenth of four powers of ten
        "gear": [1, 2, 4],
    }


def test_a_teacher_designs_a_log_range_in_its_scale():
    as_game()
    domain = uedlab.make_domain(DIALS, {"level_ranges": {"scale": RANGES["scale"]}})
    env = domain.make_design_env(1)
    env.reset(np.arange(1), env.blank(1, np.random.default_rng(0)))
    env.step(np.zeros((1, 1)))
    assert env.designed()[0, 0] == pytest.approx(1)


def test_nested_dicts_and_dotted_names_are_the_same_ranges():
    nested = read_ranges("{config: {log: [true, false], car: {mass: {low: 1, high: 9}}}}")
    assert nested == read_ranges("{config.log: [true, false], config.car.mass: [1, 9]}")
    with pytest.raises(uedlab.UserError, match=r"a\.b is given twice"):
        read_ranges("{a: {b: [0, 1]}, a.b: [0, 2]}")
    with pytest.raises(uedlab.UserError, match="gives password a credential"):
        uedlab.train(env_name="CartPole-v1", level_ranges={"config": {"password": ["x", "y"]}})


class Shallow(Dials):
    """As highway-env, it fills in its own defaults, but not those of a dict within its dict."""

    def __init__(self, config=None):
        super().__init__({"view": {"kind": "lidar", "rays": 8}} | (config or {}))
        self.config.setdefault("derived", 2 * self.config["speed"])


class Replacing(Dials):
    def __init__(self, config=None):
        self.config = config or DEFAULTS | {"gear": 3}


class Passing(Dials):
    def __init__(self, **keywords):
        super().__init__(**keywords)


def config_of(flags, env_id=DIALS):
    domain = uedlab.make_domain(env_id, flags)
    return domain.make_simulator().env.unwrapped.config


@pytest.mark.parametrize(
    ("kind", "ranges", "wanted"),
    [
        (Shallow, {"speed": [4.0, 6.0]}, {"speed": 5, "derived": 10}),
        (Shallow, {"view": {"rays": [3, 5]}}, {"view": {"kind": "lidar", "rays": 4}}),
        (Replacing, {"speed": [4.0, 6.0]}, {"speed": 5, "gear": 3}),
        (Passing, {"speed": [4.0, 6.0]}, {"speed": 5, "gear": 1}),
    ],
)
def test_a_nested_range_joins_env_kwargs_and_the_env_s_defaults(kind, ranges, wanted):
    uedlab.register_env(DIALS, kind)
    config = config_of({"level_ranges": {"config": ranges}, "env_kwargs": {"config": {"count": 7}}})
    assert config.items() >= (wanted | {"count": 7, "scale": 1.0}).items()


def test_a_nested_range_keeps_what_the_id_was_registered_with(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec(DIALS, Dials, kwargs={"config": {"gear": 9}})
    monkeypatch.setitem(gymnasium.registry, DIALS, spec)
    config = config_of({"level_ranges": "{config.speed: [4.0, 6.0]}"})
    assert (config["speed"], config["gear"], spec.kwargs) == (5, 9, {"config": {"gear": 9}})
    with pytest.raises(uedlab.UserError, match=r"both set config\.speed"):
        config_of({"level_ranges": "{config.speed: [4, 6]}", "env_kwargs": "{config: {speed: 1}}"})


@pytest.mark.parametrize(
    "functions",
    [
        {"make": lambda **level: Dials({"speed": level["car.speed"]})},
        {"make": Dials, "apply": lambda env, **level: env.config.update(speed=level["car.speed"])},
        {"make": Dials, "apply": lambda env, car: env.config.update(car)},
    ],
)
def test_a_function_gets_a_dotted_name_in_the_way_that_it_takes(functions):
    uedlab.register_env(DIALS, **functions)
    assert config_of({"level_ranges": "{car.speed: [4.0, 6.0]}"})["speed"] == 5


def test_a_test_replaces_only_the_nested_values_that_it_names():
    as_config()
    ranges = {"config": {"speed": [1.0, 2.0], "scale": [1.0, 2.0]}}
    fixed = {"config": {"count": 7, "gear": 8}}
    trained = Settings({"env_name": DIALS, "level_ranges": ranges, "env_kwargs": fixed})
    changes = {"level_ranges": {"config.count": [9, 9]}, "env_kwargs": {"config": {"speed": 5}}}
    config = config_of(settings_for(DIALS, trained, EvalSettings(**changes)))
    assert config == DEFAULTS | {"speed": 5, "count": 9, "scale": 1.5, "gear": 8}


def drifting(state, action, wind=0.0, ground="sand"):
    state[0] += (2 * action - 1) * (0.5 if ground == "ice" else 1.0) + wind * np.random.random()
    return 1.0 * (state[0] > 3), abs(state[0]) > 3, state[0] > 3


def test_a_game_needs_no_generate_and_resumes_exactly():
    uedlab.register_game(
        DIALS,
        reset=lambda: np.zeros(1),
        step=drifting,
        observe=lambda state: state,
        action_space=ACTIONS,
        max_steps=20,
    )
    flags = {"env_name": DIALS, "level_ranges": "{wind: [-1.0, 1.0], ground: [ice, sand]}"}
    findings = check_domain(uedlab.make_domain(DIALS, flags))
    assert [finding for finding in findings if finding.outcome == "FAILED"] == []
    flags |= SMALL | {"lr_decay_fraction": 0, "checkpoint": True}
    whole = uedlab.train(**flags, xpid="whole")
    uedlab.train(**flags | {"num_env_steps": 128}, xpid="cut")
    assert_same(uedlab.train(**flags, xpid="cut").path, whole.path)


@pytest.mark.parametrize("adapter", ["game", "jax"])
def test_env_kwargs_and_solved_return_need_no_ranges(adapter):
    ADAPTERS[adapter][0]()
    for speed, rate in ((1.5, 0), (2.5, 1)):
        domain = uedlab.make_domain(DIALS, {"env_kwargs": {"speed": speed}, "solved_return": 2})
        env = domain.make_env(2)
        env.reset(np.arange(2), domain.generate(2, np.random.default_rng(0)))
        rewards = env.step(np.ones(2, int)).rewards
        assert domain.judge_episodes(rewards, env.reported_successes()).mean() == rate


def test_a_stored_run_goes_on_ignoring_the_flags_that_it_ignored():
    pytest.importorskip("jax")
    shutil.copytree(ROOT / "tests/fixtures/jax_parts_format_4", "run")
    meta = json.loads(Path("run/meta.json").read_text())
    idle = {"level_ranges": "{a: [0, 1]}", "solved_return": 3, "env_kwargs": "{b: 1}"}
    meta["args"] |= idle
    Path("run/meta.json").write_text(json.dumps(meta))
    functions = dict.fromkeys(("generate", "reset", "step"), lambda *_: None)
    uedlab.register_jax_env("JaxParts-v0", action_space=ACTIONS, max_steps=8, **functions)
    settings = RunFolder(Path("run")).settings()
    assert [settings[name] for name in idle] == [None] * 3
