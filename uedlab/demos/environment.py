"""The environment of a dataset: an id with its settings, and the same as Gymnasium's `EnvSpec`.

A spec names code. None of that is imported here.
"""

import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import gymnasium

from uedlab.arguments import LevelSettings
from uedlab.compat.ids import COPIES, copy_id, dcds_id
from uedlab.compat.migrations import with_friction_rule
from uedlab.demos.settings import environment_sections
from uedlab.envs.adapters.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.adapters.gymnasium_ids.registration import registered_id
from uedlab.envs.domain import Domain
from uedlab.envs.registry import gymnasium_id, make_domain, manifest_for
from uedlab.util.credentials import keep_out_of_messages, masked
from uedlab.util.errors import UserError, warn
from uedlab.util.registry import load
from uedlab.util.sections import Section, build, parse_value

# They change neither observations, actions nor rewards.
_ONLY_WATCH = {"RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"}
NO_STEP_LIMIT = "no step limit"
_WHAT_IS_PLAYED = ("id", "kwargs", "max_episode_steps", "additional_wrappers")


def environment_for(
    env_name: str | None, given: Mapping[str, Any], inherited: Mapping[str, Any]
) -> dict[str, Any]:
    """`inherited` are an expert's or a dataset's settings. They hold within their own domain."""
    env_name = env_name or inherited.get("env_name")
    if not env_name:
        raise UserError("give --env_name: nothing else says which environment it is.")
    keep_out_of_messages([given, inherited])
    manifest = manifest_for(env_name)
    theirs = inherited.get("env_name") or env_name
    # `module:id` is the id itself, once the module has registered it.
    carries = theirs.rpartition(":")[2] == env_name.rpartition(":")[2]
    with suppress(UserError):  # their id may be unknown here
        # Ids that a domain merely wraps have nothing in common.
        carries = carries or (manifest_for(theirs) is manifest and not manifest.other_ids())
    given = {
        name: parse_value(name, value, environment_sections()) for name, value in given.items()
    }
    # A dataset's bare id would mean our copy of the task.
    environment = {"env_name": "minigrid:" * (env_name in COPIES) + env_name}
    unused = set(given)
    sections: list[type[Section] | None] = [LevelSettings, manifest.settings]
    for section in filter(None, sections):
        values = build(section, {**(inherited if carries else {}), **given})
        environment |= values.model_dump(exclude_defaults=True)
        unused -= section.model_fields.keys()
        for name in sorted(given.keys() & section.training_only & environment.keys()):
            warn(f"--{name} has no effect outside training.")
    for name in sorted(unused):
        warn(f"--{name} has no effect on {env_name}.")
    honoured = getattr(manifest.settings, "model_fields", ()) if carries else ()
    for name in _arguments_in(inherited):
        if name not in honoured and name not in given:
            none = ", or '{}' for none" if name == "env_kwargs" else ""
            raise UserError(
                f"the expert or dataset comes with {name} {masked(inherited)[name]}, which does "
                f"not carry over to {env_name}. Give the --{name} to play with{none}."
            )
    return environment


def _arguments_in(settings: Mapping[str, Any]) -> list[str]:
    """The names of those settings that changed how their environment was made."""
    names = [name for name in ("env_kwargs", "max_episode_steps") if settings.get(name)]
    if "method" not in settings:
        return names
    # A run also stores the flags that its domain does not read.
    section = manifest_for(settings["env_name"]).settings
    return [name for name in names if section and name in section.model_fields]


def domain_in_process(environment: Mapping[str, Any]) -> Domain:
    """As tests play it, so that returns can be compared with `eval`'s."""
    return make_domain(environment["env_name"], {**environment, "num_workers": 1}).for_testing()


