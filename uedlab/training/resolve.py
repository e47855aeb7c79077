"""From flags, a config file, a preset and defaults to one checked set of settings.

Every rule is a named layer, and `--explain` shows which layer set each value. From weakest to
strongest: the defaults, the general recipe, the domain's recipe, a preset, the config file and the
flags.
"""

import json
import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from gymnasium.spaces import Box

from uedlab.arguments import (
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
from uedlab.config.layers import Layer, explained, read_settings
from uedlab.config.recipes import preset_layers, typed
from uedlab.envs.domain import Domain
from uedlab.envs.findings import Findings, sharing
from uedlab.envs.random_play import random_play
from uedlab.envs.registry import (
    default_env_id,
    make_domain,
    manifest_for,
    presets,
    student_network_name,
)
from uedlab.methods.registry import methods
from uedlab.models.inputs import find_codes
from uedlab.runs.folder import NEEDED_TO_TRAIN, RunFolder
from uedlab.runs.identity import active_sections, train_sections
from uedlab.training.checks import check_together, unused_parts, warn_of_unused
from uedlab.training.resuming import refuse_changes, run_to_resume
from uedlab.training.starting_point import starting_point, without_recipe
from uedlab.util.credentials import keep_out_of_messages, refuse_in_levels
from uedlab.util.errors import notice
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import Sections, Settings, Values, build, respelled


@dataclass(frozen=True)
class Plan:
    settings: Settings
    # Which defaults, method and network: the first line that a run prints.
    headline: str
    # The run that this carries on, if there is one.
    resumes: RunFolder | None
    # What trials have shown of the task so far.
    findings: Findings


def resolve(given: Mapping[str, Any]) -> Plan:
    """`given` maps flag names to values, typed or as text. Prints the headline; writes nothing."""
    findings: Findings = {}
    with sharing(findings):
        return _plan_for(given, findings)


def _plan_for(given: Mapping[str, Any], findings: Findings) -> Plan:
    load_plugins(comma_list(build(PluginSettings, respelled(given, [])).plugin))
    sections = train_sections()
    flags = typed(given, sections)
    file = read_settings(expand(flags["config"]), sections) if flags.get("config") else {}
    for values in (file, flags):
        _settle_env_name(values, is_dcds=dcd_commands.asks_for_dcds_defaults(file | flags))
    asked = file | flags
    keep_out_of_messages(asked)
    own = [Layer(f"the config file {flags.get('config')}", file), Layer("the flags", flags)]
    preset = preset_layers(asked["preset"], presets(), sections) if asked.get("preset") else []
    of_preset = Layer.merged(preset)

    if resumes := run_to_resume(build(RunSettings, of_preset | asked)):
        origin, start = f"the settings stored in {resumes.path}", _stored(resumes, preset)
    else:
        refuse_in_levels((of_preset | asked).get("level_ranges"))
        origin, start = starting_point(preset, own, sections)
        start += _following_from(asked, of_preset, sections)
    env_id = Layer.merged(start + own).get("env_name") or default_env_id()
    layers = dcd_commands.translated(start + own, env_id)
    method = Layer.merged(layers)["method"]
    layers.insert(0, Layer(f"method {method}", typed(methods[method].base_values, sections)))
    layers += _filled_in(Layer.merged(layers), env_id, resumes)
    layers.append(fitted := _fitted_minibatches(Layer.merged(layers), asked))

    values = Layer.merged(layers)
    active = active_sections(values)
    for section in [*active, *sections]:
        values = build(section, values).model_dump() | values
    settings = Settings(dict(sorted(values.items())), unused_parts(values, active))

    headline = f"Using {origin}: method {values['method']}, network {_describe_network(settings)}."
    notice(headline)
    if fitted.values:
        parts, lanes = values["num_mini_batch"], values["num_processes"]
        notice(f"Using --num_mini_batch {parts}, which divides {lanes} lanes.")
    if settings["explain"]:
        defaults = {name: f.default for one in sections for name, f in one.model_fields.items()}
        notice(explained(layers, settings, defaults | {"explain": True}))
    dcd_commands.warn_if_mixed(asked, from_dcds_defaults=origin == dcd_commands.DCDS_DEFAULTS)
    if resumes:
        refuse_changes(dict(start[0].values), settings, active)
    check_together(settings, active)
    warn_of_unused(asked, Layer.merged(start) if preset else {}, settings, active, sections)
    return Plan(settings, headline, resumes, findings)


def _settle_env_name(values: Values, is_dcds: bool) -> None:
    if not values.get("env_name"):  # an empty one is as good as none
        values.pop("env_name", None)
    elif is_dcds:
        values["env_name"] = copy_id(values["env_name"])


def _stored(run: RunFolder, preset: list[Layer]) -> list[Layer]:
    of_this_start = {"config": None, "plugin": None, "explain": False}
    stored = {**run.settings(NEEDED_TO_TRAIN), **of_this_start}
    # The stored settings hold their preset already, with any flags that overrode it.
    is_same = Layer.merged(preset).get("preset") == stored.get("preset")
    return [Layer("the stored run", stored), *([] if is_same else without_recipe(preset))]


def _following_from(asked: Values, preset: Values, sections: Sections) -> list[Layer]:
    """What the user's choices change in the starting point."""
    layers = []
    if "level_replay_strategy" in asked:  # a preset's choice was made for its own score
        layers.append(Layer("the choice of a score", {"level_replay_redraw": None}))
    if xpid := build(FinetuneSettings, preset | asked).xpid_finetune:
        log_dir = build(RunSettings, preset | asked).log_dir
        theirs = RunFolder.under(log_dir, xpid).settings(["network"])
        student = {k: getattr(theirs.of(one), k) for one in sections for k in one.shapes_student}
        layers.append(Layer(f"the student that is fine-tuned, {xpid}", student))
    return layers


def _filled_in(values: Values, env_id: str, resumes: RunFolder | None) -> list[Layer]:
    """What nothing else has decided."""
    manifest = manifest_for(env_id)
    network = student_network_name(env_id, values | {"env_name": env_id})
    tests = ",".join(manifest.test_env_ids) or (env_id if manifest.tests_on_own_id else "")
    usual: Values = {"env_name": env_id, "network": network, "test_env_names": tests}
    known = values | {"env_name": env_id, "network": network}
    if manifest.choose_values:
        usual |= manifest.choose_values(make_domain(env_id, known))
    # A student that has been trained goes on reading what it learned to.
    if resumes or values.get("xpid_finetune"):
        usual.pop("coded_observations", None)
    if network == "general":
        usual["normalize_observations"] = True
        if values.get("coded_observations") is None:
            # What the domain knows of its codes outranks what random play finds.
            codes = json.loads(_codes_of(make_domain(env_id, known)))
            codes |= json.loads(usual.get("coded_observations", "{}"))
            usual["coded_observations"] = json.dumps(codes)
    missing = {name: value for name, value in usual.items() if values.get(name) is None}
    layers = [Layer(f"the domain {manifest.name}", missing)]
    if resumes:
        place = {"xpid": resumes.path.name, "log_dir": str(resumes.path.parent)}
        layers.append(Layer("where the run lies now", place))
    return layers


def _codes_of(domain: Domain) -> str:
    with closing(domain.make_env(1)) as env:
        space = env.observation_space
    # Only arrays of whole numbers can hold codes, so no other env is played for them.
    if not any(isinstance(part, Box) and part.dtype.kind != "f" for part in space.values()):
        return "{}"
    return find_codes(space, random_play(domain).observations)


def _fitted_minibatches(values: Values, asked: Values) -> Layer:
    """A preset's minibatch count gives way to the user's lane count."""
    lanes, learning = build(RolloutSettings, values).num_processes, build(LearnerSettings, values)
    gives_way = "num_processes" in asked and "num_mini_batch" not in asked
    fits = learning.algo == "a2c" or lanes % learning.num_mini_batch == 0
    parts = {"num_mini_batch": math.gcd(lanes, learning.num_mini_batch)}
    return Layer("the choice of a lane count", parts if gives_way and not fits else {})


def _describe_network(settings: Settings) -> str:
    shape = settings.of(NetworkSettings)
    core = f"history {shape.history}" if shape.has_state else "no memory"
    core = f"{shape.core} {shape.recurrent_hidden_size}" if shape.core else core
    return f"{shape.network} ({core})"
