"""The order of precedence: named layers of values, of which later ones win."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from uedlab.util.errors import UserError
from uedlab.util.readers import read_flat_yaml
from uedlab.util.sections import Sections, Values, flag, parse_value, stored_name


class Layer(NamedTuple):
    """Some settings' values, from one source."""

    # Where its values come from, in words that follow "from".
    name: str
    values: Mapping[str, Any]

    @staticmethod
    def merged(layers: Sequence["Layer"]) -> Values:
        return {name: value for layer in layers for name, value in layer.values.items()}

    def without(self, name: str) -> "Layer":
        return Layer(self.name, {key: value for key, value in self.values.items() if key != name})


@dataclass(frozen=True)
class Request:
    """What the user has asked for.

    Attributes:
        preset: The layers of the preset, or for a resumed run its stored settings.
        config: The config file.
        flags: The command's flags.
        recipe: The name of the recipe that the preset stands on, if it has one.
        implied: What follows from a flag, such as the shape of a student that is fine-tuned. It
            outranks the preset alone.
        is_trained: Whether the student has been trained before.
    """

    preset: Sequence[Layer]
    config: Layer
    flags: Layer
    recipe: str | None = None
    implied: Sequence[Layer] = ()
    is_trained: bool = False

    @property
    def layers(self) -> list[Layer]:
        """All of it, weakest first."""
        return [*self.preset, *self.implied, self.config, self.flags]

    @property
    def all_values(self) -> Values:
        """The values of all those layers."""
        return Layer.merged(self.layers)

    @property
    def users_values(self) -> Values:
        """The values that the user wrote, in the config file or as flags."""
        return Layer.merged([self.config, self.flags])


def defaults_of(sections: Sections) -> Values:
    """Every setting's default."""
    return {
        name: field.default for section in sections for name, field in section.model_fields.items()
    }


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
