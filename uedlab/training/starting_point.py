"""What a new run starts from: the general recipe, the domain's recipe and any preset."""

import math
from dataclasses import replace
from pathlib import Path

from uedlab.arguments import BudgetSettings, RolloutSettings
from uedlab.compat import dcd_commands
from uedlab.config.layers import Layer
from uedlab.config.recipes import GENERAL, Recipe, preset_layers, read_recipe, typed
from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.envs.random_play import random_play
from uedlab.envs.registry import default_env_id, make_domain, manifest_for, presets, recipe_files
from uedlab.methods.registry import methods
from uedlab.samplers.scores import scores
from uedlab.util.errors import UserError, unknown
from uedlab.util.sections import Sections, Values, build

# On a small budget, the general recipe gives up lanes to have this many cycles.
_WANTED_CYCLES, _FEWEST_LANES = 200, 8
# These recipes know nothing of the rewards beforehand.
_FOR_ANY_TASK = ("general", "gym")


def starting_point(
    preset: list[Layer], own: list[Layer], sections: Sections
) -> tuple[str, list[Layer]]:
    """Choose the layers under the user's.

    Args:
        preset: The layers of the preset that the user named, if any.
        own: The config file and the flags.
        sections: Every section of flags.

    Returns:
        The words for it in the run's first line, and its layers.
    """
    asked = Layer.merged(own)
    if preset:
        return f"preset {asked['preset']}", _over_its_recipe(preset, own, sections)
    if dcd_commands.asks_for_dcds_defaults(asked):
        return dcd_commands.DCDS_DEFAULTS, []
    env_id = asked.get("env_name") or default_env_id()
    manifest, domain = manifest_for(env_id), make_domain(env_id, asked)
    if manifest.choose_presets and (chosen := manifest.choose_presets(domain)):
        manifest = replace(manifest, recommended=chosen[0], fallback_preset=chosen[1])
    recipe = read_recipe(Path(manifest.recipes[0]) if manifest.recipes else GENERAL)
    if manifest.choose_recipe:
        recipe = _recipe_named(manifest.choose_recipe(domain))
    if asked.get("recipe"):
        recipe = _recipe_named(asked["recipe"])
        manifest = replace(manifest, recommended={}, fallback_preset=None)
    able = (name for name in recipe.methods if _suits(name, domain))
    method = asked.get("method") or next(iter(manifest.recommended), None) or next(able, "dr")
    chosen_method = Layer("the domain's recommended method", {"method": method})
    if manifest.recommended or manifest.fallback_preset:
        origin, layers = _recommended_preset(manifest, method, own, sections)
        return origin, [*layers, chosen_method]
    layers = [*_recipe_layers(recipe, domain, [method], asked, sections), chosen_method]
    listed = next((name for name in methods.lineage(method) if name in recipe.methods), None)
    name = recipe.preset_of(listed) if listed else ""
    if not isinstance(manifest.all_presets.get(name), dict):
        return f"the {recipe.name} recipe", layers
    return f"the recommended settings (preset {name})", [
        *layers,
        Layer("the recipe", {"preset": name}),
    ]


def _suits(method: str, domain: Domain) -> bool:
    if method == "auto" and not (domain.suits_curricula or domain.restores):
        return False
    return all(map(domain.has, methods[method].needs))


def without_recipe(preset: list[Layer]) -> list[Layer]:
    """A preset's layers, with only their flags."""
    return [_without(layer, "recipe") for layer in preset]


def _recipe_named(name: str) -> Recipe:
    if name not in recipe_files():
        raise unknown("recipe", name, recipe_files())
    return read_recipe(recipe_files()[name])


def _over_its_recipe(preset: list[Layer], own: list[Layer], sections: Sections) -> list[Layer]:
    """A preset that names no recipe, such as a paper's, stands on the defaults alone."""
    values, preset = Layer.merged(preset), without_recipe(preset)
    if Layer.merged(own).get("recipe"):
        raise UserError("give either --preset or --recipe. A preset names its own recipe.")
    if "recipe" not in values:
        return preset
    recipe, asked = _recipe_named(values["recipe"]), Layer.merged(preset + own)
    env_id = (
        asked.get("env_name") or recipe.parts.get("levels", {}).get("env_name") or default_env_id()
    )
    first = Layer("the recipe", {"method": next(iter(recipe.methods), "dr")})
    made_for = values.get("method") or first.values["method"]
    method = Layer.merged(dcd_commands.translated([first, *preset, *own], env_id))["method"]
    used = [method] if made_for in methods.lineage(method) else [method, made_for]
    layers = _recipe_layers(recipe, make_domain(env_id, asked), used, asked, sections)
    return [first, *layers, *preset]


