"""From a command to a plan: read the request, inspect the domain, resolve the settings, check them.

`config/resolution.py` decides the values. This file gathers what that needs, and tells the user.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from uedlab.arguments import (
    CommandSettings,
    ComputeSettings,
    FinetuneSettings,
    LearnerSettings,
    NetworkSettings,
    PluginSettings,
    RolloutSettings,
    RunSettings,
    comma_list,
)
from uedlab.compat import dcd_commands
from uedlab.compat.ids import copy_id
from uedlab.config.layers import Layer, Request, defaults_of, explained, read_settings
from uedlab.config.recipes import Recipe, preset_layers, typed
from uedlab.config.resolution import LANE_COUNT, resolved_layers, values_of
from uedlab.config.rollout_size import COSTLY_STEPS
from uedlab.envs.findings import Findings, sharing
from uedlab.envs.registry import presets, recipe_named
from uedlab.runs.folder import NEEDED_TO_TRAIN, RunFolder
from uedlab.runs.identity import active_sections, train_sections
from uedlab.training.checks import check_together, unused_parts, warn_of_unused
from uedlab.training.inspection import inspect_domain, inspect_method, recipe_for
from uedlab.training.resuming import refuse_changes, run_to_resume
from uedlab.util.credentials import keep_out_of_messages, refuse_in_levels
from uedlab.util.errors import UserError, notice, unknown
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import Sections, Settings, Values, build, respelled
from uedlab.util.workers import core_seconds


@dataclass(frozen=True)
class Plan:
    """A run that has been checked, and has not begun.

    Attributes:
        settings: Every flag's value.
        headline: Which defaults, method and network: the first line that a run prints.
        resumes: The run that this carries on, if there is one.
        findings: What trials have shown of the task so far.
        started_at: `core_seconds()` from before those trials.
    """

    settings: Settings
    headline: str
    resumes: RunFolder | None
    findings: Findings
    started_at: float


def resolve(given: Mapping[str, Any]) -> Plan:
    """`given` maps flag names to values, typed or as text. Prints the headline; writes nothing."""
    findings: Findings = {}
    with sharing(findings):
        return _plan_for(given, findings)


def _plan_for(given: Mapping[str, Any], findings: Findings) -> Plan:
    started_at = core_seconds()
    load_plugins(comma_list(build(PluginSettings, respelled(given, [])).plugin))
    sections = train_sections()
    request = _read_request(given, sections)
    resumes = run_to_resume(build(RunSettings, request.all_values))
    if resumes:
        request = _resuming(request, resumes)
        recipe = None
    else:
        request = _starting(request, sections)
        recipe = _recipe_of(request)

    layers = _layers_of(request, recipe, sections)
    if resumes:
        place = {"xpid": resumes.path.name, "log_dir": str(resumes.path.parent)}
        layers.append(Layer("where the run lies now", place))
    active = active_sections(Layer.merged(layers))
    values = values_of(layers, [*active, *sections])
    settings = Settings(values, unused_parts(values, active))

    origin = _origin(request, recipe, resumes, values["preset"])
    headline = f"Using {origin}: method {values['method']}, network {_describe_network(settings)}."
    notice(headline)
    _tell_of_choices(layers, settings, sections)
    dcd_commands.warn_if_mixed(request.users_values, origin == dcd_commands.DCDS_DEFAULTS)
    if resumes:
        refuse_changes(dict(request.preset[0].values), settings, active)
    check_together(settings, active)
    warn_of_unused(request.users_values, _of_preset(request, layers), settings, active, sections)
    return Plan(settings, headline, resumes, findings, started_at)


def _read_request(given: Mapping[str, Any], sections: Sections) -> Request:
    flags = typed(given, sections)
    file = read_settings(expand(flags["config"]), sections) if flags.get("config") else {}
    is_dcds = dcd_commands.asks_for_dcds_defaults(file | flags)
    for values in (file, flags):
        if not values.get("env_name"):  # an empty one is as good as none
            values.pop("env_name", None)
        elif is_dcds:
            values["env_name"] = copy_id(values["env_name"])
    keep_out_of_messages(file | flags)

    # An unknown name is refused later, since a stored run may name a preset that has gone.
    name = (file | flags).get("preset")
    preset = preset_layers(name, presets(), sections) if name and name in presets() else []
    return Request(
        [layer.without("recipe") for layer in preset],
        Layer(f"the config file {flags.get('config')}", file),
        Layer("the flags", flags),
        recipe=Layer.merged(preset).get("recipe"),
    )


def _require_preset(request: Request) -> None:
    name = request.users_values.get("preset")
    if name and not request.preset:
        raise unknown("preset", name, presets())


def _resuming(request: Request, run: RunFolder) -> Request:
    """The stored settings go beneath the request. They already hold the preset that they name."""
    of_this_start = {"config": None, "plugin": None, "explain": False}
    stored = {**run.settings(NEEDED_TO_TRAIN), **of_this_start}
    layers = [Layer("the stored run", stored)]
    if request.users_values.get("preset") != stored.get("preset"):
        _require_preset(request)
        layers += request.preset
    return replace(request, preset=layers, is_trained=True)


def _starting(request: Request, sections: Sections) -> Request:
    """The request for a new run, with the settings that follow from its flags."""
    _require_preset(request)
    refuse_in_levels(request.all_values.get("level_ranges"))
    implied = []
    if (
        "level_replay_strategy" in request.users_values
    ):  # a preset's choice was made for its own score
        implied.append(Layer("the choice of a score", {"level_replay_redraw": None}))
    xpid = build(FinetuneSettings, request.all_values).xpid_finetune
    if xpid:
        log_dir = build(RunSettings, request.all_values).log_dir
        stored = RunFolder.under(log_dir, xpid).settings(["network"])
        student = {
            name: getattr(stored.of(section), name)
            for section in sections
            for name in section.shapes_student
        }
        implied.append(Layer(f"the student that is fine-tuned, {xpid}", student))
    return replace(request, implied=implied, is_trained=bool(xpid))


def _recipe_of(request: Request) -> Recipe | None:
    """A command of dcd's has none, and nor has a preset that names none, such as a paper's."""
    asked = request.users_values
    if request.preset:
        if asked.get("recipe"):
            raise UserError("give either --preset or --recipe. A preset names its own recipe.")
        return recipe_named(request.recipe) if request.recipe else None
    if dcd_commands.asks_for_dcds_defaults(asked):
        return None
    return recipe_named(asked["recipe"]) if asked.get("recipe") else recipe_for(asked)


def _layers_of(request: Request, recipe: Recipe | None, sections: Sections) -> list[Layer]:
    domain = inspect_domain(request, recipe, sections)
    env_id = domain.defaults["env_name"]
    # dcd's switches can name the method too, or change the one that is recommended.
    recommended = next(iter(domain.runnable_methods), "dr") if recipe else None
    beneath = Layer("the recipe", {"method": recommended})
    name = Layer.merged(dcd_commands.translated([beneath, *request.layers], env_id))["method"]
    layers = resolved_layers(request, domain, inspect_method(name), recipe, sections)
    return dcd_commands.translated([beneath, *layers], env_id)


def _of_preset(request: Request, layers: list[Layer]) -> Values:
    """The values that a named preset gives, with those of its recipe."""
    return (
        Layer.merged(layers[: layers.index(request.config)])
        if request.users_values.get("preset")
        else {}
    )


def _origin(
    request: Request, recipe: Recipe | None, resumes: RunFolder | None, preset: str | None
) -> str:
    if resumes:
        return f"the settings stored in {resumes.path}"
    if request.preset:
        return f"preset {preset}"
    if recipe is None:
        return dcd_commands.DCDS_DEFAULTS
    return f"the recommended settings (preset {preset})" if preset else f"the {recipe.name} recipe"


def _describe_network(settings: Settings) -> str:
    shape = settings.of(NetworkSettings)
    if shape.core:
        return f"{shape.network} ({shape.core} {shape.recurrent_hidden_size})"
    if shape.has_state:
        return f"{shape.network} (history {shape.history})"
    return f"{shape.network} (no memory)"


def _tell_of_choices(layers: list[Layer], settings: Settings, sections: Sections) -> None:
    used = {layer.name for layer in layers if layer.values}
    rollout = settings.of(RolloutSettings)
    lanes = rollout.num_processes
    if COSTLY_STEPS in used:
        seconds = settings.of(ComputeSettings).step_seconds
        notice(
            f"Steps are costly, so a cycle has {lanes} lanes of {rollout.num_steps} steps. "
            f"--step_seconds {seconds:g} gives the same sizes on any machine."
        )
    if LANE_COUNT in used:
        minibatches = settings.of(LearnerSettings).num_mini_batch
        notice(f"Using --num_mini_batch {minibatches}, which divides {lanes} lanes.")
    if settings.of(CommandSettings).explain:
        defaults: Values = defaults_of(sections) | {"explain": True}
        notice(explained(layers, settings, defaults))
