"""What the names in MuJoCo's ranges do to a model."""

import numpy as np
import pytest
from mujoco_models import ARM, DRONE, YARD, after, at_rest, register, started

import uedlab
from uedlab.training.resolve import resolve

mujoco = pytest.importorskip("mujoco")
pytestmark = pytest.mark.usefixtures("own_domains")
HOPPER = "MuJoCo-Hopper-v5"
# A gripper's servo, whose control is in other units than its length.
GENERAL = 'general biastype="affine" gainprm="{gain}" biasprm="{offset} -{kp} -{kv}"'


def arm(actuator, joint="slide"):
    tag = f'<{actuator} name="servo" joint="elbow"/>'
    return register(ARM.format(actuator=tag, joint=joint), start=at_rest, frame_skip=20)


def played(env_id, values=None):
    env, _ = started(env_id, values)
    actions = np.random.default_rng(0).uniform(-1, 1, (10, *env.action_space.shape))
    return np.array([after(env, action) for action in actions])


@pytest.mark.parametrize(
    ("actuator", "values", "same_as"),
    [
        ('position kp="50" kv="4"', {"servo.kp": 80}, 'position kp="80" kv="4"'),
        ('position kp="50"', {"servo.kv": 3, "*.kp.factor": 2}, 'position kp="100" kv="3"'),
        ('velocity kv="4"', {"servo.kv": 6}, 'velocity kv="6"'),
        (
            'intvelocity kp="9" actrange="-1 1"',
            {"servo.kp": 5},
            'intvelocity kp="5" actrange="-1 1"',
        ),
        ('pid kp="5" kv="1" ki="2"', {"servo.kp": 7, "servo.kv": 3}, 'pid kp="7" kv="3" ki="2"'),
        (
            GENERAL.format(gain=2, offset=1, kp=40, kv=4),
            {"servo.kp": 80, "servo.kv.factor": 2},
            GENERAL.format(gain=4, offset=2, kp=80, kv=8),
        ),
        (
            'dcmotor resistance="2" motorconst="1" input="pos" controller="9 0 1"',
            {"servo.kp": 4, "servo.kv": 2},
            'dcmotor resistance="2" motorconst="1" input="pos" controller="4 0 2"',
        ),
        # A gear changes the strength, and neither a target nor a direction.
        (
            'position kp="50" kv="4" forcerange="-9 9"',
            {"servo.gear.factor": 2, "servo.kp": 10},
            'position kp="20" kv="8" forcerange="-18 18"',
        ),
        ('velocity kv="4" gear="2"', {"servo.gear": 3}, 'velocity kv="6" gear="2"'),
        ('pid kp="5" kv="1" ki="2"', {"*.gear.factor": 2}, 'pid kp="10" kv="2" ki="4"'),
        (
            'muscle lengthrange="-1 1"',
            {"*.gear.factor": 2},
            'muscle lengthrange="-1 1" scale="400"',
        ),
        ('motor gear="-3"', {"servo.gear": 5}, 'motor gear="-5"'),
        ('motor gear="-3"', {"servo.gear": -5}, 'motor gear="-5"'),
    ],
)
def test_a_gain_or_a_gear_plays_as_if_it_were_in_the_file(actuator, values, same_as):
    expected = played(arm(same_as))
    np.testing.assert_allclose(played(arm(actuator), values), expected, rtol=1e-5)
    assert not np.allclose(played(arm(actuator)), expected)


def test_an_orientation_servo_has_gains_and_does_not_displace_the_next_actuator():
    actuators = (
        '<orientation joint="elbow" kp="{}" kv="{}"/><motor name="m" joint="elbow" gear="{}"/>'
    )

    def model(*numbers):
        return register(ARM.format(actuator=actuators.format(*numbers), joint="ball"))

    values = {"elbow.kp": 2, "elbow.kv": 0.1, "m.gear": 7}
    np.testing.assert_allclose(played(model(5, 1, 3), values), played(model(2, 0.1, 7)), rtol=1e-5)


def test_a_servos_strength_does_not_pile_up_over_levels():
    env, _ = started(arm('position kp="50"'), {"servo.gear.factor": 2})
    env.reset(np.arange(1), np.array([[3.0, 0]]))
    assert env.data.get_model(0).actuator_gainprm[0, 0] == 150


@pytest.mark.parametrize("values", [{"rotor.gear": 3}, {"rotor.gear.factor": 1.5}])
def test_a_rotor_keeps_its_direction(values):
    env, _ = started(register(DRONE), values)
    np.testing.assert_allclose(env.data.get_model(0).actuator_gear[0], [0, 0, 3, 0, 0, -0.15])


