"""dcd's commands: its switches beside `--method`, and the defaults and names of its sweeps."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from uedlab.compat.switches import MethodSwitches, method_named_by, ordinary_settings
from uedlab.config.layers import Layer
from uedlab.envs.registry import manifest_for
from uedlab.methods.registry import methods
from uedlab.util.errors import UserError, warn
from uedlab.util.sections import Settings, Values

DCDS_DEFAULTS = "dcd's defaults"
_ROBUST = {"use_plr": True, "no_exploratory_grad_updates": True}
# Where each method's switches differ from plain domain randomisation's.
_BY_METHOD: dict[str, Values] = {
    "plr": {"use_plr": True},
    **dict.fromkeys(("robust_plr", "parallel_plr"), _ROBUST),
    **dict.fromkeys(("accel", "parallel_accel"), _ROBUST | {"use_editor": True}),
    **{name: {"ued_algo": name} for name in ("paired", "flexible_paired", "minimax", "alp_gmm")},
    "repaired": _ROBUST | {"ued_algo": "paired"},
}
# Where dcd's command maker differs from its train.py, whose defaults `ued_algo` selects.
MAKER_DEFAULTS = {
    "ued_algo": "paired",
    "seed": "88",
    "recurrent_adversary_env": "true",
    "num_env_steps": "1000000000",
    "ppo_epoch": "20",
    "level_replay_seed_buffer_size": "5000",
    "log_interval": "25",
    "screenshot_interval": "1000",
}
_LEARNER = "-lr{lr}-epoch{ppo_epoch}-mb{num_mini_batch}-v{value_loss_coef}-gc{max_grad_norm}"
_REPLAY = (
    "-plr{level_replay_prob}-rho{level_replay_rho}-n{level_replay_seed_buffer_size}"
    "-st{staleness_coef}-{level_replay_strategy}-{level_replay_score_transform}"
    "-t{level_replay_temperature}"
)
_EDITOR = "-editor{level_editor_prob}-{level_editor_method}-n{num_edits}-base{base_levels}"


def asks_for_dcds_defaults(asked: Mapping[str, Any]) -> bool:
    return "ued_algo" in asked or "use_plr" in asked


def warn_if_mixed(asked: Mapping[str, Any], from_dcds_defaults: bool) -> None:
    if asked.get("method") and (given := " and ".join(f"--{name}" for name in _switches_in(asked))):
        effect = ", and so starts from dcd's defaults, not the recommended settings"
        warn(
            f"--method {asked['method']} stands beside dcd's {given}{effect * from_dcds_defaults}. "
            "Give one spelling or the other; --dry_run --explain shows where each value comes from."
        )


def translated(layers: Sequence[Layer], env_id: str) -> list[Layer]:
    """The same layers, and more that give the method and the ordinary settings of any switches.

    The last layer records the switches that stand for the outcome.
    """
    method = None
    switches = Values()
    latest = None
    for index, layer in enumerate(layers):
        given = _switches_in(layer.values)
        if given:
            latest = index
        if layer.values.get("method"):
            switches = _agreeing(method := layer.values["method"], given)
        elif given:
            method = method_named_by(switches := switches | given)
    method = method or method_named_by(switches)
    layers = list(layers)
    if latest is not None:  # below the switches' own layer, where an ordinary setting outranks them
        origin = f"dcd's switches in {layers[latest].name}"
        layers.insert(latest, Layer(origin, ordinary_settings(switches, env_id)))
    values = Layer.merged(layers)
    if values.get("method") != method:
        layers.append(Layer("dcd's switches", {"method": method}))
    return [*layers, Layer(f"dcd's spelling of method {method}", _recorded(method, values))]


def _switches_in(values: Mapping[str, Any]) -> Values:
    return {name: values[name] for name in MethodSwitches.model_fields if name in values}


def _switches_of(method: str) -> Values:
    switches = MethodSwitches(ued_algo="domain_randomization").model_dump()
    for name in reversed(methods.lineage(method)):
        switches |= _BY_METHOD.get(name, {})
    return switches


def _recorded(method: str, values: Values) -> Values:
    switches = _switches_of(method)
    lineage = methods.lineage(method)
    if "accel" in lineage or "repaired" in lineage:
        switches["no_exploratory_grad_updates"] = not values.get("learn_from_new_levels")
    if "repaired" in lineage:
        switches["ued_algo"] = values.get("teacher_reward", "paired")
    return switches


def _agreeing(method: str, given: Values) -> Values:
    implied = _switches_of(method)
    clashes = [f"--{name} {value}" for name, value in given.items() if value != implied[name]]
    try:
        agrees = not clashes or method_named_by(implied | given) in methods.lineage(method)
    except UserError:
        agrees = False
    if not agrees:
        raise UserError(f"--method {method} clashes with {' and '.join(clashes)}.")
    return implied | given


def spelling(value: Any, written: Any = None) -> str:
    """Python's, in which a number that was written as a whole one stays whole."""
    if isinstance(value, float) and re.fullmatch(r"-?\d+", str(written)):
        return str(written)
    return str(value)


def dcd_name(settings: Settings, written: Mapping[str, Any], prefix: str) -> str:
    """Without the trial's number. A method that dcd lacks stands in place of `ued_algo`."""
    spelled = {name: spelling(value, written.get(name)) for name, value in settings.items()}
    section = manifest_for(settings["env_name"]).settings
    switches = settings.of(MethodSwitches)
    own = settings.of(section).name_parts(spelled, settings) if section else {}
    method = (
        switches.ued_algo if method_named_by(settings) == settings["method"] else settings["method"]
    )
    has_teacher = switches.ued_algo in ("paired", "flexible_paired", "minimax")
    memory = "a" * settings["recurrent_agent"] + "e" * (
        has_teacher and settings["recurrent_adversary_env"]
    )
    parts = [
        "ued",
        prefix and f"-{prefix}",
        f"-{settings['env_name']}{own.get('env', '')}-{method}",
        "-noexpgrad" * switches.no_exploratory_grad_updates,
        f"-ft_{settings['xpid_finetune']}" * bool(settings["xpid_finetune"]),
        memory and f"-{settings['recurrent_arch']}{settings['recurrent_hidden_size']}{memory}",
        _LEARNER.format(**spelled) + own.get("learner", ""),
        "-henv{adv_entropy_coef}-ha{entropy_coef}".format(**spelled),
        _REPLAY.format(**spelled) * (switches.use_plr and settings["level_replay_prob"] > 0),
        _EDITOR.format(**spelled) * switches.use_editor,
        own.get("last", "") + "-tl" * settings["handle_timelimits"],
    ]
    return "".join(parts)
