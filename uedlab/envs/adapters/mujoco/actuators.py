"""An actuator's `gear`, `kp` and `kv`, as numbers of the model.

A servo's force is `gain * control + bias`, and it settles where the two cancel. So whatever
changes one of them must change the other in proportion, or the servo's target would move.
"""

from typing import Any

import numpy as np
from mujoco import mjtBias, mjtCtrlInput, mjtGain, mjtTrn

from uedlab.envs.adapters.mujoco.targets import Quantity, Target, numbers_at, target_at
from uedlab.util.errors import UserError

_GAIN = "actuator_gainprm"
_BIAS = "actuator_biasprm"
# The columns of an affine gain or bias: a constant, and the factors of length and velocity.
_CONSTANT, _LENGTH, _VELOCITY = _AFFINE = [0, 1, 2]
# The columns of a DC motor's gain that hold its controller.
_MOTOR_KP = 4
_MOTOR_KI = 5
_MOTOR_KV = 6
# The columns of a muscle's gain and bias that hold its peak force, and a scale for it if unset.
_MUSCLE_FORCE = [2, 3]


def kp_of(model: Any, actuator: int) -> Quantity | None:
    """How hard a servo pulls towards its target position. None if it has no such target."""
    gain_type = int(model.actuator_gaintype[actuator])
    if _is_controlled_motor(model, actuator):
        return _stored_gain(model, _GAIN, actuator, _MOTOR_KP, sign=1)
    if gain_type == mjtGain.mjGAIN_PID:  # its gain holds only ki
        return _stored_gain(model, _BIAS, actuator, _LENGTH, sign=-1)
    kp = -_feedback(model, actuator)[_LENGTH]
    return _in_proportion(model, actuator, kp, [_CONSTANT, _LENGTH]) if kp > 0 else None


def kv_of(model: Any, actuator: int) -> Quantity | None:
    """A position servo's damping, or a velocity servo's or a damper's gain. Otherwise None."""
    if _is_controlled_motor(model, actuator):
        return _stored_gain(model, _GAIN, actuator, _MOTOR_KV, sign=1)
    if kp_of(model, actuator):
        return _stored_gain(model, _BIAS, actuator, _VELOCITY, sign=-1)
    kv = -_feedback(model, actuator)[_VELOCITY]
    if kv > 0:
        return _in_proportion(model, actuator, kv, [_CONSTANT, _VELOCITY])
    is_affine = int(model.actuator_gaintype[actuator]) == mjtGain.mjGAIN_AFFINE
    if is_affine and model.actuator_gainprm[actuator, _VELOCITY] < 0:  # a damper
        return _stored_gain(model, _GAIN, actuator, _VELOCITY, sign=-1)
    return None


def gear_of(model: Any, actuator: int, is_signed: bool) -> Quantity:
    """How hard an actuator pushes. Its direction, and a servo's target, stay as they are.

    Args:
        model: The `MjModel`.
        actuator: Its index among the actuators.
        is_signed: Whether the user gave negative values, and so writes the gear's sign too.
    """
    if model.actuator_plugin[actuator] >= 0:
        raise UserError("a plugin drives that actuator, and a gear may move its target.")
    row = model.actuator_outadr[actuator]
    gear = model.actuator_gear[row]
    # A rotor has a force and a small torque. Its gear is the size of the force.
    main_axis = gear[:3] if gear[:3].any() else gear[3:]
    size = float(np.linalg.norm(main_axis))
    if not size:
        return Quantity(0.0, [target_at(model, "actuator_gear", (row, 0))])
    forces = _numbers_of_force(model, actuator)
    if forces:
        # A gear also scales the length that these act on, so their force is scaled in its place.
        if is_signed:
            raise UserError("the gear of a servo or a muscle must not be negative.")
        scaled = [force._replace(units=force.units / size, multiplies=True) for force in forces]
        return Quantity(size, scaled)
    if is_signed:
        size *= np.sign(main_axis[abs(main_axis).argmax()])
    return Quantity(size, [target_at(model, "actuator_gear", row, gear / size)])


def _numbers_of_force(model: Any, actuator: int) -> list[Target]:
    """All that its force is proportional to, or nothing where the gear itself can be changed."""
    if _is_controlled_motor(model, actuator):
        columns = {_GAIN: [_MOTOR_KP, _MOTOR_KI, _MOTOR_KV]}
    elif int(model.actuator_gaintype[actuator]) == mjtGain.mjGAIN_MUSCLE:
        columns = {_GAIN: _MUSCLE_FORCE, _BIAS: _MUSCLE_FORCE}
    elif _feedback(model, actuator)[[_LENGTH, _VELOCITY]].any():
        columns = {_GAIN: _AFFINE, _BIAS: _AFFINE}
    elif int(model.actuator_trntype[actuator]) == mjtTrn.mjTRN_BODY:  # adhesion ignores its gear
        columns = {_GAIN: _AFFINE}
    else:
        return []
    columns["actuator_forcerange"] = [0, 1]
    return [target_at(model, field, (actuator, places)) for field, places in columns.items()]


def _feedback(model: Any, actuator: int) -> np.ndarray:
    """(3,) its affine bias, or zeros if it has none."""
    is_affine = int(model.actuator_biastype[actuator]) in (
        mjtBias.mjBIAS_AFFINE,
        mjtBias.mjBIAS_SO3,
    )
    return model.actuator_biasprm[actuator, _AFFINE] * is_affine


def _is_controlled_motor(model: Any, actuator: int) -> bool:
    """Whether it is a DC motor that is given a position or a velocity to reach."""
    setpoints = int(mjtCtrlInput.mjINPUT_POS) | int(mjtCtrlInput.mjINPUT_VEL)
    is_motor = int(model.actuator_gaintype[actuator]) == mjtGain.mjGAIN_DCMOTOR
    return is_motor and bool(model.actuator_ctrlspec[actuator] & setpoints)


def _stored_gain(model: Any, field: str, actuator: int, column: int, sign: int) -> Quantity:
    """A gain that the model holds in one place."""
    value = sign * float(getattr(model, field)[actuator, column])
    return Quantity(value, [target_at(model, field, (actuator, column), sign)])


def _in_proportion(model: Any, actuator: int, value: float, bias_columns: list[int]) -> Quantity:
    """A gain that both the control's factor and those columns of the bias follow."""
    targets = []
    for field, columns in ((_GAIN, _AFFINE), (_BIAS, bias_columns)):
        target = target_at(model, field, (actuator, columns))
        targets.append(target._replace(units=numbers_at(model, field, target.places) / value))
    return Quantity(value, targets)