def settings_of(metadata: Mapping[str, Any], dataset: str) -> dict[str, Any]:
    """The settings that give the env in Minari's `metadata`, but for what it is `lacking`."""
    spec = json.loads(metadata.get("env_spec") or "{}")
    if not spec:
        return {}
    env_id = spec["id"].rpartition(":")[2]
    keywords = dict(spec.get("kwargs") or {})
    keywords.pop("render_mode", None)
    if "env_id" in keywords and env_id in map(
        gymnasium_id, (keywords["env_id"], dcds_id(keywords["env_id"]))
    ):
        settings = with_friction_rule({"env_name": copy_id(keywords.pop("env_id")), **keywords})
    else:
        # In a dataset, some of these ids mean our copies unless they have the prefix.
        prefix = "minigrid:" * (
            env_id.startswith("MiniGrid-") and str(spec.get("entry_point")).startswith("minigrid.")
        )
        settings = {"env_name": prefix + env_id}
        with suppress(UserError):  # a domain's module registers the ids that it plays
            load(manifest_for(prefix + env_id).domain)
        limit = spec.get("max_episode_steps")
        own = gymnasium.registry.get(env_id)
        if own:
            usual = json.loads(json.dumps(own.kwargs, default=repr))
            keywords = {k: v for k, v in keywords.items() if k not in usual or usual[k] != v}
            limit = None if limit == own.max_episode_steps else limit
        changed = {"env_kwargs": keywords, "max_episode_steps": limit}
        settings |= {name: value for name, value in changed.items() if value}
    tested = json.loads(metadata.get("eval_env_spec") or "{}") or spec
    if other := [
        f"{key} {tested.get(key)}" for key in _WHAT_IS_PLAYED if tested.get(key) != spec.get(key)
    ]:
        warn(f"{dataset} names another environment for evaluation, with {' and '.join(other)}.")
    return settings


def lacking(metadata: Mapping[str, Any]) -> list[str]:
    """What the env in Minari's `metadata` was recorded with, and no settings can give."""
    spec = json.loads(metadata.get("env_spec") or "{}")
    wrappers = [wrapper["name"] for wrapper in spec.get("additional_wrappers") or ()]
    lost = [f"the wrapper {name}" for name in wrappers if name not in _ONLY_WATCH]
    registered = gymnasium.registry.get(spec.get("id", "").rpartition(":")[2])
    if registered is None or registered.id.startswith("uedlab/"):
        return lost
    if registered.max_episode_steps and not spec.get("max_episode_steps"):
        lost.append(NO_STEP_LIMIT)
    code = spec.get("entry_point")
    if code and not _is_named(registered.entry_point, code):
        lost.append(f"{code} as its code")
    included = [f"the wrapper {wrapper.name}" for wrapper in registered.additional_wrappers]
    return [part for part in lost if part not in included]


def _is_named(entry_point: Any, name: str) -> bool:
    """A package may give one class under several of its modules."""
    own = entry_point if isinstance(entry_point, str) else _import_path(entry_point) or name
    return own.partition(":")[2] == name.partition(":")[2]


def _import_path(entry_point: Any) -> str | None:
    """None for a lambda, a `partial` or a local class."""
    module, name = (getattr(entry_point, key, "") for key in ("__module__", "__qualname__"))
    is_there = getattr(sys.modules.get(module), name, None) is entry_point
    return f"{module}:{name}" if is_there else None


def spec_for(environment: Mapping[str, Any]) -> str | None:
    """The JSON of a spec from which `gymnasium.make` gives the env that was played, if any does."""
    settings = dict(environment)
    with suppress(KeyError, TypeError, ValueError):
        manifest = manifest_for(env_name := settings.pop("env_name"))
        env_id = registered_id(env_name)
        if env_id not in manifest.other_ids():
            if settings.keys() - getattr(manifest.settings, "model_fields", ()):
                return None
            view = gymnasium.registry[gymnasium_id(env_name)]
            return replace(view, kwargs=view.kwargs | settings).to_json()
        spec = gymnasium.registry[env_id]
        options = build(GymnasiumSettings, settings)
        code = spec.entry_point
        is_plain = not (options.ranges or any("." in name for name in options.keywords))
        if is_plain and (code := code if isinstance(code, str) else _import_path(code)):
            return replace(
                spec,
                entry_point=code,
                vector_entry_point=None,
                kwargs=spec.kwargs | options.keywords,
                max_episode_steps=options.max_episode_steps or spec.max_episode_steps,
            ).to_json()
    return None
