"""MuJoCo's episodes: what a task reads, how they fail, and how they are saved."""

import doctest
import inspect

import numpy as np
import pytest
from mujoco_models import ARM, CRANE, DRONE, YARD, after, at_rest, register, started, state
from support import equal_moments

import uedlab
from uedlab.envs.adapters.mujoco import messages
from uedlab.util.errors import SimulatorFailed, UserError

mujoco = pytest.importorskip("mujoco")
pytestmark = pytest.mark.usefixtures("own_domains")
PUCK = ARM.format(joint="slide", actuator='<motor joint="elbow" gear="1000"/>')
# With a light arm, this servo is too stiff for the time step.
STIFF = ARM.format(
    joint="slide", actuator='<position joint="elbow" kp="1000" kv="50" ctrlrange="-1 1"/>'
).replace("implicitfast", "Euler")
TINY = {"method": "dr", "num_envs": 4, "num_steps": 16, "num_env_steps": 64, "log_dir": "logs"}
TINY |= {"num_threads": 1, "num_workers": 1, "test_interval": 0, "screenshot_interval": 0}


def test_a_move_is_rewarded_at_the_step_that_makes_it():
    def moved(data, before, actions):
        return data.xpos[:, 1, 2] - before.xpos[:, 1, 2]

    env, _ = started(register(PUCK, start=at_rest, reward=moved))
    assert env.step(np.float32([[1]])).rewards[0] == pytest.approx(1000 * 0.002**2)


def test_a_field_is_right_when_it_is_first_read_late_in_an_episode():
    def observe(data):
        return data.cacc[:, 1, 5:] if data.time[0] > 0.003 else data.qpos

    env, _ = started(register(PUCK, start=at_rest, observe=observe))
    assert after(env, [1], steps=2) == pytest.approx(1000)


def test_a_small_move_shows_on_a_large_offset():
    env_id = register(PUCK, start=lambda qpos, qvel, rng: qpos.fill(5.4e6), max_steps=4)
    env, first = started(env_id)
    assert after(env, [1])[0] - first[0] == pytest.approx(0.004, rel=1e-3)
    assert started(register(PUCK))[1].dtype == np.float32
    assert uedlab.train(env_name=env_id, **TINY).counters.total_env_steps == 64


def test_a_model_that_sleeps_plays_and_does_not_claim_to_restore():
    env, _ = started(register(PUCK.replace('fast"/>', 'fast"><flag sleep="enable"/></option>')))
    assert after(env, [1])[1] == pytest.approx(2, abs=0.01)
    assert not env.restores and not env.saves_episodes


def test_contacts_that_are_dropped_for_lack_of_memory_stop_play_and_training():
    boxes = "".join(
        f'<body pos="{place} 3 0.2"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>'
        for place in range(8)
    )
    crowded = YARD.replace("</worldbody>", f'{boxes}</worldbody><size memory="70K"/>')
    env_id = register(crowded)
    env, _ = started(env_id)
    with pytest.raises(SimulatorFailed, match="size memory"):
        after(env, [0], steps=100)
    with pytest.raises(UserError, match="size memory"):
        uedlab.train(env_name=env_id, dry_run=True)


def test_a_large_reward_in_a_calm_simulation_is_no_blow_up():
    env, _ = started(register(PUCK, reward=lambda data, before, actions: data.time * 0 - 1e9))
    assert env.step(np.float32([[0]])).rewards[0] == -1e9


def test_mujocos_warnings_are_passed_on_once(capsys, monkeypatch):
    monkeypatch.setattr(messages, "_told", set())
    for number in (1, 25):
        with messages.mujoco_warnings("Robot-v0"):
            mujoco.get_mju_user_warning()(f"tendon {number} is slack")
    assert capsys.readouterr().err == "warning: MuJoCo says of Robot-v0: tendon 1 is slack\n"


