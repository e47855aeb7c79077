"""Which plugins a run used. Their names are recorded; they are never imported from the record."""

import sys
from collections.abc import Collection, Mapping
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

import gymnasium

from uedlab.algos.registry import learners
from uedlab.arguments import comma_list
from uedlab.envs.gymnasium_ids.ids import registered_id
from uedlab.envs.registry import domains, manifest_for
from uedlab.methods.registry import methods
from uedlab.models.registry import networks
from uedlab.sampling.scores import scores
from uedlab.util.errors import UserError
from uedlab.util.registry import Registry

_REGISTRIES: dict[str, Registry[Any]] = {
    registry.kind: registry for registry in (domains, networks, methods, scores, learners)
}
_ID = "Gymnasium id"
NEEDED_TO_PLAY = (_ID, domains.kind, networks.kind)
NEEDED_TO_TRAIN = (_ID, *_REGISTRIES)


def plugins_used(settings: Mapping[str, Any]) -> list[dict[str, str]]:
    names = (
        manifest_for(settings["env_name"]).name,
        *(settings[flag] for flag in ("network", "method", "level_replay_strategy", "algo")),
    )
    used = [
        {"kind": kind, "name": name, "source": source}
        for (kind, registry), name in zip(_REGISTRIES.items(), names, strict=True)
        if (source := registry.source(name))
    ]
    if (
        settings["plugin"]
        and settings["env_name"] not in domains.by_env_id
        and ":" not in settings["env_name"]
        and not manifest_for(settings["env_name"]).id_prefix
    ):
        source = f"--plugin {settings['plugin']}"  # it may have registered the id with Gymnasium
        used.append({"kind": _ID, "name": registered_id(settings["env_name"]), "source": source})
    return used


def _foreign_modules(settings: Mapping[str, Any]) -> list[str]:
    """The modules in its `module:id` spellings that no installed package or plugin supplies."""
    env_ids = comma_list(f"{settings.get('env_name')},{settings.get('test_env_names')}")
    modules = {env_id.rpartition(":")[0] for env_id in env_ids} - {"", *sys.modules}
    return sorted(
        name
        for name in modules
        if "__main__" in name or name.partition(".")[0] not in packages_distributions()
    )


def require_plugins(meta: Mapping[str, Any], kinds: Collection[str], run: Path) -> None:
    known: dict[str, Any] = {_ID: gymnasium.registry, **_REGISTRIES}
    try:
        missing = [
            f"the {used['kind']} {used['name']!r} (from {used['source']})"
            for used in meta.get("plugins", [])
            if used["kind"] in kinds and used["name"] not in known[used["kind"]]
        ]
    except (KeyError, TypeError):
        raise UserError(f"{run}: the list of plugins in meta.json is damaged.") from None
    if _ID in kinds:
        missing += [f"the module {name!r}" for name in _foreign_modules(meta["args"])]
    if missing:
        raise UserError(
            f"{run} needs {' and '.join(missing)}. Install the package, or name the module or "
            "file with --plugin: a run never imports code by itself."
        )
