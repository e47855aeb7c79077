"""Settings that cannot work together, and settings that would have no effect."""

import inspect
import math
from types import CodeType
from typing import Any

from uedlab.arguments import (
    LearnerSettings,
    LogSettings,
    NetworkSettings,
    RolloutSettings,
    TestSettings,
    comma_list,
)
from uedlab.compat.switches import UnusedSettings
from uedlab.config.layers import defaults_of
from uedlab.envs.registry import make_domain, manifest_for, tested_id
from uedlab.methods.accel import ACCEL
from uedlab.methods.paired import TeacherSettings
from uedlab.methods.plr import PLR
from uedlab.methods.registry import methods
from uedlab.runs.wandb_mirror import require_wandb
from uedlab.util.cores import launched_as
from uedlab.util.errors import UserError, warn
from uedlab.util.registry import load
from uedlab.util.sections import Sections, Settings, Values, build, flag


def check_together(settings: Settings, active: Sections) -> None:
    """Raise `UserError` unless the settings, the method and the domain can all work together."""
    name = settings.method
    method = methods[name]
    if settings.of(RolloutSettings).carry_episodes and not method.can_carry:
        able = ", ".join(other for other in methods if methods[other].can_carry)
        raise UserError(
            f"--method {name} needs whole episodes in each rollout, so it cannot run with "
            f"--carry_episodes true. These can: {able}."
        )
    for section in active:
        settings.of(section).check(settings)
    _check_split(settings, launched_as().size)
    for env_id in comma_list(settings.of(TestSettings).test_env_names):
        manifest_for(tested_id(env_id, settings.env_name))
    wandb_project = settings.of(LogSettings).wandb_project
    if wandb_project:
        require_wandb(wandb_project)
    domain = make_domain(settings.env_name, settings)
    domain.try_out()
    for part in method.needs:
        domain.require(part, f"--method {name}")
    _check_overrides(load(method.method), settings)


def _check_overrides(method_class: Any, settings: Settings) -> None:
    """Refuse a hook that a variant of one of our methods overrides and nothing would call."""
    members = _users_members(method_class)
    if "cycle" in members or not hasattr(method_class, "hooks"):
        return
    for hook in ACCEL.hooks:
        if hook not in members or _is_called_by_another(hook, members):
            continue
        fault = f"{method_class.__name__}.{hook} would never be called"
        is_about_edits = hook not in PLR.hooks
        if hook not in method_class.hooks:
            able = "Online, OnlineACCEL or ACCEL" if is_about_edits else "Online, PLR or ACCEL"
            raise UserError(f"{fault}: its base class has no such hook. Subclass {able}.")
        if is_about_edits and not settings.uses("mutate"):
            raise UserError(f"{fault}: with these settings {settings.method} edits no level.")


def _users_members(method_class: Any) -> dict[str, Any]:
    """By name, all that the user's own classes define."""
    members: dict[str, Any] = {}
    for base in reversed(getattr(method_class, "__mro__", ())):
        if not base.__module__.startswith("uedlab."):
            members |= vars(base)
    return members


def _is_called_by_another(hook: str, members: dict[str, Any]) -> bool:
    """The user's own code may call it, as a helper that happens to have a hook's name."""
    others = [inspect.unwrap(member) for name, member in members.items() if name != hook]
    return any(_mentions(other.__code__, hook) for other in others if inspect.isfunction(other))


def _mentions(code: CodeType, name: str) -> bool:
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return name in code.co_names or any(_mentions(inner, name) for inner in nested)


def _check_split(settings: Settings, ranks: int) -> None:
    if ranks == 1:
        return
    method = methods[settings.method]
    if not method.can_split:
        raise UserError(
            f"--method {settings.method} cannot be split over ranks; run it without torchrun."
        )
    # A recurrent network's minibatches are whole lanes. A2C has no minibatches.
    minibatches = []
    learner = settings.of(LearnerSettings)
    if learner.algo != "a2c":
        if settings.of(NetworkSettings).has_state:
            minibatches.append(learner.num_mini_batch)
        teacher = settings.of(TeacherSettings)
        if TeacherSettings in method.settings and teacher.recurrent_adversary_env:
            minibatches.append(teacher.adv_num_mini_batch)
    lanes = settings.of(RolloutSettings).num_processes
    unit = ranks * math.lcm(*minibatches)
    if lanes % unit:
        raise UserError(
            f"--num_envs {lanes} must be a multiple of {unit}: each of {ranks} ranks takes "
            "an equal share, which a recurrent network's minibatches split again."
        )


def unused_parts(values: Values, active: Sections) -> set[str]:
    """What the run will never ask of its domain."""
    of_sections = (part for section in active for part in build(section, values).unused_parts())
    return {*methods[values["method"]].unused, *of_sections}


def idle_flags(settings: Settings, active: Sections) -> dict[str, str]:
    """The flags that have no effect on a run, each with the reason."""
    in_use = {name for section in active for name in section.model_fields}
    here = f"with {settings.method} on {settings.env_name}"
    idle = {name: here for name in settings if name not in in_use}
    idle |= dict.fromkeys(UnusedSettings.model_fields, "here or in dcd")
    for section in active:
        idle |= settings.of(section).idle(settings)
    return idle


def warn_of_unused(
    asked: Values, preset: Values, settings: Settings, active: Sections, sections: Sections
) -> None:
    """Warn of each flag that the user changed and that has no effect on this run."""
    defaults = defaults_of(sections)
    idle = idle_flags(settings, active)
    for name, value in asked.items():
        if name in idle and value not in (defaults[name], preset.get(name, defaults[name])):
            warn(f"{flag(name)} has no effect {idle[name]}.")
