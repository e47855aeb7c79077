"""The names that ranges give a model's parts, such as `torso.mass` or `*_joint.damping.factor`."""

from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from mujoco import mjtJoint, mjtTrn

from uedlab.envs.adapters.mujoco.actuators import gear_of, kp_of, kv_of
from uedlab.envs.adapters.mujoco.targets import (
    Quantity,
    as_factor,
    field_of,
    joined,
    plain_quantity,
    target_at,
)
from uedlab.sampling.ranges import Bounds, Choices, Range
from uedlab.util.errors import UserError, unknown

FACTOR = ".factor"
# It starts the names that we give to parts which the user's file leaves unnamed.
ADDED_NAME = "\t"
# By property, the kinds of part that have it.
_KINDS = {
    "mass": ("body",),
    "inertia": ("body",),
    "damping": ("joint",),
    "armature": ("joint",),
    "frictionloss": ("joint",),
    "stiffness": ("joint",),
    "friction": ("geom", "pair"),
    "gear": ("actuator",),
    "kp": ("actuator",),
    "kv": ("actuator",),
}
# Properties of the whole world.
_OPTIONS = ("gravity", "viscosity", "density", "wind")
_COUNTS = {
    "body": "nbody",
    "joint": "njnt",
    "geom": "ngeom",
    "pair": "npair",
    "actuator": "nactuator",
}
_ABOVE_ZERO = ("mass", "inertia")
_ANY_SIGN = ("gear", "gravity", "wind")
_ON_A_JOINT = (mjtTrn.mjTRN_JOINT, mjtTrn.mjTRN_JOINTINPARENT, mjtTrn.mjTRN_SO3)


def quantity_named(model: Any, name: str, lowest: float) -> Quantity:
    """Find what a parameter sets.

    Args:
        model: The `MjModel`.
        name: The parameter's name.
        lowest: The lowest value that the user gave it.

    Raises:
        UserError: If it names no part, or no property that the part has.
    """
    pattern, _, quality = name.removesuffix(FACTOR).rpartition(".")
    is_factor = name.endswith(FACTOR)
    try:
        if not pattern and quality in _OPTIONS:
            quantity = _of_world(model, quality, is_factor)
        elif pattern and quality in _KINDS:
            quantity = _of_parts(model, pattern, quality, is_factor, is_signed=lowest < 0)
        else:
            known = _KINDS if pattern else [*_OPTIONS, *(f"PART.{quality}" for quality in _KINDS)]
            raise unknown("property", quality, known)
    except UserError as error:
        raise UserError(f"--level_ranges: {name}: {error}") from None
    return as_factor(model, quantity) if is_factor else quantity


def _of_world(model: Any, quality: str, is_factor: bool) -> Quantity:
    field = f"opt.{quality}"
    if quality == "gravity":  # it keeps its direction, which may be tilted to make a slope
        gravity = field_of(model, field)
        size = float(np.linalg.norm(gravity))
        direction = gravity / size if size else [0, 0, -1]
        return Quantity(size, [target_at(model, field, ..., direction)])
    return plain_quantity(model, field, ... if is_factor else 0)


def _of_parts(model: Any, pattern: str, quality: str, is_factor: bool, is_signed: bool) -> Quantity:
    names = {
        (kind, index): name_of(model, kind, index)
        for kind in _KINDS[quality]
        for index in range(kind == "body", getattr(model, _COUNTS[kind]))  # not the world body
    }
    parts = [part for part, name in names.items() if name == pattern]
    if not parts:
        parts = [part for part, name in names.items() if fnmatchcase(name, pattern)]
        if not parts:
            raise unknown(" or ".join(_KINDS[quality]), pattern, filter(None, names.values()))
        if not is_factor:
            parts = _without_abstract(model, parts, pattern)
    quantities = [_of_part(model, kind, index, quality, is_signed) for kind, index in parts]
    if not any(quantities):
        raise UserError(f"only a servo has a {quality}. A motor's strength is its `gear`.")
    return joined(filter(None, quantities))


