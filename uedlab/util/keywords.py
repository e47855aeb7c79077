"""Named values as YAML, and back: constructor arguments on one line, and a level in a file."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import yaml

from uedlab.util.errors import UserError, unknown
from uedlab.util.json_values import plain
from uedlab.util.readers import checked_yaml

# An argument, or a part of a MuJoCo model.
_NAME = re.compile(r"(?!\d)\w+|[^:=]+\.\w+")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [str(key.value) for key, _ in node.value]
        for name in (name for name in names if names.count(name) > 1):
            raise UserError(f"{name} is given twice.")
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    pass


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    """YAML 1.1 reads 010 as 8, and 1:30 as 90."""
    if ":" in node.value:
        return node.value
    digits = node.value.replace("_", "")
    return int(digits) if digits.lstrip("+-").isdigit() else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
yaml.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"[-+]?0\d+$"), list("-+0"), _Loader, _Dumper
)
# PyYAML alone takes 1e-4, -.5 and JSON's Infinity for text.
yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?((\d+\.?\d*|\.\d+)[eE][-+]?\d+|\.\d+|Infinity)$"),
    list("-+.0123456789I"),
    _Loader,
    _Dumper,
)
yaml.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"], _Loader, _Dumper)


def load_typed(text: str) -> Any:
    """YAML or JSON text as typed values, or None if it is neither."""
    try:
        return yaml.load(text.replace("\t", " "), _Loader)
    except UserError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError):
        return None


def read_keywords(text: str) -> dict[str, Any]:
    """Parse `--env_kwargs`.

    Args:
        text: A YAML or JSON mapping.

    Returns:
        The values by name, with their types.
    """
    keywords = load_typed(text)
    if not (isinstance(keywords, dict) and all(map(_NAME.fullmatch, map(str, keywords)))):
        # The text is not quoted, since a password in it could not be found and hidden.
        raise UserError(
            "--env_kwargs must look like {name: value}, with a blank after each colon. A list or a "
            "tuple is written as [1, 2]."
        )
    return keywords


def write_keywords(keywords: Mapping[str, Any], sort: bool = True) -> str:
    """The text that `read_keywords` reads back.

    Args:
        keywords: Numbers, text, booleans and None, or lists and mappings of them, by name.
        sort: Whether to sort the names, so that equal arguments give equal text.

    Returns:
        One line of YAML.
    """
    values = plain(dict(sorted(keywords.items()) if sort else keywords), _not_storable)
    style: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": 2**31}
    return yaml.dump(values, Dumper=_Dumper, allow_unicode=True, **style).strip()


def _not_storable(value: Any) -> UserError:
    return UserError(
        f"--env_kwargs is stored with the run, so it cannot hold {value!r}. Give numbers, quoted "
        "text, lists or mappings, or make the environment with `uedlab.register_env`."
    )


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
    given = load_typed(checked_yaml(text)[0])
    if not isinstance(given, dict):
        raise UserError(f"expected `name: value` lines for {', '.join([*names, seed_name])}.")
    given = {str(name): value for name, value in given.items()}
    for name in given.keys() - {*names, seed_name}:
        raise unknown("value", name, [*names, seed_name])
    missing = [name for name in names if name not in given]
    if missing:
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
