"""A pipeline file with its overrides, checked before anything runs."""

import inspect
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from uedlab.arguments import CommandSettings
from uedlab.demos.pipelines.stages import KINDS
from uedlab.demos.settings import environment_sections, load_named_plugins
from uedlab.envs.registry import manifest_for
from uedlab.util.errors import UserError, needs_extra, unknown
from uedlab.util.plugins import import_path
from uedlab.util.readers import canonical, read_nested_yaml, yaml_text
from uedlab.util.sections import Section, build, parse_value, setting, stored_name

FORMAT_VERSION = 1
TARGET = "_target_"
_TOP = ("format_version", "output", "variables", "environment", "stages")
# What a stage has besides its flags.
CONTROLS = ("kind", "function", "variables", "logger", "skip", "save")


class Controls(Section):
    kind: str | None = setting(None, "By default the stage's name.")
    skip: bool = setting(False, "Do not run it.")
    save: bool = setting(True, "False removes its files when the pipeline ends.")

    def kind_of(self, name: str) -> str:
        return (self.kind or name).lower()


@contextmanager
def blamed(place: Any) -> Iterator[None]:
    try:
        yield
    except (UserError, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(f"{place}: {str(error).splitlines()[0]}") from None


def read_pipeline(path: Path, overrides: Sequence[str]) -> DictConfig:
    written = read_nested_yaml(path)
    with blamed(path):
        typed = OmegaConf.to_container(OmegaConf.create(yaml_text(path)))
        config = OmegaConf.create(_with_plain_names(_without_octals(typed, written)))
        assert isinstance(config, DictConfig)
        config._set_flag("allow_objects", True)
        for override in overrides:
            if "=" not in override:
                raise UserError(f"an override looks like stages.eval.seed=3, not {override!r}.")
            config.merge_with_dotlist(
                [re.sub(r"(?<=[=\s,\[])0+(?=\d+\s*([,\]}]|$))", "", override)]
            )
        _check(OmegaConf.to_container(config))
    return config


def _without_octals(typed: Any, written: Any) -> Any:
    """YAML reads 010 as 8, where a flag means 10."""
    if isinstance(typed, dict) and isinstance(written, dict):
        return {key: _without_octals(value, written.get(key)) for key, value in typed.items()}
    if isinstance(typed, list) and isinstance(written, list) and len(typed) == len(written):
        return [*map(_without_octals, typed, written)]
    return int(written) if isinstance(typed, int) and str(written).isdecimal() else typed


def _with_plain_names(file: Any) -> dict[str, Any]:
    """Our own keys may be written in any case, and with hyphens."""

    def plain(block: Any) -> Any:
        return (
            {canonical(str(k)): v for k, v in block.items()} if isinstance(block, dict) else block
        )

    file = plain(file)
    file["environment"] = plain(file.get("environment") or {})
    stages = file.get("stages")
    if isinstance(stages, dict):
        file["stages"] = {name: plain(stage or {}) for name, stage in stages.items()}
    return file


def _check(file: Any) -> None:
    _known(file, _TOP)
    if file.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise UserError(f"this uedlab reads format_version {FORMAT_VERSION}. Upgrade uedlab.")
    for name in _TOP[2:]:
        if not isinstance(file.get(name) or {}, dict):
            raise UserError(f"`{name}` must hold `name: value` lines.")
    if not file.get("stages"):
        raise UserError("there are no `stages`.")
    for stage in file["stages"].values():  # first, because plugins add ids and keys
        if isinstance(stage, dict) and "function" not in stage and _is_final(stage.get("plugin")):
            load_named_plugins(stage)
    _check_flags(file["environment"], environment_sections(), ["env_name"])
    env_name = file["environment"].get("env_name")
    if _is_final(env_name) and env_name:
        manifest_for(str(build(CommandSettings, {"env_name": env_name}).env_name))
    earlier: list[str] = []
    for name, stage in file["stages"].items():
        with blamed(f"stage {name}"):
            if not re.fullmatch(r"\w[\w-]*", str(name)) or not isinstance(stage, dict):
                raise UserError("a stage has a plain name, and `name: value` lines.")
            _check_stage(name, stage)
            earlier.append(name)
            _check_references(stage, file, earlier)
    _check_references([file.get(name) for name in _TOP[:-1]], file, [])


def _check_stage(name: str, stage: dict[str, Any]) -> None:
    flags = {key: value for key, value in stage.items() if key not in CONTROLS}
    controls = build(Controls, {key: value for key, value in stage.items() if _is_final(value)})
    logger = stage.get("logger")
    if logger and _is_final(logger):
        _known(logger if isinstance(logger, dict) else [logger], ["wandb"])
        with needs_extra("the wandb logger", "wandb"):
            import wandb  # noqa: F401
    function = stage.get("function")
    if function:
        try:
            if _is_final(function):
                inspect.signature(import_path(function)).bind(None, **flags)
        except TypeError as error:
            raise UserError(f"{function}: {error}.") from None
    elif (kind := controls.kind_of(name)) in KINDS:
        _check_flags(flags, KINDS[kind].sections(), [*KINDS[kind].more_keys, *CONTROLS])
    else:
        raise unknown("kind", kind, KINDS)


def _check_flags(flags: dict[str, Any], sections: Sequence[Any], more: Collection[str]) -> None:
    flags = {stored_name(name, sections): value for name, value in flags.items()}
    _known(flags, [*more, *(name for section in sections for name in section.model_fields)])
    for name, value in flags.items():
        if name not in more and _is_final(value):
            parse_value(name, value, sections)


def _known(keys: Collection[Any], known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            raise unknown("key", str(key), known)


def _is_final(value: Any) -> bool:
    return "${" not in str(value) and TARGET not in str(value)


def _check_references(value: Any, file: dict[str, Any], stages: Sequence[str]) -> None:
    if isinstance(value, dict | list):
        if isinstance(value, dict) and TARGET in value:
            import_path(value[TARGET])
        for item in value.values() if isinstance(value, dict) else value:
            _check_references(item, file, stages)
        return
    for reference in re.findall(r"(?<!\\)\$\{(\w[\w.-]*)\}", str(value)):
        node: Any = {
            "output": None,
            **file,
            "stages": {name: file["stages"][name] for name in stages},
        }
        for depth, key in enumerate(reference.split(".")):
            if not isinstance(node, dict) or (depth, key) == (2, "result"):
                break
            if key not in node:
                raise UserError(f"${{{reference}}} names nothing that comes before it.")
            node = node[key]
