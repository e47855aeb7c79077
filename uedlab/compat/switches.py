"""dcd's switches, and the method and ordinary settings that they stand for.

Nothing outside this package reads a switch. A run's settings still hold them, for other readers.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal

from uedlab.util.errors import UserError
from uedlab.util.sections import Section, Values, build, setting

_TRACKS_BY_BUFFER = "CarRacing-Bezier-Adversarial-v0"
# The ordinary settings that switches decide, with their defaults.
_ORDINARY = {
    "learn_from_new_levels": False,
    "teacher_reward": "paired",
    "track_generator": "direct",
}


class MethodSwitches(Section):
    """dcd's way of naming a method. With --ued_algo or --use_plr, the defaults are dcd's"""

    ued_algo: Literal["domain_randomization", "paired", "flexible_paired", "minimax", "alp_gmm"] = (
        setting("paired", "Who makes new levels.")
    )
    use_plr: bool = setting(False, "Keep a buffer of levels and replay them.")
    no_exploratory_grad_updates: bool = setting(False, "Learn from replayed levels only.")
    use_editor: bool = setting(False, "Edit replayed levels (ACCEL).")


class UnusedSettings(Section):
    """Accepted because dcd accepts them; like there, they have no effect"""

    adjustable = ("*",)

    weight_log_interval: int = setting(0, "No effect.")
    level_editor_method: Literal["random"] = setting("random", "No effect.")
    min_rad_ratio: float = setting(0.333333333, "No effect.")
    max_rad_ratio: float = setting(1.0, "No effect.")
    use_sketch: bool = setting(True, "No effect.")


def method_named_by(values: Mapping[str, Any]) -> str:
    """The method that dcd runs with the switches in `values`."""
    switches = build(MethodSwitches, values)
    for name in ("no_exploratory_grad_updates", "use_editor"):
        if getattr(switches, name) and not switches.use_plr:
            raise UserError(f"--{name} needs --use_plr true.")
    if switches.ued_algo == "alp_gmm" and switches.use_plr:
        raise UserError("--ued_algo alp_gmm keeps no buffer, so it cannot run with --use_plr.")
    if switches.ued_algo != "domain_randomization":
        if switches.use_editor:
            raise UserError(
                f"--use_editor needs --ued_algo domain_randomization, not {switches.ued_algo}."
            )
        return "repaired" if switches.use_plr else switches.ued_algo
    if switches.use_editor:
        return "accel"
    if switches.no_exploratory_grad_updates:
        return "robust_plr"
    return "plr" if switches.use_plr else "dr"


def method_of(values: Mapping[str, Any]) -> str:
    """The method of a stored run, ours or dcd's."""
    try:
        return values.get("method") or method_named_by(values)
    except UserError:  # dcd ran combinations that we refuse
        return str(values.get("ued_algo"))


def ordinary_settings(values: Mapping[str, Any], env_id: str | None = None) -> Values:
    """What the switches in `values` say beyond naming a method."""
    implied = dict(_ORDINARY)
    if not values.get("use_plr"):
        return implied
    switches = build(MethodSwitches, values)
    has_teacher = switches.ued_algo in ("paired", "flexible_paired", "minimax")
    if has_teacher:
        implied["teacher_reward"] = switches.ued_algo
    if has_teacher or switches.use_editor:
        implied["learn_from_new_levels"] = not switches.no_exploratory_grad_updates
    # dcd fills a buffer from a random teacher, but gives plain DR the direct generator.
    if (env_id or values.get("env_name")) == _TRACKS_BY_BUFFER:
        implied["track_generator"] = "random_teacher"
    return implied


def upgraded(values: Mapping[str, Any], env_id: str | None = None) -> Values:
    """Settings that were stored without the ordinary ones, with those that their switches imply."""
    implied = ordinary_settings(values, env_id)
    return {name: value for name, value in implied.items() if value != _ORDINARY[name]} | dict(
        values
    )


def as_first_stored(experiment: Values, values: Mapping[str, Any]) -> Values:
    """`experiment`, with only those of the ordinary settings that its switches do not imply.

    A run is then the same experiment, with the same hash, whichever release stored it.
    """
    implied = ordinary_settings(values)
    if experiment.get("layout_edits") is False:  # as in runs from before that flag
        experiment = {name: value for name, value in experiment.items() if name != "layout_edits"}
    own = {
        name: values[name] for name in implied if values.get(name, implied[name]) != implied[name]
    }
    return {name: value for name, value in experiment.items() if name not in implied} | own


def value_error_cap(values: Mapping[str, Any]) -> float:
    """For `--base_levels easy`. dcd lifts it under two flags of a teacher, which ACCEL lacks."""
    return math.inf if values.get("adv_normalize_returns") or values.get("adv_use_popart") else 1.0
