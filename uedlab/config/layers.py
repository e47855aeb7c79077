"""The order of precedence: named layers of values, of which later ones win."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from uedlab.util.errors import UserError
from uedlab.util.readers import read_flat_yaml
from uedlab.util.sections import Sections, Values, flag, parse_value, stored_name


class Layer(NamedTuple):
    # Where its values come from, in words that follow "from".
    name: str
    values: Mapping[str, Any]

    @staticmethod
    def merged(layers: Sequence["Layer"]) -> Values:
        return {name: value for layer in layers for name, value in layer.values.items()}


def read_settings(path: Path, sections: Sections, as_text: Collection[str] = ()) -> Values:
    """The typed values of a config file or a preset. The names in `as_text` are not flags."""
    values: Values = {}
    blocks = [name for section in sections for name in section.blocks]
    for written, (text, line) in read_flat_yaml(path, blocks).items():
        name = stored_name(written, sections)
        try:
            if name == "plugin":
                raise UserError("a file cannot import code; give --plugin on the command line.")
            if name in values:
                raise UserError(f"{name} is set twice.")
            values[name] = text if name in as_text else parse_value(name, text, sections)
        except UserError as error:
            raise UserError(f"{path}, line {line}: {error}") from None
    return values


def explained(layers: Sequence[Layer], values: Mapping[str, Any], defaults: Values) -> str:
    """Each value that is not a default, with the layer that set it last, grouped by layer."""
    sources = {name: index for index, layer in enumerate(layers) for name in layer.values}
    changed = [name for name in sorted(sources) if values[name] != defaults.get(name)]
    spelled = {name: f"{flag(name)} {_as_typed(values[name])}" for name in changed}
    width = min(max(map(len, spelled.values()), default=0), 48)
    return "\n".join(
        f"{spelled[name]:{width}}  from {layers[sources[name]].name}"
        for name in sorted(changed, key=sources.__getitem__)
    )


def _as_typed(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value) or "''"
