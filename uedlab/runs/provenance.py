"""Which plugins a run used. Their names are recorded; they are never imported from the record."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from uedlab.curricula.registry import methods
from uedlab.curricula.scores import scores
from uedlab.envs.registry import domains, manifest_for
from uedlab.models.registry import networks
from uedlab.util.errors import UserError
from uedlab.util.registry import Registry

_REGISTRIES: dict[str, Registry[Any]] = {
    registry.kind: registry for registry in (domains, networks, methods, scores)
}
_ID = "Gymnasium id"
NEEDED_TO_PLAY = (_ID, domains.kind, networks.kind)
NEEDED_TO_TRAIN = (_ID, *_REGISTRIES)


def plugins_used(settings: Mapping[str, Any]) -> list[dict[str, str]]:
    names = (
        manifest_for(settings["env_name"]).name,
        *(settings[flag] for flag in ("network", "method", "level_replay_strategy")),
    )
    used = [
        {"kind": kind, "name": name, "source": source}
        for (kind, registry), name in zip(_REGISTRIES.items(), names, strict=True)
        if (source := registry.source(name))
    ]
    if (
        settings["plugin"]
        and settings["env_name"] not in domains.by_env_id
        and not manifest_for(settings["env_name"]).id_prefix
    ):
        source = f"--plugin {settings['plugin']}"  # it may have registered the id with Gymnasium
        used.append({"kind": _ID, "name": settings["env_name"], "source": source})
    return used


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
    if missing:
        raise UserError(
            f"{run} needs {' and '.join(missing)}. Install the package, or name the module or "
            "file with --plugin: a run never imports code by itself."
        )
