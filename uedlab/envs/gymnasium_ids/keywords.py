"""Constructor arguments as one line of YAML, and back."""

import re
from collections.abc import Mapping
from os import PathLike, fspath
from typing import Any

import yaml

from uedlab.util.errors import UserError


class _Loader(yaml.SafeLoader):
    pass


class _Dumper(yaml.SafeDumper):
    pass


# PyYAML alone takes 1e-4 and JSON's Infinity for text.
yaml.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?((\d+\.?\d*|\.\d+)[eE][-+]?\d+|Infinity)$"),
    list("-+.0123456789I"),
    _Loader,
    _Dumper,
)
yaml.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"], _Loader, _Dumper)


def read_keywords(text: str) -> dict[str, Any]:
    """Parse `--env_kwargs`.

    Args:
        text: A YAML or JSON mapping.

    Returns:
        The values by name, with their types.
    """
    try:
        keywords = yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        keywords = None
    if not (isinstance(keywords, dict) and all(str(name).isidentifier() for name in keywords)):
        raise UserError(f"--env_kwargs must look like {{name: value}}, not {text!r}.")
    return keywords


def write_keywords(keywords: Mapping[str, Any]) -> str:
    """The text that `read_keywords` reads back. Equal arguments give equal text.

    Args:
        keywords: Numbers, text, booleans and None, or lists and mappings of them, by name.

    Returns:
        One line of YAML.
    """
    plain = _plain(dict(sorted(keywords.items())))
    style: dict[str, Any] = {"default_flow_style": True, "sort_keys": False, "width": 2**31}
    return yaml.dump(plain, Dumper=_Dumper, allow_unicode=True, **style).strip()


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {_plain(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, PathLike):
        return fspath(value)
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise UserError(
        f"--env_kwargs is stored with the run, so it cannot hold {value!r}. Give numbers, quoted "
        "text, lists or mappings, or make the environment with `uedlab.register_env`."
    )
