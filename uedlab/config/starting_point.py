"""What a new run starts from: the general recipe, the domain's recipe and the method's defaults."""

from uedlab.config.facts import DomainFacts, MethodFacts
from uedlab.config.layers import Layer, Request, defaults_of
from uedlab.config.recipes import Recipe, general_recipe, typed
from uedlab.config.rollout_size import for_costly_steps, for_few_steps
from uedlab.util.sections import Sections, Values

# dcd has these methods. Its commands and the papers' presets count on its defaults for them.
_IN_DCD = ("plr", "robust_plr", "accel", "repaired")


def starting_point(
    request: Request,
    domain: DomainFacts,
    method: MethodFacts,
    recipe: Recipe | None,
    sections: Sections,
) -> list[Layer]:
    """The layers under the preset, weakest first. `resolved_layers` describes the arguments."""
    if recipe is None:
        return [
            _defaults(method, name, sections) for name in method.defaults if name not in _IN_DCD
        ]

    student = _student(request, domain, recipe, sections)
    levels = recipe.layer("levels", sections)
    curriculum = _curriculum(request, domain, method, recipe, sections)

    # The rollouts depend on all the other choices, the user's included.
    values = defaults_of(sections) | Layer.merged([*student, *curriculum, *request.layers])
    rollouts = []
    if not _carries_episodes(method, values):
        rollouts = [source.layer("episodic", sections) for source in _sources(recipe)]
    elif recipe.is_general:
        rollouts = [for_few_steps(values)]
    layers = [*student, *rollouts, levels, *curriculum, _names(domain, method, recipe)]

    step_seconds = values["step_seconds"] or domain.defaults.get("step_seconds")
    if step_seconds:
        values |= Layer.merged([*layers, *request.layers]) | {"step_seconds": step_seconds}
        layers.append(for_costly_steps(values, request.all_values))
    return layers


def _student(
    request: Request, domain: DomainFacts, recipe: Recipe, sections: Sections
) -> list[Layer]:
    """The network, the learner and the budget. Every method on a domain gets the same."""
    parts = ["student"]
    if domain.is_dense:
        parts.append("dense")
    if domain.is_slow:
        parts.append("slow")
    layers = [source.layer(part, sections) for source in _sources(recipe) for part in parts]
    if not _is_general_student(request.all_values, domain):
        layers[0] = layers[0].without("familiarity_coef")
    return layers


def _is_general_student(given: Values, domain: DomainFacts) -> bool:
    """Whether the student is the recurrent one for which the general recipe has a memory loss."""
    if domain.has_own_networks and given.get("recipe") != "general":
        return False
    return given.get("network", "general") == "general" and given.get("recurrent_agent", True)


def _curriculum(
    request: Request, domain: DomainFacts, method: MethodFacts, recipe: Recipe, sections: Sections
) -> list[Layer]:
    """The method's defaults and the recipe's values for it, on top of those that it is like."""
    layers = []
    for name in method.defaults:
        layers.append(_defaults(method, name, sections))
        layers += _recipe_values(name, domain, recipe, sections)

    # Under another method, a preset keeps the values that the recipe gives to its own.
    if request.preset:
        of_preset = Layer.merged(request.preset).get("method") or recipe.first_method
        if of_preset not in method.defaults:
            layers += _recipe_values(of_preset, domain, recipe, sections)

    if domain.has_only_seeds and "auto" in method.defaults:
        scout_alone = {"level_replay_prob": 0.0, "online_child_prob": 0.0}
        layers.append(Layer("levels that are only seeds", scout_alone))
    return layers


def _recipe_values(
    method: str, domain: DomainFacts, recipe: Recipe, sections: Sections
) -> list[Layer]:
    layers = [recipe.method_layer(method, sections)]
    if domain.is_dense:
        layers += [source.dense_method_layer(method, sections) for source in _sources(recipe)]
    return layers


def _defaults(method: MethodFacts, name: str, sections: Sections) -> Layer:
    return Layer(f"the defaults of method {name}", typed(method.defaults[name], sections))


def _carries_episodes(method: MethodFacts, values: Values) -> bool:
    needs_whole_lanes = values["level_replay_strategy"] in method.whole_lane_scores
    return values["carry_episodes"] and method.can_carry and not needs_whole_lanes


def _names(domain: DomainFacts, method: MethodFacts, recipe: Recipe) -> Layer:
    """The method, and the preset that is this recipe with it. Reports label runs by that name."""
    names = {"method": method.name}
    listed = [name for name in method.defaults if name in recipe.methods]
    if listed and recipe.preset_of(listed[-1]) in domain.recipe_presets:
        names["preset"] = recipe.preset_of(listed[-1])
    return Layer(f"recipe {recipe.name}", names)


def _sources(recipe: Recipe) -> list[Recipe]:
    """A domain's recipe holds only its changes to the general one."""
    return [recipe] if recipe.is_general else [general_recipe(), recipe]
