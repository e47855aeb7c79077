"""Recipes, which hold a domain's student, levels and methods, and the presets made from them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from uedlab.config.layers import Layer, read_settings
from uedlab.util.errors import UserError, unknown
from uedlab.util.readers import in_file, read_nested_yaml
from uedlab.util.sections import Sections, Values, parse_value, respelled

FOLDER = Path(__file__).parents[1] / "presets"
GENERAL = FOLDER / "recipes" / "general.yaml"
_PARTS = ("student", "dense", "slow", "episodic", "levels", "methods", "dense_methods")


@dataclass(frozen=True)
class Recipe:
    """The settings that a domain starts from, each part as text by flag.

    Attributes:
        path: Its file, whose stem is its name.
        parts: `student` has the network, the learner, the rollouts, the budget and the logs.
            `dense` changes those for dense rewards, `slow` for a simulator, and `episodic` for a
            method that cannot carry episodes. `levels` has the training id and its generator's
            flags. `dense_methods` has, by method, changes for dense rewards.
        methods: Each method's own values. The first that a domain can run is the recommended one.
    """

    path: Path
    parts: Mapping[str, Mapping[str, Any]]
    methods: Mapping[str, Mapping[str, Any]]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def is_general(self) -> bool:
        return self.path == GENERAL

    @property
    def first_method(self) -> str:
        return next(iter(self.methods), "dr")

    @property
    def presets(self) -> dict[str, Values]:
        """For each of its methods, a preset that is just this recipe with that method."""
        presets: dict[str, Values] = {}
        for method in self.methods:
            presets.setdefault(self.preset_of(method), {"recipe": self.name, "method": method})
        return presets

    def preset_of(self, method: str) -> str:
        """The name of the preset that is this recipe with one of its methods."""
        return self.methods[method].get("preset", f"{self.name}_{method}")

    def layer(self, part: str, sections: Sections) -> Layer:
        """One of its parts, with typed values. It is empty if the recipe lacks that part."""
        return self._typed(f"part {part}", self.parts.get(part, {}), sections)

    def method_layer(self, method: str, sections: Sections) -> Layer:
        """Likewise, one method's values."""
        values = {
            name: value for name, value in self.methods.get(method, {}).items() if name != "preset"
        }
        return self._typed(f"method {method}", values, sections)

    def dense_method_layer(self, method: str, sections: Sections) -> Layer:
        """Likewise, the changes to one method's values where rewards are dense."""
        values = self.parts.get("dense_methods", {}).get(method, {})
        return self._typed(f"method {method} with dense rewards", values, sections)

    def _typed(self, place: str, values: Mapping[str, Any], sections: Sections) -> Layer:
        with in_file(self.path):
            return Layer(f"recipe {self.name}, {place}", typed(values, sections))


def typed(values: Mapping[str, Any], sections: Sections) -> Values:
    """Flags under their stored names, with their types. A misspelled name is an error."""
    named = respelled(values, sections)
    return {name: parse_value(name, value, sections) for name, value in named.items()}


def read_recipe(path: Path) -> Recipe:
    """A recipe's file. A key under `methods` may list several, and later blocks add to earlier."""
    return _read_recipe(path, path.stat().st_mtime_ns if path.exists() else 0)


def general_recipe() -> Recipe:
    """The recipe that every other one changes."""
    return read_recipe(GENERAL)


@cache
def _read_recipe(path: Path, changed_at: int) -> Recipe:
    parts = read_nested_yaml(path, ("env_kwargs", "level_ranges"))
    blocks = parts.get("methods", {})
    methods: dict[str, Values] = {}
    with in_file(path):
        for name in parts.keys() - _PARTS:
            raise unknown("part of a recipe", name, _PARTS)
        for name, block in [*parts.items(), *(blocks.items() if isinstance(blocks, dict) else ())]:
            if not isinstance(block, dict):
                raise UserError(f"{name} must be a block of `flag: value` lines, or {{}}.")
    for names, block in blocks.items():
        for name in names.split(","):
            methods.setdefault(name.strip(), {}).update(block)
    return Recipe(path, parts, methods)


def built_in_presets(*prefixes: str) -> dict[str, Path]:
    """Our presets that have files of their own, and whose names start in one of these ways."""
    files = [*sorted(FOLDER.glob("*.yaml")), *sorted(FOLDER.glob("papers/*.yaml"))]
    return {path.stem: path for path in files if path.stem.startswith(prefixes)}


def built_in_recipes(*names: str) -> list[Path]:
    """The files of our recipes of these names."""
    return [GENERAL.with_stem(name) for name in names]


def preset_layers(
    name: str, presets: Mapping[str, Path | Values], sections: Sections
) -> list[Layer]:
    """A preset starts from any `preset` that it names, then from its `parts`.

    Parts are files in the folder `parts` beside it. The value `recipe` is left for the caller.
    """
    if name not in presets:
        raise unknown("preset", name, presets)
    source = presets[name]
    if not isinstance(source, Path):
        return [Layer(f"preset {name}", source | {"preset": name})]
    values = read_settings(source, sections, as_text=("parts", "recipe"))
    layers = preset_layers(values["preset"], presets, sections) if "preset" in values else []
    for part in filter(None, values.pop("parts", "").split(",")):
        path = source.with_name("parts") / f"{part.strip()}.yaml"
        layers.append(Layer(f"preset {name}, part {path.stem}", read_settings(path, sections)))
    return [*layers, Layer(f"preset {name}", values | {"preset": name})]
