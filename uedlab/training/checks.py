"""Settings that cannot work together, and settings that would have no effect."""

import inspect
import math
from types import CodeType
from typing import Any

from uedlab.arguments import NetworkSettings, comma_list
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
        manifest_for(tested_id(env_id, settings["env_name"]))
    if project := settings["wandb_project"]:
        require_wandb(project)
    domain = make_domain(settings["env_name"], settings)
    domain.try_out()
    for part in method.needs:
        domain.require(part, f"--method {name}")
    _check_overrides(load(method.method), settings)


def _check_overrides(kind: Any, settings: Settings) -> None:
    """Refuse a hook that a variant of one of our methods overrides and nothing would call."""
    own = [one for one in getattr(kind, "__mro__", ()) if not one.__module__.startswith("uedlab.")]
    members = {name: member for one in reversed(own) for name, member in vars(one).items()}
    if "cycle" in members or not hasattr(kind, "hooks"):
        return
    for hook in filter(members.__contains__, ACCEL.hooks):
        others = (inspect.unwrap(member) for name, member in members.items() if name != hook)
        if any(_mentions(one.__code__, hook) for one in others if inspect.isfunction(one)):
            continue
        where = f"{kind.__name__}.{hook} would never be called"
        if hook not in kind.hooks:
            able = (
                "ACCEL or OnlineACCEL" if hook not in PLR.hooks else "PLR, ACCEL or an online one"
            )
            raise UserError(f"{where}: its base class has no such hook. Subclass {able}.")
        if hook not in PLR.hooks and not settings.uses("mutate"):
            raise UserError(f"{where}: with these settings {settings['method']} edits no level.")


def _mentions(code: CodeType, name: str) -> bool:
    inner = (one for one in code.co_consts if isinstance(one, CodeType))
    return name in code.co_names or any(_mentions(one, name) for one in inner)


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
    by_lane = [settings.of(NetworkSettings).has_state, settings["recurrent_adversary_env"]]
    needed = (
        n for n, whole in zip(parts, by_lane, strict=False) if whole and settings["algo"] != "a2c"
    )
    if lanes % (unit := ranks * math.lcm(*needed)):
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
    here = f"with {settings['method']} on {settings['env_name']}"
    idle = {name: here for name in settings if name not in in_use}
    idle |= dict.fromkeys(UnusedSettings.model_fields, "here or in dcd")
    for section in active:
        idle |= settings.of(section).idle(settings)
    return idle


def warn_of_unused(
    asked: Values, preset: Values, settings: Settings, active: Sections, sections: Sections
) -> None:
    defaults = defaults_of(sections)
    idle = idle_flags(settings, active)
    for name, value in asked.items():
        if name in idle and value not in (defaults[name], preset.get(name, defaults[name])):
            warn(f"{flag(name)} has no effect {idle[name]}.")
