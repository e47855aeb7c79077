"""A level file of named values: `name: value` lines, as YAML or JSON."""

from collections.abc import Collection, Mapping
from typing import Any

from uedlab.envs.gymnasium_ids.keywords import load_typed, write_keywords
from uedlab.util.errors import UserError, unknown
from uedlab.util.readers import checked_yaml


def values_text(values: Mapping[str, Any], seed: int) -> str:
    """One line for each value, then one for the reset seed."""
    named = {**values, _seed_name(values): seed}
    return "\n".join(write_keywords({name: value})[1:-1] for name, value in named.items())


def read_values(text: str, names: Collection[str]) -> tuple[dict[str, Any], int]:
    """Read what `values_text` wrote.

    Args:
        text: The file's text.
        names: The values that it must give.

    Returns:
        The values in the order of `names`, and the reset seed, which is 0 if the file has none.
    """
    seed_name = _seed_name(names)
    if not isinstance(given := load_typed(checked_yaml(text)[0]), dict):
        raise UserError(f"expected `name: value` lines for {', '.join([*names, seed_name])}.")
    given = {str(name): value for name, value in given.items()}
    for name in given.keys() - {*names, seed_name}:
        raise unknown("value", name, [*names, seed_name])
    if missing := [name for name in names if name not in given]:
        raise UserError(f"the level does not give {', '.join(missing)}.")
    seed = given.get(seed_name, 0)
    if not (type(seed) in (int, float) and 0 <= seed < 2**32 and seed == int(seed)):
        raise UserError(f"{seed_name} must be a whole number from 0 to 2**32 - 1, not {seed!r}.")
    return {name: given[name] for name in names}, int(seed)


def names_seed(text: str, names: Collection[str]) -> bool:
    """Whether a file that `read_values` takes gives its reset seed."""
    return _seed_name(names) in load_typed(checked_yaml(text)[0])


def _seed_name(names: Collection[str]) -> str:
    return "reset_seed" if "seed" in names else "seed"