def stiff_arm():
    """Every step costs, so the sooner an episode blows up the higher its return is."""
    return register(
        STIFF,
        observe=lambda data: np.tanh(state(data)),
        reward=lambda data, before, actions: np.full(len(actions), -1.0),
        frame_skip=10,
        max_steps=12,
    )


def test_a_blow_up_is_no_success_in_training_or_in_tests():
    light = {"arm.mass": [0.01, 0.02]}
    run = uedlab.train(env_name=stiff_arm(), level_ranges=light, solved_return=-20, **TINY)
    assert run.history[-1]["blow_ups"] > 0 and run.history[-1]["train_solved_rate"] == 0
    for ranges, solved_rate in ((light, 0), ({"arm.mass": [1, 2]}, 1)):
        [result] = uedlab.evaluate(run, num_episodes=4, level_ranges=ranges).values()
        assert result.solved_rate == solved_rate and (result.returns > -20).all()


def test_a_blow_up_gives_no_solved_rate_to_a_task_without_a_success_test():
    run = uedlab.train(env_name=stiff_arm(), level_ranges={"arm.mass": [0.01, 0.02]}, **TINY)
    [result] = uedlab.evaluate(run, num_episodes=4).values()
    assert run.history[-1].get("train_solved_rate") is None and result.solved_rate is None


def everything(data):
    return np.hstack([state(data), data.sensordata, data.xpos[:, -1], data.cfrc_ext[:, 1]])


def moved_up(data, before, actions):
    return (data.xpos - before.xpos)[:, -1, 2] + (data.qvel - before.qvel)[:, 0]


@pytest.mark.parametrize(
    ("model", "ranges"),
    [
        ("MuJoCo-Hopper-v5", {"floor.friction": [0.5, 2], "torso.mass": [1, 5]}),
        ("MuJoCo-Ant-v5", {"torso.mass": [0.1, 3]}),
        (YARD, {"floor.friction": [0.1, 2]}),
        (CRANE, {"*.gear.factor": [0.5, 2]}),
        (DRONE, {}),
    ],
    ids=["hopper", "ant", "yard", "crane", "drone"],
)
def test_a_snapshot_goes_on_exactly_in_any_lane_of_any_env(model, ranges):
    env_id = register(model, observe=everything, reward=moved_up) if "<" in model else model
    domain = uedlab.make_domain(env_id, {"level_ranges": ranges, "max_episode_steps": 12})
    rng = np.random.default_rng(0)
    env = domain.make_env(2)
    actions = rng.uniform(-0.3, 0.3, (12, 2, *env.action_space.shape)).astype(np.float32)
    env.reset(np.arange(2), domain.generate(2, rng))
    seen = [env.step(action) for action in actions[:7]][-1].observations["observation"]
    snapshots = env.snapshot(np.arange(2))
    expected = [env.step(action) for action in actions[7:]]
    assert snapshots.dtype == np.uint8 and expected[-1].truncated.all()

    # One of its lanes is idle, and the other is in the middle of another level.
    other = domain.make_env(2)
    other.reset(np.array([0]), domain.generate(1, rng))
    other.step(actions[0])
    for player in (other, env):
        swapped = np.array([1, 0])
        np.testing.assert_equal(player.restore(swapped, snapshots)["observation"], seen)
        for action, step in zip(actions[7:], expected, strict=True):
            again = player.step(action[swapped])
            np.testing.assert_equal(
                again.observations["observation"][swapped], step.observations["observation"]
            )
            np.testing.assert_equal(np.array(again[1:])[:, swapped], np.array(step[1:]))


def test_a_lane_that_blew_up_can_be_restored_without_new_constants(monkeypatch):
    env, _ = started(register(PUCK), {"arm.mass": 2})
    snapshot = env.snapshot(np.arange(1))
    expected = after(env, [1])
    assert env.step(np.float32([[np.nan]])).truncated[0]
    monkeypatch.setattr(env.data, "set_const", None)
    env.restore(np.arange(1), snapshot)
    np.testing.assert_equal(after(env, [1]), expected)


