"""Where a run's files are, who may write them, and `meta.json`."""

import json
import os
import platform
import re
import secrets
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from importlib import metadata
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any, TypeVar

import gymnasium

from uedlab.algos.registry import learners
from uedlab.arguments import comma_list
from uedlab.compat.migrations import (
    run_of_version_1,
    with_friction_rule,
    with_seen_parts,
    without_idle_ranges,
    without_scout,
)
from uedlab.envs.adapters.gymnasium_ids.registration import registered_id
from uedlab.envs.adapters.jax_envs.settings import JaxSettings
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.registry import domains, manifest_for, pretrained_runs
from uedlab.methods.registry import methods
from uedlab.models.registry import networks
from uedlab.runs.written import newest, write_in_run
from uedlab.samplers.scores import scores
from uedlab.util.credentials import masked, restored, stowed
from uedlab.util.errors import UserError, unknown, warn
from uedlab.util.files import MAX_NAME_BYTES, expand, is_used, write_text
from uedlab.util.readers import read_text
from uedlab.util.registry import Registry
from uedlab.util.sections import Settings
from uedlab.version import __version__

_REGISTRIES: dict[str, Registry[Any]] = {
    registry.kind: registry for registry in (domains, networks, methods, scores, learners)
}
_ID = "Gymnasium id"
NEEDED_TO_PLAY = (_ID, domains.kind, networks.kind)
NEEDED_TO_TRAIN = (_ID, *_REGISTRIES)
T = TypeVar("T")
FORMAT_VERSION = 2
_TUNING_VERSION = 1
LATEST = "latest"
PRETRAINED = "pretrained:"
# Where links are refused, `latest` is a file of these bytes and the run's name.
_POINTER = b"uedlab run: "


def plugins_used(settings: Mapping[str, Any]) -> list[dict[str, str]]:
    """The kind, name and source of each plugin that these settings name."""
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
    """Raise `UserError` if the run used a plugin of these kinds that is not registered."""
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


def require_known_version(version: Any, newest: int, path: Path) -> None:
    """Raise `UserError` for a file that a later release wrote."""
    if not isinstance(version, int) or version > newest:
        raise UserError(
            f"{path} has format version {version!r}; this uedlab reads up to {newest}. "
            "Upgrade uedlab."
        )


