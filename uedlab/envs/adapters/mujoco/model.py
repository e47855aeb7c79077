"""An MJCF file as a model, with what each of the user's parameters sets in it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco

from uedlab.envs.adapters.mujoco.contacts import Frictions
from uedlab.envs.adapters.mujoco.manifest import MujocoSettings
from uedlab.envs.adapters.mujoco.parts import lowest_possible, quantity_named, require_possible
from uedlab.envs.adapters.mujoco.targets import Quantity
from uedlab.util.errors import UserError


def load_model(path: Path, options: MujocoSettings) -> tuple[Any, dict[str, Quantity]]:
    """Compile a model for the parameters of `--level_ranges` and `--env_kwargs`.

    Args:
        path: The MJCF file.
        options: The settings that name the parameters.

    Returns:
        The `MjModel`, and what each parameter sets in it.

    Raises:
        UserError: If the file or a parameter is wrong.
    """
    try:
        model = mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        raise UserError(f"{path}: {' '.join(str(error).split())}") from None
    if not model.nu:
        raise UserError(f"{path} has no actuator, so there is nothing to learn.")

    ranges = options.ranges
    lowest = {name: lowest_possible(name, given) for name, given in ranges.items()}
    for name, value in options.keywords.items():
        require_possible(name, value)
        lowest[name] = value
    quantities = _quantities(model, lowest)
    _require_apart(quantities)
    if not options.contact_friction:
        return model, quantities

    frictions = Frictions(model, quantities, ranges)
    frictions.require_no_flex()
    model = frictions.model_with_pairs(path)
    # New pairs renumber the old ones.
    return model, frictions.with_pairs(model, _quantities(model, lowest))


def _quantities(model: Any, lowest: Mapping[str, float]) -> dict[str, Quantity]:
    return {name: quantity_named(model, name, value) for name, value in lowest.items()}


def _require_apart(quantities: Mapping[str, Quantity]) -> None:
    owners: dict[tuple[str, bool, int], str] = {}
    for name, quantity in quantities.items():
        for target in quantity.targets:
            for place in target.places.tolist():
                owner = owners.setdefault((target.field, target.multiplies, place), name)
                if owner != name:
                    raise UserError(f"{owner} and {name} set the same number of the model.")