def through_views(data):
    body = data.body(1)
    fields = [body.xquat, body.cacc, body.subtree_linvel, body.mass, data.actuator_force]
    return np.hstack([everything(data), data.time[:, None], data.act, *fields])


def from_keyframe(qpos, qvel, rng):
    qpos[:] = mujoco.MjModel.from_xml_string(CRANE).key(0).qpos
    qvel += rng.normal(0, 0.1, len(qvel))


def pulls_the_handle(data, before, actions):
    data.mocap_pos[:, 0, 2] += 0.01 * actions[:, 1]
    return moved_up(data, before, actions)


SERVO = ARM.format(joint="ball", actuator='<orientation joint="elbow" kp="1" kv="0.1"/>')
SLEEPY = YARD.replace('0.005"/>', '0.005" sleep_tolerance="0.1"><flag sleep="enable"/></option>')
TASKS = {
    "drone": (DRONE, {"rotor.gear": [1, 3], "*.damping": [0, 3], "density": [0, 9]}, {}),
    "yard": (YARD, {"floor.friction": [0.1, 2], "*.mass.factor": [0.5, 2]}, {}),
    "sleepy yard": (SLEEPY, {"gravity": [5, 12]}, {}),
    "servo": (SERVO, {"elbow.kp": [0.5, 2], "*.gear.factor": [0.5, 2]}, {"observe": state}),
    "crane": (
        CRANE,
        {"winch.gear": [10, 30], "wrist.kv": [0, 0.02]},
        {"start": from_keyframe, "reward": pulls_the_handle},
    ),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", TASKS)
def test_lanes_play_as_a_plain_model_does(name, seed):
    model, ranges, functions = TASKS[name]
    usual = {
        "observe": through_views,
        "reward": moved_up,
        "ended": lambda data: abs(data.qvel[:, 0]) > 0.5,
    }
    env_id = register(model, frame_skip=1 + 3 * seed, max_steps=8, **usual | functions)
    domain = uedlab.make_domain(env_id, {"level_ranges": ranges, "num_workers": 1 + seed})
    assert equal_moments(domain, domain.plain_player(), seed=seed) >= 24


def test_the_plain_model_also_plays_gymnasiums_tasks():
    domain = uedlab.make_domain("MuJoCo-Ant-v5", {"max_episode_steps": 3})
    assert equal_moments(domain, domain.plain_player()) >= 24


@pytest.mark.parametrize(
    "functions",
    [
        {"observe": lambda data: data.qvel / np.linalg.norm(data.qvel)},
        {"reward": lambda data, before, actions: data.qvel[:, 0] - np.square(actions).sum()},
        {"start": lambda qpos, qvel, rng: qvel.fill(np.random.default_rng().random())},
    ],
)
def test_functions_that_mix_lanes_or_ignore_the_seed_are_refused(functions):
    with pytest.raises(UserError, match=r"as it is written|for one seed"):
        uedlab.make_domain(register(PUCK, **functions)).try_out()


def test_noise_and_a_batchs_own_queries_are_not_refused(capsys):
    def noisy(data):
        return np.random.default_rng().normal(data.qvel)

    def sees_ahead(data):
        return data.ray([0, 0, 5], [0, 0, -1])[0]

    for observe, is_warned in ((sees_ahead, False), (noisy, True)):
        uedlab.make_domain(register(PUCK, observe=observe, max_steps=3)).try_out()
        assert ("noise of its own" in capsys.readouterr().err) == is_warned


def test_the_docstrings_example_trains():
    for example in doctest.DocTestParser().get_examples(inspect.getdoc(uedlab.register_mujoco)):
        exec(example.source, globals())
    run = uedlab.train(env_name="Puck-v0", **TINY | {"num_envs": 16, "num_env_steps": 4096})
    [result] = uedlab.evaluate(run, num_episodes=4, deterministic=True).values()
    assert result.returns.mean() > -15  # staying put earns -20
