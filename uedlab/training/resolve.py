"""From flags, a config file, a preset and defaults to one checked set of settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uedlab.arguments import (
    CORE_SECTIONS,
    FinetuneSettings,
    LearnerSettings,
    MethodSwitches,
    NetworkSettings,
    PluginSettings,
    RolloutSettings,
    RunSettings,
    comma_list,
)
from uedlab.curricula.registry import method_named_by, methods
from uedlab.envs.domain import Manifest
from uedlab.envs.registry import default_env_id, manifest_for, network_name
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import train_sections
from uedlab.runs.provenance import NEEDED_TO_TRAIN
from uedlab.training.checks import check_together, warn_of_unused
from uedlab.training.presets import read_preset, read_settings
from uedlab.training.resuming import refuse_changes, run_to_resume
from uedlab.util.errors import UserError, notice
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.settings import Section, Sections, Settings, Values, build, canonical, parse_value


@dataclass(frozen=True)
class Plan:
    settings: Settings
    # Which defaults, method and network: the first line that a run prints.
    headline: str
    # The run that this carries on, if there is one.
    resumes: RunFolder | None


def resolve(given: Mapping[str, Any]) -> Plan:
    """`given` maps flag names to values, typed or as text. Prints the headline; writes nothing."""
    flags = {canonical(name): value for name, value in given.items()}
    load_plugins(comma_list(build(PluginSettings, flags).plugin))
    sections = train_sections()
    flags = {name: parse_value(name, value, sections) for name, value in flags.items()}
    file = read_settings(expand(flags["config"]), sections) if flags.get("config") else {}
    asked = file | flags
    preset = read_preset(asked["preset"], sections) if asked.get("preset") else {}

    resumes = run_to_resume(build(RunSettings, preset | asked))
    stored: Values = {}
    if resumes:
        stored = dict(resumes.settings(NEEDED_TO_TRAIN)) | {"config": None, "plugin": None}
        # The stored settings hold the preset already, with any flags that overrode it.
        same_preset = preset.get("preset") == stored.get("preset")
        base = [stored, {} if same_preset else preset]
        origin = f"the settings stored in {resumes.path}"
    else:
        base, origin = _starting_point(asked, preset, sections)
        if "level_replay_strategy" in asked:  # a preset's choice was made for its own score
            base.append({"level_replay_redraw": None})
        base.append(_student_to_finetune(preset | asked, sections))
    values = _merge([*base, file, flags])

    values["env_name"] = values.get("env_name") or default_env_id()
    manifest = manifest_for(values["env_name"])
    values["network"] = network_name(manifest.networks, values.get("network"))
    own_id = [values["env_name"]] * manifest.tests_on_own_id
    values.setdefault("test_env_names", ",".join(manifest.test_env_ids or own_id))
    if resumes:
        # Where the run is now, which need not be where it was made.
        values |= {"xpid": resumes.path.name, "log_dir": str(resumes.path.parent)}
    active = _active_sections(values["method"], manifest)
    adjustments = _fit_minibatches(values, asked)
    for section in [*active, *sections]:
        values = build(section, values).model_dump() | values
    settings = Settings(dict(sorted(values.items())))

    headline = f"Using {origin}: method {values['method']}, network {_describe_network(settings)}."
    notice("\n".join([headline, *adjustments]))
    if resumes:
        refuse_changes(stored, settings, active)
    check_together(settings, active)
    warn_of_unused(asked, preset, settings, active, sections)
    return Plan(settings, headline, resumes)


def _starting_point(asked: Values, preset: Values, sections: Sections) -> tuple[list[Values], str]:
    if preset:
        return [preset], f"preset {preset['preset']}"
    if "ued_algo" in asked or "use_plr" in asked:
        return [], "dcd's defaults"
    manifest = manifest_for(asked.get("env_name") or default_env_id())
    method = asked.get("method") or next(iter(manifest.recommended), "dr")
    if method not in manifest.recommended and manifest.fallback_preset:
        values = read_preset(manifest.fallback_preset, sections) | dict(methods[method].defaults)
        return [values | {"method": method}], f"general settings (preset {values['preset']})"
    if method not in manifest.recommended:
        origin = f"general settings ({manifest.name} recommends none)"
        return [{**methods[method].defaults, "method": method}], origin
    name = manifest.recommended[method]
    recommended = read_preset(name, sections) | {"method": method}
    return [recommended], f"the recommended settings (preset {name})"


def _student_to_finetune(asked: Values, sections: Sections) -> Values:
    """The settings that give the network of the run that is fine-tuned."""
    xpid = build(FinetuneSettings, asked).xpid_finetune
    if xpid is None:
        return {}
    theirs = RunFolder.under(build(RunSettings, asked).log_dir, xpid).settings(["network"])
    return {
        name: getattr(theirs.of(section), name)
        for section in sections
        for name in section.shapes_student
    }


def _merge(layers: Sequence[Values]) -> Values:
    """Later layers win. `method` and dcd's switches are two spellings of one choice."""
    values: Values = {}
    for layer in layers:
        switches = {name: layer[name] for name in MethodSwitches.model_fields if name in layer}
        method = layer.get("method") or values.get("method")
        if layer.get("method"):
            values |= layer | _switches_for(layer["method"], switches)
        else:
            values |= layer
            if switches:
                method = method_named_by(build(MethodSwitches, values))
        values["method"] = method
    if not values["method"]:
        values["method"] = method_named_by(build(MethodSwitches, values))
    return values


def _switches_for(method: str, given: Values) -> Values:
    implied = methods[method].all_switches
    clashes = [f"--{name} {value}" for name, value in given.items() if value != implied[name]]
    try:
        agrees = not clashes or method_named_by(MethodSwitches(**implied | given)) == method
    except UserError:
        agrees = False
    if not agrees:
        raise UserError(f"--method {method} clashes with {' and '.join(clashes)}.")
    return implied | given


def _active_sections(method: str, manifest: Manifest) -> list[type[Section]]:
    own = [manifest.settings] if manifest.settings else []
    return [*CORE_SECTIONS, *methods[method].settings, *own]


def _fit_minibatches(values: Values, asked: Values) -> list[str]:
    """A preset's minibatch count gives way to the user's lane count."""
    lanes = build(RolloutSettings, values).num_processes
    parts = build(LearnerSettings, values).num_mini_batch
    if (
        values.get("algo") == "a2c"
        or "num_mini_batch" in asked
        or "num_processes" not in asked
        or lanes % parts == 0
    ):
        return []
    values["num_mini_batch"] = math.gcd(lanes, parts)
    return [f"Using --num_mini_batch {values['num_mini_batch']}, which divides {lanes} lanes."]


def _describe_network(settings: Settings) -> str:
    shape = settings.of(NetworkSettings)
    core = f"{shape.core} {shape.recurrent_hidden_size}" if shape.core else "no memory"
    return f"{shape.network} ({core})"
