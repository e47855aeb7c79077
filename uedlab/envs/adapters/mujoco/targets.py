"""The numbers of a model that a parameter sets, and how they are written."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Target(NamedTuple):
    """Some numbers in one field of the model.

    Attributes:
        field: The field's name, such as `body_mass` or `opt.gravity`.
        places: (n,) indices into the flattened field.
        units: (n,) what the numbers become when the parameter is 1.
        multiplies: Whether the parameter, times `units`, multiplies the numbers instead. That
            happens last, so another parameter may set them first.
    """

    field: str
    places: np.ndarray
    units: np.ndarray
    multiplies: bool = False


class Quantity(NamedTuple):
    """A property of one part, such as a body's mass, or the same property of several.

    Attributes:
        value: What it is in the model. For several parts, their mean.
        targets: The numbers that follow it.
    """

    value: float
    targets: list[Target]


def field_of(model: Any, field: str) -> np.ndarray:
    """A field of an `MjModel`, as an array."""
    return np.atleast_1d(getattr(*_holder(model, field)))


def _holder(model: Any, field: str) -> tuple[Any, str]:
    """The object that has a field as an attribute, and that attribute's name."""
    return model.opt if field.startswith("opt.") else model, field.removeprefix("opt.")


def numbers_at(model: Any, field: str, places: np.ndarray) -> np.ndarray:
    """The model's own numbers at those places of a flattened field."""
    return field_of(model, field).ravel()[places]


def target_at(model: Any, field: str, index: Any, units: Any = 1.0) -> Target:
    """The target for `model.field[index]`."""
    numbers = field_of(model, field)
    places = np.arange(numbers.size).reshape(numbers.shape)[index].ravel()
    return Target(field, places, np.broadcast_to(units, len(places)).astype(float))


def plain_quantity(model: Any, field: str, index: Any) -> Quantity:
    """The quantity that is just the numbers `model.field[index]`."""
    return Quantity(float(field_of(model, field)[index].mean()), [target_at(model, field, index)])


def as_factor(model: Any, quantity: Quantity) -> Quantity:
    """The same numbers, following a factor on the model's own values."""
    targets = []
    for target in quantity.targets:
        if target.multiplies:
            units = np.ones(len(target.places))
        else:
            units = numbers_at(model, target.field, target.places)
        targets.append(target._replace(units=units))
    return Quantity(1.0, targets)


def joined(quantities: Iterable[Quantity]) -> Quantity:
    """Several parts' quantities as one, with few targets so that it is quick to write."""
    values = []
    groups: dict[tuple[str, bool], list[Target]] = {}
    for quantity in quantities:
        values.append(quantity.value)
        for target in quantity.targets:
            groups.setdefault((target.field, target.multiplies), []).append(target)
    targets = []
    for (field, multiplies), group in groups.items():
        places = np.concatenate([target.places for target in group])
        units = np.concatenate([target.units for target in group])
        targets.append(Target(field, places, units, multiplies))
    return Quantity(float(np.mean(values)), targets)


def write_values(
    model: Any,
    quantities: Mapping[str, Quantity],
    values: Mapping[str, Any],
    rows_of: Callable[[str], np.ndarray],
    lanes: np.ndarray,
) -> None:
    """Write parameters into some lanes' copies of the model's fields.

    Args:
        model: The `MjModel`, with its own values.
        quantities: What each parameter sets.
        values: By parameter, one value or (n,) values.
        rows_of: Gives a field's (all lanes, size) numbers, to be changed in place.
        lanes: (n,) the rows to write.
    """
    settings: list[tuple[Target, np.ndarray]] = []
    products: list[tuple[Target, np.ndarray]] = []
    for name, quantity in quantities.items():
        for target in quantity.targets:
            numbers = np.reshape(values[name], (-1, 1)) * target.units
            (products if target.multiplies else settings).append((target, numbers))
    rows = lanes[:, None]
    for target, _ in products:  # or else the factors of earlier levels would pile up
        rows_of(target.field)[rows, target.places] = numbers_at(model, target.field, target.places)
    for target, numbers in settings:
        rows_of(target.field)[rows, target.places] = numbers
    for target, numbers in products:
        rows_of(target.field)[rows, target.places] *= numbers


def write_into_copy(
    model: Any, quantities: Mapping[str, Quantity], values: Mapping[str, Any], copy: Any
) -> None:
    """`write_values` for one level, into another `MjModel` of the same file."""
    fields = {target.field for quantity in quantities.values() for target in quantity.targets}
    rows = {field: field_of(model, field).reshape(1, -1).copy() for field in fields}
    write_values(model, quantities, values, rows.__getitem__, lanes=np.arange(1))
    for field, numbers in rows.items():
        owner, name = _holder(copy, field)
        setattr(owner, name, numbers.reshape(np.shape(getattr(owner, name))))
