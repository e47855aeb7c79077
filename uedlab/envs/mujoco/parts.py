"""The names that ranges give a model's parts, such as `torso.mass` or `*_joint.damping.factor`."""

from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from uedlab.envs.ranges import Bounds, Choices, Range
from uedlab.util.errors import UserError, unknown

_FACTOR = ".factor"
# By property: the kinds of part that have it, each with its field of the model and the columns.
_PROPERTIES: dict[str, dict[str, tuple[str, Any]]] = {
    "mass": {"body": ("body_mass", ...)},
    "inertia": {"body": ("body_inertia", ...)},
    "damping": {"joint": ("dof_damping", ...)},
    "armature": {"joint": ("dof_armature", ...)},
    "frictionloss": {"joint": ("dof_frictionloss", ...)},
    "stiffness": {"joint": ("jnt_stiffness", ...)},
    "friction": {"geom": ("geom_friction", 0), "pair": ("pair_friction", slice(2))},
    "gear": {"actuator": ("actuator_gear", 0)},
}
# Of the whole world, with the sign under which the model stores each.
_OPTIONS = {"gravity": (2, -1), "viscosity": (0, 1), "density": (0, 1), "wind": (0, 1)}
_COUNTS = {"body": "nbody", "joint": "njnt", "geom": "ngeom", "pair": "npair", "actuator": "nu"}
_ABOVE_ZERO, _ANY_SIGN = ("mass", "inertia"), ("gear", "gravity", "wind")


class Target(NamedTuple):
    """The numbers of one field of the model that a parameter sets."""

    field: str
    # Into the flattened field.
    places: np.ndarray
    # The parameter times these is what they become.
    units: np.ndarray
    originals: np.ndarray


def targets_of(model: Any, name: str) -> list[Target]:
    """What a parameter sets in a model.

    Raises:
        UserError: If it names no part or no property.
    """
    pattern, _, quality = name.removesuffix(_FACTOR).rpartition(".")
    found: dict[str, list[int]] = {}
    sign = 1
    if not pattern and quality in _OPTIONS:
        place, sign = _OPTIONS[quality]
        found[f"opt.{quality}"] = [place]
    elif pattern and quality in _PROPERTIES:
        names = []
        for kind, (field, columns) in _PROPERTIES[quality].items():
            cells = np.arange(getattr(model, field).size).reshape(getattr(model, field).shape)
            for index in range(kind == "body", getattr(model, _COUNTS[kind])):  # not the world
                names.append(own := _name_of(model, kind, index))
                if fnmatchcase(own, pattern):
                    rows = model.dof_jntid == index if field.startswith("dof") else index
                    found.setdefault(field, []).extend(np.ravel(cells[rows, columns]))
        if not found:
            kinds = " or ".join(_PROPERTIES[quality])
            raise UserError(
                f"--level_ranges: {name}: {unknown(kinds, pattern, filter(None, names))}"
            )
    else:
        known = _PROPERTIES if pattern else [*_OPTIONS, *(f"PART.{one}" for one in _PROPERTIES)]
        raise UserError(f"--level_ranges: {name}: {unknown('property', quality, known)}")
    targets = []
    for field, places in found.items():
        owner = model.opt if field.startswith("opt.") else model
        originals = np.ravel(getattr(owner, field.removeprefix("opt.")))[places]
        units = originals if name.endswith(_FACTOR) else np.full(len(places), sign)
        targets.append(Target(field, np.array(places), units, originals))
    return targets


def _name_of(model: Any, kind: str, index: int) -> str:
    """An actuator with no name goes by its joint's."""
    name = getattr(model, kind)(index).name
    if kind == "actuator" and not name and model.actuator_trntype[index] == 0:
        return model.joint(model.actuator_trnid[index, 0]).name
    return name


def require_possible(name: str, lowest: Any) -> None:
    """Raise `UserError` if no part could have this value."""
    quality = name.removesuffix(_FACTOR).rpartition(".")[2]
    if type(lowest) not in (int, float):
        raise UserError(f"{name} must be a number, not {lowest!r}.")
    if quality in _ABOVE_ZERO and lowest <= 0:
        raise UserError(f"{name} must be above 0, not {lowest}.")
    if quality not in _ANY_SIGN and lowest < 0:
        raise UserError(f"{name} must not be negative, as {lowest} is.")


def completed(name: str, given: Range, targets: list[Target]) -> Range:
    """A range whose values are possible, and whose nominal value is the model's if it lacks one."""
    for value in given.values if isinstance(given, Choices) else given:
        require_possible(name, value)
    if isinstance(given, Choices):
        return given
    bounds = Bounds((float(given[0]), float(given[1])))  # [1, 3] means any mass between those
    originals = np.concatenate(
        [one.originals / np.where(one.units, one.units, 1) for one in targets]
    )
    own = 1.0 if name.endswith(_FACTOR) else float(originals.mean())
    bounds.is_log = given.is_log
    bounds.nominal = min(max(own, bounds[0]), bounds[1]) if given.nominal is None else given.nominal
    return bounds
