"""Constructor arguments as one line of YAML, and back."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from uedlab.util.errors import UserError
from uedlab.util.json_values import plain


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
    if not (isinstance(keywords, dict) and all(str(name).isidentifier() for name in keywords)):
        raise UserError(f"--env_kwargs must look like {{name: value}}, not {text!r}.")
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
