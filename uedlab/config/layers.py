"""The order of precedence: named layers of values, of which later ones win."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from uedlab.config.sections import Values, flag


class Layer(NamedTuple):
    # Where its values come from, in words that follow "from".
    name: str
    values: Mapping[str, Any]

    @staticmethod
    def merged(layers: Sequence["Layer"]) -> Values:
        return {name: value for layer in layers for name, value in layer.values.items()}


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