def _recipe_layers(
    recipe: Recipe, domain: Domain, used: list[str], asked: Values, sections: Sections
) -> list[Layer]:
    """The first of the methods `used` is the run's. The others only add their values."""
    is_general, parts = recipe.path == GENERAL, ["student"]
    if _is_dense(domain) if recipe.name in _FOR_ANY_TASK else domain.dense_rewards:
        parts.append("dense")
    if domain.is_slow:
        parts.append("slow")
    recipes = [recipe] if is_general else [read_recipe(GENERAL), recipe]
    of_methods = []
    for method in used:
        lineage, borrowed = methods.lineage(method), methods[method].starts_from
        if borrowed and not recipe.methods.keys() & lineage:
            of_methods.append(recipe.method_layer(borrowed, sections))
        for name in reversed(lineage):
            of_methods += [_defaults_of(name, sections), recipe.method_layer(name, sections)]
            if "dense" in parts:
                of_methods += [one.dense_method_layer(name, sections) for one in recipes]
    if "auto" in methods.lineage(used[0]) and not domain.suits_curricula and domain.restores:
        scout_alone = {"level_replay_prob": 0.0, "online_child_prob": 0.0}
        of_methods.append(Layer("levels that are only seeds", scout_alone))
    layers = [one.layer(part, sections) for one in recipes for part in parts]
    if manifest_for(domain.env_id).networks and asked.get("recipe") != GENERAL.stem:
        layers[0] = _without(layers[0], "network", "familiarity_coef")
    elif asked.get("network", "general") != "general" or not asked.get("recurrent_agent", True):
        layers[0] = _without(layers[0], "familiarity_coef")
    if not _carries_episodes(used[0], Layer.merged(layers + of_methods) | asked):
        layers += [one.layer("episodic", sections) for one in recipes]
    elif is_general:
        layers.append(_fewer_lanes(Layer.merged(layers) | asked))
    return [*layers, recipe.layer("levels", sections), *of_methods]


def _is_dense(domain: Domain) -> bool:
    """Whether random play is rewarded before an episode's end."""
    if not domain.dense_rewards:
        return False
    try:
        return random_play(domain, asks_why=False).is_dense
    except UserError:  # the env may refuse actions that its student's mask rules out
        return True


def _without(layer: Layer, *names: str) -> Layer:
    return Layer(layer.name, {name: one for name, one in layer.values.items() if name not in names})


def _carries_episodes(method: str, values: Values) -> bool:
    score = values.get("level_replay_strategy", "")
    needs_whole_lanes = score in scores and getattr(scores[score], "needs_whole_lanes", False)
    return bool(values["carry_episodes"] and methods[method].can_carry and not needs_whole_lanes)


def _fewer_lanes(values: Values) -> Layer:
    rollout, steps = build(RolloutSettings, values), build(BudgetSettings, values).num_env_steps
    lanes, unit = rollout.num_processes, math.lcm(_FEWEST_LANES, max(values["num_mini_batch"], 1))
    while lanes % (2 * unit) == 0 and steps < _WANTED_CYCLES * lanes * rollout.num_steps:
        lanes //= 2
    return Layer("the general recipe, for a small budget", {"num_processes": lanes})


def _recommended_preset(
    manifest: Manifest, method: str, own: list[Layer], sections: Sections
) -> tuple[str, list[Layer]]:
    """For a domain that has whole presets in place of a recipe."""
    # The defaults of the methods that the preset was not made for go on top of it.
    on_top: list[Layer] = []
    for name in methods.lineage(method):
        if preset := manifest.recommended.get(name):
            break
        on_top.insert(0, _defaults_of(name, sections))
    else:
        preset = manifest.recommended.get(methods[method].starts_from or "")
        preset = preset or manifest.fallback_preset or next(iter(manifest.recommended.values()))
    layers = _over_its_recipe(preset_layers(preset, presets(), sections), own, sections)
    if Layer.merged(layers).get("carry_episodes") and not methods[method].can_carry:
        layers.append(read_recipe(GENERAL).layer("episodic", sections))
    return f"the recommended settings (preset {preset})", layers + on_top


def _defaults_of(method: str, sections: Sections) -> Layer:
    return Layer(f"the defaults of method {method}", typed(methods[method].defaults, sections))
