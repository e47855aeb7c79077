"""The MuJoCo domain, against Gymnasium's own envs."""

import itertools
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from support import assert_same

import uedlab
from uedlab.envs.adapters.mujoco.tasks import TASKS
from uedlab.envs.checker import check_domain
from uedlab.util.errors import UserError

pytest.importorskip("mujoco")
pytestmark = pytest.mark.usefixtures("own_domains")
_numbers = itertools.count()
HOPPER = "MuJoCo-Hopper-v5"
SMALL = {
    "num_envs": 4,
    "num_steps": 16,
    "num_threads": 1,
    "screenshot_interval": 0,
    "log_dir": "logs",
}
SLIDER = """<mujoco><option gravity="0 0 0"/><worldbody><body name="cart">
<joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="2"/></body></worldbody>
<actuator><motor joint="rail" ctrlrange="-1 1"/></actuator></mujoco>"""


def slider(**changes):
    Path("slider.xml").write_text(SLIDER)
    functions = {
        "observe": lambda data: np.hstack([data.body("cart").xpos[:, :1], data.qvel]),
        "reward": lambda data, before, actions: (data.qvel - before.qvel)[:, 0] / data.dt,
    }
    name = f"Slider{next(_numbers)}-v0"
    uedlab.register_mujoco(name, "slider.xml", frame_skip=2, max_steps=9, **functions | changes)
    return name


@pytest.mark.parametrize("env_id", TASKS)
def test_it_matches_gymnasium_step_for_step(env_id):
    ours, theirs = uedlab.make_domain(env_id).make_env(3), gymnasium.make(env_id.partition("-")[2])
    rng = np.random.default_rng(0)
    for seed in (1, 2):
        seen, done = ours.reset(np.array([1]), np.array([[seed]], float))["observation"][0], False
        expected = theirs.reset(seed=seed)[0]
        for _ in range(0 if done else 150):
            np.testing.assert_allclose(seen, expected, rtol=1e-6, atol=1e-6)
            action = rng.uniform(-1, 1, theirs.action_space.shape).astype(np.float32)
            step, (expected, reward, done, _, _) = (
                ours.step(np.tile(action, (3, 1))),
                theirs.step(action),
            )
            seen = step.observations["observation"][1]
            assert (step.rewards[1], step.terminated[1]) == (pytest.approx(reward, abs=1e-6), done)
            if done:
                break


@pytest.mark.parametrize(
    ("flags", "level", "acceleration"),
    [
        ({}, [], 1 / 2),
        ({"level_ranges": "{cart.mass: [1, 8]}"}, [2.5], 1 / 2.5),
        ({"level_ranges": "{'*.mass.factor': [1, 8], rail.gear: [1, 3]}"}, [4, 3], 3 / 8),
        ({"env_kwargs": "{rail.armature: 3}"}, [], 1 / 5),
    ],
)
def test_parameters_set_the_models_parts(flags, level, acceleration):
    env = uedlab.make_domain(slider(), flags).make_env(2)
    env.reset(np.array([1]), np.array([[*level, 0]], float))
    assert env.step(np.full((2, 1), 5.0)).rewards.tolist() == [0, pytest.approx(acceleration)]


@pytest.mark.parametrize(
    ("ranges", "cause"),
    [
        ("{torsoo.mass: [1, 2]}", "unknown body 'torsoo'. Did you mean 'torso'"),
        ("{torso.mas: [1, 2]}", "Did you mean 'mass'"),
        ("{torso.mass: [0, 2]}", "torso.mass must be above 0"),
        ("{leg_joint.damping: [-1, 2]}", "leg_joint.damping must not be negative"),
        ("{floor.friction: [0.1, 1], foot_geom.friction: [1, 2]}", "both set the friction"),
        ("{leg_joint.kp: [1, 2]}", "only a servo has a kp"),
        ("{leg_joint.stiffness.factor: [1, 2]}", "stiffness.factor changes no trajectory"),
        ("{'*.mass.factor': [1, 2], leg.mass: [1, 2]}", "set the same number"),
        ("{leg.mass: {low: 1, high: 2, nominal: 3}}", "leg.mass needs a nominal value"),
    ],
)
def test_a_wrong_range_is_named_before_training(ranges, cause):
    with pytest.raises(UserError, match=cause):
        uedlab.train(env_name=HOPPER, level_ranges=ranges, **SMALL)
    assert not Path("logs").exists()


