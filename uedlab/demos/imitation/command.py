"""`uedlab imitate`: `train`, in the environment that the dataset or the expert comes from."""

from collections.abc import Mapping
from typing import Any

from uedlab.arguments import RunSettings
from uedlab.config.layers import read_settings
from uedlab.demos.environment import environment_for
from uedlab.demos.episodes import Episodes
from uedlab.demos.experts.catalog import experts
from uedlab.demos.experts.choosing import HUMAN, choose
from uedlab.demos.formats import open_dataset, place_of
from uedlab.demos.settings import (
    EpochSettings,
    ExpertSettings,
    ImitationSettings,
    load_named_plugins,
)
from uedlab.runs.folder import PRETRAINED, RunFolder
from uedlab.runs.identity import train_sections
from uedlab.training.loop import Run, train
from uedlab.training.resuming import run_to_resume
from uedlab.util.errors import UserError
from uedlab.util.files import expand
from uedlab.util.sections import build


def imitate(dataset: Any = None, **flags: Any) -> Run:
    """Train a student by behavioural cloning or, with an `expert`, by DAgger.

    Args:
        dataset: A dataset on disk or on the hub, by its name or as `open_dataset` gave it.
        **flags: The flags of `uedlab train`, and `epochs`.

    Returns:
        The run, as `train` does.
    """
    load_named_plugins(flags)
    epochs = build(EpochSettings, flags).epochs
    if epochs:
        flags["max_student_updates"] = epochs
    flags.pop("epochs", None)
    if isinstance(dataset, Episodes):
        flags = ({"split": dataset.split} if dataset.split else {}) | flags
        dataset = dataset.name
    if dataset is not None:
        flags["dataset"] = build(ImitationSettings, {"dataset": dataset}).dataset
    asked = (
        read_settings(expand(flags["config"]), train_sections()) if flags.get("config") else {}
    ) | flags
    flags |= _with_whole_paths(asked)
    method = str(asked.get("method") or ("dagger" if asked.get("expert") else "bc")).lower()
    if build(RunSettings, asked).checkpoint and not (asked.get("dataset") or asked.get("expert")):
        return train(**flags)
    if method not in ("bc", "dagger"):
        raise UserError(f"imitate takes --method bc or dagger. For {method}, use `uedlab train`.")
    if not asked.get(needed := "dataset" if method == "bc" else "expert"):
        raise UserError(f"--method {method} needs --{needed}.")
    given: dict[str, Any] = {
        name: asked[name] for name in ("env_kwargs", "max_episode_steps") if name in asked
    }
    environment = environment_for(asked.get("env_name"), given, _origin(asked))
    inherited = {name: value for name, value in environment.items() if name not in asked}
    return train(**inherited | flags | {"method": method})


def _with_whole_paths(asked: Mapping[str, Any]) -> dict[str, str]:
    """So that the run resumes from any folder. One that resumes keeps the spelling it has."""
    options = build(ImitationSettings, asked)
    expert = build(ExpertSettings, asked).expert
    named = {"dataset": options.dataset, "labels": options.labels}
    if expert not in ("random", "oracle", HUMAN, *experts):
        named["expert"] = expert
    run = build(RunSettings, asked)
    resumed = run_to_resume(run) if run.checkpoint else None
    stored = resumed.read_meta()["args"] if resumed else {}
    paths = {}
    for flag, name in named.items():
        if name and name != stored.get(flag):
            path = place_of(name) if flag == "dataset" else expand(name)
            if (
                flag == "expert"
                and RunFolder.is_meant_by(name, run.log_dir)
                and not name.startswith(PRETRAINED)
            ):
                # The link `latest` is about to point to the new run.
                paths[flag] = str(RunFolder.found(name, run.log_dir).path)
            elif path.exists() or path.with_name(f"{path.name}.zip").exists():
                paths[flag] = str(path)
    return paths


def _origin(asked: Mapping[str, Any]) -> Mapping[str, Any]:
    options = build(ImitationSettings, asked)
    if options.dataset:
        known = open_dataset(options.dataset, options.split).environment_for(asked)
        if known:
            return known
    if asked.get("expert") not in (None, HUMAN):
        return choose(
            asked["expert"], build(ExpertSettings, asked), build(RunSettings, asked).log_dir
        ).environment
    return {}
