"""The kinds of stage: their keys, and what each takes from those before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from uedlab.demos.collect import collect
from uedlab.demos.feedback import feedback_file
from uedlab.demos.formats import open_dataset
from uedlab.demos.imitation.command import imitate
from uedlab.demos.replay import replay
from uedlab.demos.settings import (
    CollectSettings,
    EpochSettings,
    ViewSettings,
    environment_sections,
    load_named_plugins,
)
from uedlab.evaluation.command import run_eval
from uedlab.evaluation.settings import EvalSettings
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import train_sections
from uedlab.training.loop import train
from uedlab.util.errors import UserError
from uedlab.util.sections import Section, build, parse_value

Result = dict[str, Any]


@dataclass
class Context:
    """What a stage is handed, a user's function included."""

    # Its own folder, which does not exist yet.
    folder: Path
    environment: dict[str, Any]
    variables: dict[str, Any]
    log: Callable[[dict[str, Any]], None]
    # The latest `run` and `dataset` that earlier stages gave.
    latest: dict[str, Any] = field(default_factory=dict)

    def take(self, flags: dict[str, Any], name: str) -> Any:
        found = flags.pop(name, None) or self.latest.get(name)
        if found is None:
            raise UserError(
                f"the stage {self.folder.name} needs `{name}`, or an earlier stage that makes one."
            )
        return found

    @property
    def as_run(self) -> dict[str, Any]:
        return {"log_dir": str(self.folder.parent), "xpid": self.folder.name}


def _train(context: Context, **flags: Any) -> Result:
    return {"run": str(train(**context.environment | context.as_run | flags).path)}


def _collect(context: Context, **flags: Any) -> Result:
    defaults = {"expert": context.latest.get("run"), "out": context.folder}
    store = collect(**context.environment | defaults | flags)
    return {"dataset": store.name, **store.info()}


def _replay(context: Context, **flags: Any) -> Result:
    dataset = context.take(flags, "dataset")
    if flags.get("gif"):
        flags["gif"] = str(context.folder / flags["gif"])
    replay(dataset, **flags)
    return {"gif": flags.get("gif")}


def _feedback(context: Context, **flags: Any) -> Result:
    dataset = open_dataset(context.take(flags, "dataset"), flags.get("split", "train"))
    replay(dataset, **{"feedback": not flags.get("labels")} | flags)
    return {"labels": str(feedback_file(dataset))}


def _imitate(context: Context, **flags: Any) -> Result:
    defaults = {"dataset": context.latest.get("dataset"), **context.as_run}
    return {"run": str(imitate(**context.environment | defaults | flags).path)}


def _eval(context: Context, **flags: Any) -> Result:
    load_named_plugins(flags)
    if not flags.keys() & {"xpid", "prefix"}:
        run = Path(context.take(flags, "run"))
        flags = {"base_path": str(run.parent), "xpid": run.name} | flags
        folder = RunFolder.under(flags["base_path"], run.name)
        flags = _changes_to_play_in(context.environment, folder) | flags
    elif "run" in flags:
        raise UserError("give `run`, or else `xpid` or `prefix`.")
    env_name = context.environment.get("env_name")
    if env_name and not flags.keys() & {"benchmark", "levels", "cvar"}:
        flags.setdefault("env_names", env_name)
    defaults = {"result_path": str(context.folder), "accumulator": "mean"}
    table, means = run_eval(build(EvalSettings, defaults | flags))
    by_kind: dict[str, list[float]] = {}
    for name, values in means.items():
        by_kind.setdefault(name if name.startswith("cvar") else name.partition(":")[0], []).extend(
            values
        )
    return {
        "table": str(table),
        **{kind: sum(scores) / len(scores) for kind, scores in by_kind.items()},
    }


def _changes_to_play_in(environment: dict[str, Any], run: RunFolder) -> dict[str, Any]:
    """The flags with which `eval` plays a run in the pipeline's environment."""
    stored = run.settings()
    sections = environment_sections()
    unplayed = {"env_name", *(name for section in sections for name in section.training_only)}
    changes = {}
    for name in sorted(environment.keys() - unplayed):
        value = parse_value(name, environment[name], sections)
        if value == stored.get(name):
            continue
        if name not in EvalSettings.blocks:
            raise UserError(
                f"eval cannot change a run's {name}, which is {stored.get(name)}, to the "
                f"pipeline's {value}. Set it in the stages that need it, not in `environment`."
            )
        changes[name] = value
    return changes


@dataclass(frozen=True)
class Kind:
    function: Callable[..., Result]
    sections: Callable[[], Sequence[type[Section]]]
    more_keys: Sequence[str] = ()


KINDS = {
    "train": Kind(_train, train_sections),
    "collect": Kind(_collect, lambda: [CollectSettings, *environment_sections()]),
    "replay": Kind(_replay, lambda: [ViewSettings], ["dataset"]),
    "feedback": Kind(_feedback, lambda: [ViewSettings], ["dataset"]),
    "imitate": Kind(_imitate, lambda: [EpochSettings, *train_sections()]),
    "eval": Kind(_eval, lambda: [EvalSettings], ["run"]),
}
