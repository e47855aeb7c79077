"""`uedlab pipeline`: build the folder, the variables and the environment, then run the stages."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from omegaconf import DictConfig, OmegaConf

from uedlab.demos.environment import domain_in_process, environment_for
from uedlab.demos.episodes import Description
from uedlab.demos.formats import open_dataset
from uedlab.demos.pipelines.reading import (
    CONTROLS,
    FORMAT_VERSION,
    TARGET,
    Controls,
    blamed,
    read_pipeline,
)
from uedlab.demos.pipelines.stages import KINDS, Context, Result
from uedlab.demos.settings import load_named_plugins
from uedlab.runs.folder import RunFolder
from uedlab.util.credentials import masked
from uedlab.util.errors import concealed, notice
from uedlab.util.files import expand, make_folder, write_text
from uedlab.util.plugins import import_path
from uedlab.util.sections import build


@dataclass(frozen=True)
class Pipeline:
    path: Path
    # By stage name.
    results: dict[str, Result]


def run_pipeline(file: str | Path, *overrides: str, plugin: Any = None) -> Pipeline:
    """Run the stages of a YAML file, in a new numbered folder.

    Args:
        file: The pipeline.
        *overrides: Each is `key=value`, with dots between nested keys.
        plugin: A module or `.py` file to import first, or a list of them.

    Returns:
        The folder as `path`, and `results` by stage name.
    """
    load_named_plugins({"plugin": plugin})
    config = read_pipeline(path := expand(file), overrides)
    with blamed(path):
        output = expand(str(config.get("output") or Path("pipelines") / path.stem))
    with ExitStack() as stack:
        runner = _Runner(config, _numbered(output), stack)
        stack.callback(runner.record)
        with blamed(path):
            runner.variables, runner.environment = (
                runner.built(config, n) for n in ("variables", "environment")
            )
        for name in config.stages:
            with blamed(f"{path}: stage {name}"):
                runner.run(str(name))
    return Pipeline(
        runner.folder,
        {name: stage["result"] for name, stage in runner.stages.items() if "result" in stage},
    )


def _numbered(output: Path) -> Path:
    taken = [
        int(entry.name)
        for entry in make_folder(output, "output").iterdir()
        if entry.name.isdecimal()
    ]
    for number in count(max(taken, default=0) + 1):
        try:
            (folder := output / f"{number:03d}").mkdir()
            break
        except FileExistsError:  # another pipeline was quicker
            continue
    return folder


class _Runner:
    def __init__(self, config: DictConfig, folder: Path, stack: ExitStack) -> None:
        self.config = config
        self.folder = folder
        self.variables: dict[str, Any] = {}
        self.environment: dict[str, Any] = {}
        self.stages: dict[str, dict[str, Any]] = {}
        self._latest: dict[str, Any] = {}
        self._unsaved = Path(stack.enter_context(TemporaryDirectory(".unsaved", ".", folder)))
        # How each built object was asked for, for the record.
        self._recipes: dict[int, Any] = {}
        config.output = str(folder)

    def built(self, parent: DictConfig, key: str) -> Any:
        """The entry with references resolved and `_target_` blocks built, in the file's order."""
        node = parent.get(key)
        if not isinstance(node, DictConfig):
            if node is None and key in ("variables", "environment"):
                return {}
            return OmegaConf.to_container(node, resolve=True) if OmegaConf.is_list(node) else node
        values = {str(name): self.built(node, str(name)) for name in node}
        if TARGET not in values:
            return values
        parent[key] = made = import_path(values[TARGET])(
            **{k: v for k, v in values.items() if k != TARGET}
        )
        self._recipes[id(made)] = values
        return made

    def run(self, name: str) -> None:
        stage = self.config.stages[name]
        controls = build(
            Controls, {key: stage[key] for key in Controls.model_fields if key in stage}
        )
        record: dict[str, Any] = {"status": "skipped" if controls.skip else "unfinished"}
        self.stages[name] = record
        if controls.skip:
            return
        notice(f"Stage {name}")
        record["start"] = _now()
        started = time.perf_counter()
        self.record()
        try:
            variables = self.variables | self.built(stage, "variables")
            with _logger(self.built(stage, "logger"), name) as log:
                flags = {
                    str(key): self.built(stage, str(key)) for key in stage if key not in CONTROLS
                }
                function = (
                    import_path(self.built(stage, "function"))
                    or KINDS[controls.kind_of(name)].function
                )
                folder = (self.folder if controls.save else self._unsaved) / name
                result = function(
                    Context(folder, dict(self.environment), variables, log, dict(self._latest)),
                    **flags,
                )
                result = result if isinstance(result, dict) else {"value": result}
                log({key: value for key, value in result.items() if isinstance(value, int | float)})
            stage.result = result
            self._latest |= {key: result[key] for key in ("run", "dataset") if key in result}
            record |= {"status": "done", "result": result}
        finally:
            record |= {"end": _now(), "seconds": round(time.perf_counter() - started, 3)}
        self.record()

    def record(self) -> None:
        # A credential may have come from a variable of any name, or show in a stage's result.
        config = yaml.safe_dump(masked(self._plain(self.config)), sort_keys=False, width=2**31)
        write_text(self.folder / "config.yaml", concealed(config))
        results = {"format_version": FORMAT_VERSION, "stages": masked(self.stages)}
        stages = json.dumps(results, indent=1, default=repr)
        write_text(self.folder / "stages.json", concealed(stages) + "\n")
        if not (self.folder / "spaces.json").exists() and (description := self._description()):
            write_text(self.folder / "spaces.json", json.dumps(description.as_json()) + "\n")

    def _plain(self, value: Any) -> Any:
        """References that cannot be resolved yet stay as they were written."""
        if isinstance(value, DictConfig):
            written: Any = OmegaConf.to_container(value)
            found = {
                k: OmegaConf.select(value, str(k), throw_on_resolution_failure=False) for k in value
            }
            value = {k: written[k] if v is None else v for k, v in found.items() if k != "result"}
        value = self._recipes.get(id(value), value)
        if isinstance(value, dict):
            return {key: self._plain(item) for key, item in value.items()}
        if OmegaConf.is_list(value):
            value = OmegaConf.to_container(value)
        if isinstance(value, list):
            return [*map(self._plain, value)]
        return value if value is None or type(value) in (str, int, float, bool) else repr(value)

    def _description(self) -> Description | None:
        if "dataset" in self._latest:
            return open_dataset(self._latest["dataset"]).description
        known = self.environment
        if not known.get("env_name") and "run" in self._latest:
            known = dict(RunFolder.existing(self._latest["run"]).settings())
        if not known.get("env_name"):
            return None
        environment = environment_for(None, {}, known)
        with closing(domain_in_process(environment).make_env(1)) as env:
            return Description(env.observation_space, env.action_space, environment)


@contextmanager
def _logger(asked: Any, stage: str) -> Iterator[Callable[[dict[str, Any]], None]]:
    """`asked` is nothing, an object with `log(values)`, or `wandb` with any of its options."""
    if hasattr(asked, "log"):
        yield asked.log
    elif asked:
        import wandb

        options: dict[str, Any] = {"job_type": stage}
        options |= (asked["wandb"] or {}) if isinstance(asked, dict) else {}
        with wandb.init(**options) as run:
            yield run.log
    else:
        yield lambda values: None


def _now() -> str:
    return datetime.now().astimezone().isoformat(timespec="milliseconds")
