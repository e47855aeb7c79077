"""Settings from presets and users' config files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uedlab.envs.registry import preset_files
from uedlab.util.errors import UserError, unknown
from uedlab.util.readers import read_flat_yaml
from uedlab.util.settings import Section, canonical, parse_value


def read_settings(path: Path, sections: Sequence[type[Section]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    blocks = [name for section in sections for name in section.blocks]
    for written, (text, line) in read_flat_yaml(path, blocks).items():
        name = canonical(written)
        try:
            if name == "plugin":
                raise UserError("a file cannot import code; give --plugin on the command line.")
            if name in values:
                raise UserError(f"{name} is set twice.")
            values[name] = parse_value(name, text, sections)
        except UserError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
    return values


def read_preset(name: str, sections: Sequence[type[Section]]) -> dict[str, Any]:
    """A preset may itself name a `preset` to start from."""
    files = preset_files()
    if name not in files:
        raise unknown("preset", name, files)
    values = read_settings(files[name], sections)
    base = read_preset(values["preset"], sections) if "preset" in values else {}
    return base | values | {"preset": name}