def evenly_spaced(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of them: the first, the last, and others at even ranks between."""
    if len(items) <= count:
        return list(items)
    return [items[i * (len(items) - 1) // (count - 1)] for i in range(count - 1)] + [items[-1]]


def fresh_name(method: str) -> str:
    """A name for a run that was given none."""
    return f"{method}-{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class RunFolder:
    """A run's folder, and where each of its files lies."""

    path: Path

    @classmethod
    def named(cls, log_dir: str, xpid: str) -> "RunFolder":
        plain = xpid.isprintable() and not set(xpid) & set("/\\") and xpid not in ("", ".", "..")
        if not plain or len(xpid.encode()) > MAX_NAME_BYTES:
            raise UserError(
                f"--xpid {xpid!r} must be a plain folder name of at most {MAX_NAME_BYTES} bytes."
            )
        path = expand(log_dir) / xpid
        return cls(_target_of_latest(path) or path)

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        """`pretrained:<name>` is a shipped run, unless a folder has that name."""
        folder = cls(_target_of_latest(expand(path)) or expand(path))
        if folder.meta_file.is_file():
            return cls(folder.path.resolve())
        if folder.path.is_dir():
            raise UserError(f"{folder.path} is not a run folder: it has no meta.json.")
        name = folder.path.name
        if name.startswith(PRETRAINED):
            shipped = {PRETRAINED + key: run for key, run in pretrained_runs().items()}
            if name not in shipped:
                raise unknown("pretrained student", name, shipped)
            return cls(shipped[name].resolve())
        others = [file.parent.name for file in sorted(folder.path.parent.glob("*/meta.json"))]
        raise UserError(f"{folder.path.parent}: {unknown('run', folder.path.name, others)}")

    @classmethod
    def under(cls, log_dir: str, xpid: str) -> "RunFolder":
        """An existing run to read from; here `xpid` may be a path."""
        return cls.existing(expand(log_dir) / Path(xpid).expanduser())

    @classmethod
    def found(cls, name: str, log_dir: str) -> "RunFolder":
        """The run at this path, or else of this name."""
        return cls.existing(name) if _is_folder(expand(name)) else cls.under(log_dir, name)

    @staticmethod
    def is_meant_by(name: str, log_dir: str) -> bool:
        """Whether `name` is one for `found`, where it could also name other things."""
        places = expand(name), expand(log_dir) / name
        return name.startswith(PRETRAINED) or any(map(_is_folder, places))

    @property
    def meta_file(self) -> Path:
        return self.path / "meta.json"

    @property
    def screenshots(self) -> Path:
        return self.path / "screenshots"

    @property
    def top_levels(self) -> Path:
        return self.path / "top_levels"

    @property
    def scout_path(self) -> Path:
        """The record of one of the scout's paths, beside the student's episode on its level."""
        return self.path / "scout_path.json"

    @property
    def tensorboard(self) -> Path:
        return self.path / "tensorboard"

    def checkpoint(self, stem: str = "model") -> Path:
        return self.path / f"{stem.removesuffix('.tar')}.tar"

    @property
    def evaluations(self) -> Path:
        """Where a sweep puts the run's results."""
        return self.path / "eval"

    def write_tuning(self, record: Mapping[str, Any]) -> None:
        """Note the search that chose the run's settings."""
        text = json.dumps({"format_version": _TUNING_VERSION, **masked(record)}, indent=2)
        write_in_run(self.path, self.path / "tuning.json", f"{text}\n".encode())

    def read_tuning(self) -> dict[str, Any]:
        """What `write_tuning` noted, or nothing."""
        path = newest(self.path / "tuning.json")
        if not path.is_file():
            return {}
        try:
            record = json.loads(read_text(path))
            require_known_version(record["format_version"], _TUNING_VERSION, path)
            trials = [{**trial, "end": str(trial["end"])} for trial in record["trials"]]
            return {
                "trials": trials,
                "chosen": dict(record["chosen"]),
                "best": float(record["best"]),
            }
        except UserError:
            raise
        except (LookupError, TypeError, ValueError):
            raise UserError(f"{path} is damaged. Run the sweep again, or delete it.") from None

    def archives(self) -> dict[int, str]:
        """The kept checkpoints' names by their counts, earliest first."""
        found = (
            re.fullmatch(r"model_(0|[1-9]\d*)", path.stem) for path in self.path.glob("model_*.tar")
        )
        return dict(sorted((int(match[1]), match[0]) for match in found if match))

    @property
    def is_used(self) -> bool:
        return is_used(self.path)

    def link_as_latest(self) -> None:
        link = self.path.with_name(LATEST)
        target = _target_of_latest(link)
        # We link only to a run, which may have been deleted since.
        is_ours = target and (RunFolder(target).meta_file.is_file() or not target.exists())
        if link.exists() and not is_ours:
            warn(f"{link} is not a link to a run, so it is left as it is.")
            return
        fresh = link.with_name(f".{LATEST}-{secrets.token_hex(4)}")
        try:
            try:
                fresh.symlink_to(self.path.name, target_is_directory=True)
            except OSError:
                fresh.write_bytes(_POINTER + os.fsencode(self.path.name))
            try:
                fresh.replace(link)
            except PermissionError:  # Windows cannot rename over a link to a folder
                link.unlink()
                fresh.replace(link)
        except OSError as error:
            warn(f"could not link {link}: {error.strerror}. Name the run with --xpid.")

    def read_meta(self) -> dict[str, Any]:
        try:
            meta = json.loads(read_text(self.meta_file))
        except (json.JSONDecodeError, RecursionError) as error:
            raise UserError(f"{self.meta_file} is damaged: {error}.") from None
        if not (isinstance(meta, dict) and isinstance(meta.get("args"), dict)):
            raise UserError(f"{self.meta_file} is damaged: it has no `args`.")
        if "format_version" not in meta:  # dcd's, where `env` holds environment variables
            return {"args": run_of_version_1(meta["args"])}
        require_known_version(meta["format_version"], FORMAT_VERSION, self.meta_file)
        if meta["format_version"] == 1:
            meta["args"] = run_of_version_1(meta["args"])
        meta["args"] = with_friction_rule(meta["args"])
        meta["args"] = with_seen_parts(meta["args"], bool(meta.get("plugins")))
        return meta

    @property
    def is_from_dcd(self) -> bool:
        return "format_version" not in self.read_meta()

    def settings(self, needed: Collection[str] = NEEDED_TO_PLAY) -> Settings:
        """Refuses if a plugin of the `needed` kinds is missing. With none, secrets stay hidden."""
        meta = self.read_meta()
        require_plugins(meta, needed, self.path)
        values = meta["args"]
        # Only the registry knows the env's kind, so this migration waits for the plugins.
        section = getattr(domains.by_env_id.get(values.get("env_name")), "settings", None)
        if section in (RangeSettings, JaxSettings):
            values = without_idle_ranges(values, is_jax=section is JaxSettings)
        values = without_scout(values)
        return Settings(restored(values) if needed else values)

    def record_start(self, settings: Settings) -> None:
        meta = self.read_meta() if self.meta_file.exists() else {"date_start": _now()}
        self._write_meta(
            meta,
            format_version=FORMAT_VERSION,
            xpid=self.path.name,
            date_end=None,
            successful=False,
            args=stowed(settings),
            plugins=plugins_used(settings),
            versions=_versions(),
            git=_git_state(),
        )

    def record_end(self) -> None:
        self._write_meta(self.read_meta(), date_end=_now(), successful=True)

    def _write_meta(self, meta: dict[str, Any], **changes: Any) -> None:
        write_text(self.meta_file, json.dumps(meta | changes, indent=2) + "\n")


def _target_of_latest(path: Path) -> Path | None:
    """The run that a `latest` link or pointer file names. None for any other path."""
    if path.name != LATEST:
        return None
    if path.is_symlink():
        return path.resolve()
    if path.is_file() and (content := path.read_bytes()).startswith(_POINTER):
        return path.parent / os.fsdecode(content.removeprefix(_POINTER).rstrip(b"\r\n"))
    return None


def _is_folder(path: Path) -> bool:
    return (_target_of_latest(path) or path).is_dir()


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def _versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("torch", "numpy", "numba", "gymnasium")}
    return {"uedlab": __version__, "python": platform.python_version(), **packages}


def _git_state() -> dict[str, Any] | None:
    """Of the repository that the command runs in, if any."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    with suppress(OSError, subprocess.SubprocessError, KeyError, UnicodeDecodeError):
        output = subprocess.run(command, capture_output=True, check=True, text=True, timeout=5)
        lines = output.stdout.splitlines()
        headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
        commit = headers["branch.oid"]
        branch = headers["branch.head"]
        return {"commit": commit, "branch": branch, "is_dirty": len(lines) > len(headers)}
    return None
