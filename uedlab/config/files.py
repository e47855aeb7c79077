"""Settings from presets and users' config files."""

from collections.abc import Mapping
from pathlib import Path

from uedlab.config.layers import Layer
from uedlab.config.sections import Sections, Values, parse_value, stored_name
from uedlab.util.errors import UserError, unknown
from uedlab.util.readers import read_flat_yaml


def read_settings(path: Path, sections: Sections, may_have_parts: bool = False) -> Values:
    values: Values = {}
    blocks = [name for section in sections for name in section.blocks]
    for written, (text, line) in read_flat_yaml(path, blocks).items():
        name = stored_name(written, sections)
        try:
            if name == "plugin":
                raise UserError("a file cannot import code; give --plugin on the command line.")
            if name in values:
                raise UserError(f"{name} is set twice.")
            is_parts = may_have_parts and name == "parts"
            values[name] = text.split(",") if is_parts else parse_value(name, text, sections)
        except UserError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
    return values


def preset_layers(name: str, files: Mapping[str, Path], sections: Sections) -> list[Layer]:
    """A preset starts from any `preset` that it names, then from its `parts`.

    Parts are files in the folder `parts` beside it: a student, a level source, a method's values.
    """
    if name not in files:
        raise unknown("preset", name, files)
    values = read_settings(files[name], sections, may_have_parts=True)
    layers = preset_layers(values["preset"], files, sections) if "preset" in values else []
    for part in values.pop("parts", ()):
        path = files[name].with_name("parts") / f"{part.strip()}.yaml"
        layers.append(Layer(f"preset {name}, part {path.stem}", read_settings(path, sections)))
    return [*layers, Layer(f"preset {name}", values | {"preset": name})]