def _of_part(model: Any, kind: str, index: int, quality: str, is_signed: bool) -> Quantity | None:
    if kind == "body":
        return plain_quantity(model, f"body_{quality}", index)
    if kind == "geom":
        return plain_quantity(model, "geom_friction", (index, 0))
    if kind == "pair":
        return pair_friction(model, index)
    if quality == "stiffness":
        return plain_quantity(model, "jnt_stiffness", index)
    if kind == "joint":
        return plain_quantity(model, f"dof_{quality}", model.dof_jntid == index)
    if quality == "gear":
        return gear_of(model, index, is_signed)
    return kp_of(model, index) if quality == "kp" else kv_of(model, index)


def pair_friction(model: Any, pair: int) -> Quantity:
    """A contact pair's sliding friction, which it holds for each of two directions."""
    return plain_quantity(model, "pair_friction", (pair, slice(2)))


def _without_abstract(
    model: Any, parts: list[tuple[str, int]], pattern: str
) -> list[tuple[str, int]]:
    """A wildcard means real parts: no massless frame, and no joint that only lets a body float."""
    real_parts = [
        (kind, index)
        for kind, index in parts
        if not (kind == "body" and model.body_mass[index] == 0)
        and not (kind == "joint" and _only_floats(model, index))
    ]
    if not real_parts and pattern == "*":
        raise UserError("`*` leaves out free joints, and the model has no others. Name the joint.")
    # A pattern such as `root*`, which matches nothing else, must mean them.
    return real_parts or parts


def _only_floats(model: Any, joint: int) -> bool:
    """Whether it is a free joint, or one of the loose joints that free a planar robot's base."""
    if int(model.jnt_type[joint]) == mjtJoint.mjJNT_FREE:
        return True
    body = model.jnt_bodyid[joint]
    is_base = model.body_treeid[model.body_parentid[body]] < 0
    joints = np.flatnonzero(model.jnt_bodyid == body).tolist()
    loose = [other for other in joints if _is_loose(model, other)]
    slides = sum(int(model.jnt_type[other]) == mjtJoint.mjJNT_SLIDE for other in loose)
    return is_base and joint in loose and slides >= 2


def _is_loose(model: Any, joint: int) -> bool:
    """Whether nothing drives, limits or resists it."""
    is_driven = any(_joint_of(model, actuator) == joint for actuator in range(model.nactuator))
    is_resisted = model.jnt_stiffness[joint] or model.dof_damping[model.jnt_dofadr[joint]]
    return not (is_driven or is_resisted or model.jnt_limited[joint])


def _joint_of(model: Any, actuator: int) -> int | None:
    joint, reference_site = model.actuator_trnid[actuator]
    is_on_joint = int(model.actuator_trntype[actuator]) in _ON_A_JOINT and reference_site < 0
    return int(joint) if is_on_joint else None


def name_of(model: Any, kind: str, index: int) -> str:
    """A part's name in the user's file. An actuator with no name goes by its joint's."""
    name = getattr(model, kind)(index).name
    if kind == "actuator" and not name:
        joint = _joint_of(model, index)
        return "" if joint is None else model.joint(joint).name
    return "" if name.startswith(ADDED_NAME) else name


def require_possible(name: str, value: Any) -> None:
    """Raise `UserError` if no part could have this value."""
    quality = name.removesuffix(FACTOR).rpartition(".")[2]
    if type(value) not in (int, float):
        raise UserError(f"{name} must be a number, not {value!r}.")
    if quality in _ABOVE_ZERO and value <= 0:
        raise UserError(f"{name} must be above 0, not {value}.")
    if quality not in _ANY_SIGN and value < 0:
        raise UserError(f"{name} must not be negative, as {value} is.")


def lowest_possible(name: str, given: Range) -> float:
    """A range's lowest value. It raises `UserError` if no part could have one of them."""
    values = given.values if isinstance(given, Choices) else (given.low, given.high)
    for value in values:
        require_possible(name, value)
    return min(values)


def completed(given: Range, quantity: Quantity) -> Range:
    """The range in real numbers, with the model's own value as nominal if the user gave none."""
    if isinstance(given, Choices):
        return given
    low = float(given.low)  # [1, 3] means any mass between those
    high = float(given.high)
    nominal = min(max(quantity.value, low), high) if given.nominal is None else given.nominal
    return Bounds(low, high, nominal, given.is_log)