def test_a_function_for_one_lane_is_refused():
    with pytest.raises(UserError, match=r"`reward` must give \(lanes,\)"):
        uedlab.make_domain(slider(reward=lambda data, before, actions: data.qvel[0, 0]))


def test_a_blow_up_ends_its_episode_is_counted_and_reaches_no_weight():
    def start(qpos, qvel, rng):
        qvel += 9e7 * (rng.random() < 0.5)

    name = slider(start=start, observe=lambda data: np.tanh(data.qvel))
    ranges = "{rail.stiffness: [1.0e+9, 2.0e+9]}"
    run = uedlab.train(env_name=name, level_ranges=ranges, num_env_steps=256, **SMALL)
    assert run.history[-1]["blow_ups"] > 5 and not Path("MUJOCO_LOG.TXT").exists()
    assert all(one.isfinite().all() for one in uedlab.load_policy(run.path).network.parameters())


@pytest.mark.parametrize(
    "task",
    [
        {"method": "adr"},
        {"method": "doraemon"},
        {"method": "dr", "env_name": "MuJoCo-Ant-v5", "level_ranges": "{torso.mass: [0.1, 3.0]}"},
    ],
    ids=str,
)
def test_resume_is_exact_on_any_number_of_threads(task):
    flags = SMALL | task | {"preset": "rrls_hopper", "lr_decay_fraction": 0, "log_interval": 1}
    flags |= {"critic_sees_level": True, "solved_return": 5, "max_episode_steps": 40}
    whole = uedlab.train(**flags, num_env_steps=384, num_workers=2, xpid="whole")
    uedlab.train(**flags, num_env_steps=192, num_workers=1, xpid="parts")
    assert_same(whole, uedlab.train(**flags, num_env_steps=384, xpid="parts", checkpoint=True))


def test_it_keeps_the_contract():
    domain = uedlab.make_domain(HOPPER, {"level_ranges": "{torso.mass: [1, 5]}"})
    assert [one for one in check_domain(domain) if one.outcome == "FAILED"] == []
    assert domain.parameters_of(domain.example_level(0))["torso.mass"] == pytest.approx(3.67, 0.01)


def test_an_idle_range_is_refused_unless_allowed():
    flags = {"env_name": "MuJoCo-InvertedPendulum-v5", "dry_run": True}
    flags |= {"level_ranges": "{rail.friction: [0.1, 2]}"}
    with pytest.raises(uedlab.UserError, match=r"rail\.friction"):
        uedlab.train(**flags)
    assert uedlab.train(**flags, allow_idle_ranges=True).settings["allow_idle_ranges"]


def test_only_the_critic_sees_the_level():
    flags = {"preset": "rrls_hopper", "critic_sees_level": True, "num_env_steps": 128}
    run = uedlab.train(**SMALL | flags)
    network, seen = uedlab.load_policy(run.path).network, np.ones((2, 11), np.float32)
    levels = np.float32([[1] * 32, [-1] * 32])
    inputs = network.inputs({"observation": seen, "critic:level": levels})
    policies, values, _ = network.step(inputs, network.initial_state(2))
    assert policies[0].allclose(policies[1]) and abs(values[0] - values[1]) > 1e-3
    assert uedlab.export(run.path, "hopper.pt2").exists()


@pytest.mark.parametrize(("friction", "mass"), [(1.0, 2.0), (2.5, 0.2)])
def test_the_shipped_hopper_hops_in_gymnasiums_own_env(friction, mass):
    policy, env = uedlab.load_policy("pretrained:hopper"), gymnasium.make("Hopper-v5")
    env.unwrapped.model.geom("floor").friction[0] = friction
    env.unwrapped.model.body("torso").mass = mass
    seen, total, done = env.reset(seed=0)[0], 0, False
    while not done:
        seen, reward, *flags, _ = env.step(policy.act(seen, deterministic=True))
        total, done = total + reward, any(flags)
    assert total > 1600