def test_gravity_and_wind_keep_their_directions():
    sloped = DRONE.replace("<option", '<option gravity="3 0 -4" wind="0 2 0"')
    env, _ = started(register(sloped), {"gravity": 10, "wind.factor": 2})
    options = env.data.get_model(0).opt
    np.testing.assert_allclose([options.gravity, options.wind], [[6, 0, -8], [0, 4, 0]])


@pytest.mark.parametrize("quality", ["damping", "armature", "frictionloss", "stiffness"])
def test_a_wildcard_leaves_a_base_to_fall_freely(quality):
    env, _ = started(register(DRONE, start=at_rest), {f"*.{quality}": 2})
    assert after(env, [0], steps=50)[10] == pytest.approx(-9.81 / 2)


def test_a_wildcard_leaves_out_a_planar_base_and_massless_frames_unless_it_names_them():
    def model_with(env_id, name):
        return started(env_id, {name: 2})[0].data.get_model(0)

    assert model_with(HOPPER, "*.damping").dof_damping.tolist() == [0, 0, 0, 2, 2, 2]
    assert model_with(HOPPER, "root*.damping").dof_damping.tolist() == [2, 2, 2, 1, 1, 1]
    assert model_with(register(DRONE), "*.mass").body_mass.tolist() == [0, 2, 0, 2]


def contacts_of(env):
    """Each contact's properties, by its two geoms."""
    model = env.data.get_model(0)
    data = env.data.get_data(0)
    mujoco.mj_forward(model, data)
    return {
        tuple(sorted(contact.geom.tolist())): [
            *contact.friction,
            *contact.solref,
            *contact.solimp,
            contact.dim,
            contact.includemargin,
        ]
        for contact in data.contact
    }


FLOOR, FOOT, BOX, LID, BALL = range(5)


@pytest.mark.parametrize(
    ("values", "flags", "frictions"),
    [
        ({"floor.friction": 0.1}, {}, {(FLOOR, FOOT): 0.1, (FLOOR, BOX): 0.1, (FLOOR, BALL): 0.1}),
        (
            {"floor.friction.factor": 0.5},
            {},
            {(FLOOR, FOOT): 0.4, (FLOOR, BOX): 1, (FLOOR, BALL): 0.75},
        ),
        ({"ball.friction": 0.2}, {}, {(FLOOR, BALL): 0.2, (BOX, BALL): 0.2}),
        ({"lid.friction": 0.2, "foot.friction": 0.3}, {}, {(FLOOR, FOOT): 0.3}),
        (
            {"ball.friction": 0.2},
            {"env_kwargs": {"floor.friction": 4}},
            {(FLOOR, FOOT): 4, (FLOOR, BOX): 4, (FLOOR, BALL): 0.2, (BOX, BALL): 0.2},
        ),
        ({"floor.friction": 0.1}, {"contact_friction": False}, {}),
    ],
)
def test_contacts_get_a_geoms_friction_and_change_in_nothing_else(values, flags, frictions):
    env_id = register(YARD, start=at_rest)
    expected = contacts_of(started(env_id)[0])
    assert len(expected) == 4
    for geoms, friction in frictions.items():
        expected[geoms][:2] = [friction, friction]
    found = contacts_of(started(env_id, values, **flags)[0])
    assert found == {geoms: pytest.approx(numbers) for geoms, numbers in expected.items()}


def test_a_friction_range_on_hopper_starts_from_the_foots():
    domain = uedlab.make_domain(HOPPER, {"level_ranges": {"floor.friction": [0.1, 3]}})
    assert domain.example_level(0)[0] == pytest.approx(2)


@pytest.mark.parametrize(
    ("source", "frictions"),
    [
        ({"preset": "rrls_hopper"}, [0.1, 0.9, 0.9, 0.9, 2]),
        ("pretrained:hopper", [0.1, 0.9, 0.9, 0.9, 2]),
        ({"preset": "rrls_cheetah"}, [0.1] * 9),
    ],
)
def test_rrls_keeps_its_own_friction(source, frictions):
    settings = (
        resolve(source) if isinstance(source, dict) else uedlab.load_policy(source)
    ).settings
    env = uedlab.make_domain(settings["env_name"], settings).make_env(1)
    env.reset(np.arange(1), np.array([[0.1, 1, 0]]))
    model = env.data.get_model(0)
    assert model.geom_friction[:, 0].tolist() == frictions and model.npair == 0
