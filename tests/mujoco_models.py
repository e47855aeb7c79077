"""Small MJCF models, and a quick way to play them."""

import itertools
from pathlib import Path

import numpy as np

import uedlab

_numbers = itertools.count()

ARM = """<mujoco><option gravity="0 0 0" integrator="implicitfast"/><worldbody><body name="arm">
<joint name="elbow" type="{joint}"/><geom size="0.1" mass="1"/></body></worldbody>
<actuator>{actuator}</actuator></mujoco>"""
DRONE = """<mujoco><option timestep="0.01"/><worldbody><body name="drone" pos="0 0 1"><freejoint/>
<geom type="box" size="0.1 0.1 0.02" mass="1"/><site name="hub"/><body name="marker"/>
<body name="gimbal"><joint name="tilt" damping="2"/><geom size="0.02" mass="0.2"/></body></body>
</worldbody><actuator><motor name="rotor" site="hub" gear="0 0 2 0 0 -0.1" ctrlrange="0 20"/>
</actuator><sensor><accelerometer site="hub"/><gyro site="hub"/></sensor></mujoco>"""
# A foot that outranks the floor, a box that does not, and a ball with a pair of its own.
YARD = """<mujoco><option timestep="0.005"/><worldbody>
<geom name="floor" type="plane" size="5 5 1" margin="0.001"/>
<body name="foot" pos="0 0 0.099"><freejoint/><site name="heel"/>
  <geom name="foot" size="0.1" friction="0.8 0.02 0.01" priority="1" condim="6" solimp="0.5 0.9"/>
</body>
<body name="box" pos="1 0 0.099"><freejoint/>
  <geom type="box" size="0.1 0.1 0.1" friction="2" solref="0.04 1"/>
  <body pos="0 0 0.199"><joint name="lid"/><geom name="lid" size="0.1" friction="3"/></body></body>
<body name="ball" pos="1.199 0 0.099"><freejoint/><geom name="ball" size="0.1"/></body></worldbody>
<contact><pair geom1="floor" geom2="ball" friction="1.5 1.5"/></contact>
<actuator><motor site="heel" gear="30 0 0" ctrlrange="-1 1"/></actuator>
<sensor><touch site="heel"/></sensor></mujoco>"""
CRANE = """<mujoco><worldbody><site name="top" pos="0 0 1"/>
<body name="handle" mocap="true" pos="1 0 0"/>
<body name="hook" pos="1 0 0"><freejoint/><geom size="0.05"/></body>
<body name="boom"><joint name="swing" axis="0 1 0" range="-60 60"/>
  <geom type="capsule" fromto="0 0 0 0.5 0 0" size="0.03"/><site name="end" pos="0.5 0 0"/>
  <body pos="0.5 0 0"><joint name="wrist" axis="0 1 0" stiffness="1"/><geom size="0.05"/></body>
</body></worldbody>
<equality><weld body1="handle" body2="hook"/></equality>
<tendon><spatial name="rope"><site site="top"/><site site="end"/></spatial></tendon>
<actuator><general name="winch" tendon="rope" dyntype="filter" dynprm="0.05" gear="-20"/>
<intvelocity name="wrist" joint="wrist" kp="0.5" kv="0.01" actrange="-1 1" ctrlrange="-1 1"/>
</actuator>
<sensor><tendonpos tendon="rope"/><actuatorfrc actuator="winch"/></sensor>
<keyframe><key qpos="1 0 0 1 0 0 0 0.3 0.1"/></keyframe></mujoco>"""


def state(data):
    return np.hstack([data.qpos, data.qvel])


def at_rest(qpos, qvel, rng):
    """A `start` with no noise."""


def register(xml, **arguments):
    """Register a model under a new id, which it returns."""
    env_id = f"Model{next(_numbers)}-v0"
    Path(f"{env_id}.xml").write_text(xml)
    usual = {"observe": state, "reward": lambda data, before, actions: data.qvel[:, 0]}
    uedlab.register_mujoco(env_id, f"{env_id}.xml", **usual | arguments)
    return env_id


def started(env_id, values=None, **flags):
    """An env of one lane, reset to the level with these values, and its first observation."""
    values = values or {}
    ranges = {name: [value, value] for name, value in values.items()}
    domain = uedlab.make_domain(env_id, {"level_ranges": ranges, "num_workers": 1, **flags})
    env = domain.make_env(1)
    seen = env.reset(np.arange(1), np.array([[*values.values(), 0]], float))
    return env, seen["observation"][0]


def after(env, action, steps=1):
    """The observation of a one-lane env after so many equal actions."""
    for _ in range(steps):
        step = env.step(np.float32([action]))
    return step.observations["observation"][0]
