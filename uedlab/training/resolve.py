"""From flags, a config file, a preset and defaults to one checked set of settings."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from uedlab.arguments import (
    CORE_SECTIONS,
    BudgetSettings,
    FinetuneSettings,
    LearnerSettings,
    MethodSwitches,
    NetworkSettings,
    PluginSettings,
    RolloutSettings,
    RunSettings,
    UnusedSettings,
    comma_list,
)
from uedlab.curricula.registry import method_named_by, methods
from uedlab.curricula.settings import TeacherSettings
from uedlab.envs.domain import Manifest
from uedlab.envs.registry import default_env_id, make_domain, manifest_for, network_name
from uedlab.runs.folder import LATEST, RunFolder
from uedlab.runs.identity import train_sections
from uedlab.runs.provenance import NEEDED_TO_TRAIN
from uedlab.training.presets import read_preset, read_settings
from uedlab.util.cores import launched_as
from uedlab.util.errors import UserError, notice, warn
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.settings import Section, Settings, build, canonical, parse_value

Values = dict[str, Any]
Sections = Sequence[type[Section]]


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

    resumes = _run_to_resume(build(RunSettings, preset | asked))
    stored: Values = {}
    if resumes:
        stored = dict(resumes.settings(NEEDED_TO_TRAIN)) | {"config": None, "plugin": None}
        # The stored settings hold the preset already, with any flags that overrode it.
        same_preset = preset.get("preset") == stored.get("preset")
        base = [stored, {} if same_preset else preset]
        origin = f"the settings stored in {resumes.path}"
    else:
        base, origin = _starting_point(asked, preset, sections)
        base.append(_student_to_finetune(preset | asked, sections))
    values = _merge([*base, file, flags])

    values["env_name"] = values.get("env_name") or default_env_id()
    manifest = manifest_for(values["env_name"])
    values["network"] = network_name(manifest.networks, values.get("network"))
    own_id = [values["env_name"]] * manifest.tests_on_own_id
    values.setdefault("test_env_names", ",".join(manifest.test_env_ids or own_id))
    if resumes:
        values["xpid"] = resumes.path.name
    active = _active_sections(values["method"], manifest)
    adjustments = _fit_minibatches(values, asked)
    for section in [*active, *sections]:
        values = build(section, values).model_dump() | values
    settings = Settings(dict(sorted(values.items())))

    headline = f"Using {origin}: method {values['method']}, network {_describe_network(settings)}."
    notice("\n".join([headline, *adjustments]))
    if resumes:
        _refuse_changes(stored, settings, active)
    _check(settings, active)
    _warn_of_unused(asked, preset, settings, active, sections)
    return Plan(settings, headline, resumes)


def _run_to_resume(run: RunSettings) -> RunFolder | None:
    if run.xpid is None:
        return None
    folder = RunFolder.named(run.log_dir, run.xpid)
    if run.checkpoint and folder.is_used:
        if RunFolder.existing(folder.path).is_from_dcd:
            raise UserError(
                f"{folder.path} was written by dcd and cannot be resumed. Carry its student on "
                f"in a new run: another --xpid, with --xpid_finetune {run.xpid}."
            )
        return RunFolder.existing(folder.path)
    if run.xpid == LATEST:
        raise UserError(
            f"--xpid {LATEST} is only the link to the newest run. Give another name, or none; "
            "with --checkpoint true it resumes that run."
        )
    if folder.is_used:
        raise already_exists(folder)
    return None


def already_exists(folder: RunFolder) -> UserError:
    return UserError(
        f"{folder.path} already exists. Resume it with --checkpoint true, or give another --xpid."
    )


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


def _refuse_changes(stored: Values, settings: Settings, active: Sections) -> None:
    changes: list[str] = []
    refused: list[str] = []
    for section in active:
        before = build(section, stored).model_dump()
        for name, value in settings.of(section).model_dump().items():
            if value != before[name] and name not in (
                "checkpoint",
                "config",
                "dry_run",
                "log_dir",
                "plugin",
            ):
                allowed = name in section.adjustable or "*" in section.adjustable
                (changes if allowed else refused).append(f"--{name} {before[name]} -> {value}")
    if refused:
        raise UserError(
            f"a resumed run cannot change {', '.join(refused)}. Give another --xpid for a new run."
        )
    if changes:
        notice(f"Changed since the run began: {', '.join(changes)}.")
    if settings["lr_decay_fraction"] and settings.of(BudgetSettings) != build(
        BudgetSettings, stored
    ):
        notice("The learning rate now follows the new budget; if it had begun to fall, it jumps.")


def _check(settings: Settings, active: Sections) -> None:
    name = settings["method"]
    method = methods[name]
    if settings["carry_episodes"] and not method.can_carry:
        able = ", ".join(other for other in methods if methods[other].can_carry)
        raise UserError(
            f"--method {name} needs whole episodes in each rollout, so it cannot run with "
            f"--carry_episodes true. These can: {able}."
        )
    for section in active:
        settings.of(section).check(settings)
    _check_split(settings, launched_as().size)
    for env_id in comma_list(settings["test_env_names"]):
        manifest_for(env_id)
    domain = make_domain(settings["env_name"], settings)
    for part in method.needs:
        domain.require(part, f"--method {name}")


def _check_split(settings: Settings, ranks: int) -> None:
    if ranks == 1:
        return
    if not methods[settings["method"]].can_split:
        raise UserError(
            f"--method {settings['method']} cannot be split over ranks; run it without torchrun."
        )
    lanes = settings["num_processes"]
    of_teacher = TeacherSettings in methods[settings["method"]].settings
    parts = [settings["num_mini_batch"], *[settings["adv_num_mini_batch"]] * of_teacher]
    by_lane = [settings["recurrent_agent"], settings["recurrent_adversary_env"]]
    needed = (
        n for n, whole in zip(parts, by_lane, strict=False) if whole and settings["algo"] == "ppo"
    )
    if lanes % (unit := ranks * math.lcm(*needed)):
        raise UserError(
            f"--num_processes {lanes} must be a multiple of {unit}: each of {ranks} ranks takes "
            "an equal share, which a recurrent network's minibatches split again."
        )


def _warn_of_unused(
    asked: Values, preset: Values, settings: Settings, active: Sections, sections: Sections
) -> None:
    in_use = {name for section in active for name in section.model_fields}
    defaults = {name: f.default for one in sections for name, f in one.model_fields.items()}
    here = f"with {settings['method']} on {settings['env_name']}"
    idle = {name: here for name in asked if name not in in_use}
    idle |= dict.fromkeys(UnusedSettings.model_fields, "here or in dcd")
    for section in active:
        idle |= settings.of(section).idle(settings)
    for name, value in asked.items():
        if name in idle and value not in (defaults[name], preset.get(name, defaults[name])):
            warn(f"--{name} has no effect {idle[name]}.")
