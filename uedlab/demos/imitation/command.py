"""`uedlab imitate`: `train`, in the environment that the dataset or the expert comes from."""

from collections.abc import Mapping
from typing import Any

from uedlab.arguments import RunSettings
from uedlab.demos.environment import environment_for
from uedlab.demos.experts.choosing import choose
from uedlab.demos.formats import location, open_dataset
from uedlab.demos.settings import EpochSettings, ExpertSettings, ImitationSettings
from uedlab.runs.identity import train_sections
from uedlab.training.loop import Run, train
from uedlab.training.presets import read_settings
from uedlab.util.errors import UserError
from uedlab.util.files import expand
from uedlab.util.settings import build


def imitate(dataset: Any = None, **flags: Any) -> Run:
    """Keywords are `train`'s flags, and `epochs`. With an `expert`, the method is DAgger."""
    if epochs := build(EpochSettings, flags).epochs:
        flags["max_student_updates"] = epochs
    flags.pop("epochs", None)
    if dataset is not None:  # by its whole path, so that the run resumes from any folder
        dataset = getattr(dataset, "name", dataset) if hasattr(dataset, "description") else dataset
        flags["dataset"] = str(location(dataset) if location(dataset).exists() else dataset)
    asked = (
        read_settings(expand(flags["config"]), train_sections()) if flags.get("config") else {}
    ) | flags
    method = str(asked.get("method") or ("dagger" if asked.get("expert") else "bc")).lower()
    if build(RunSettings, asked).checkpoint and not (asked.get("dataset") or asked.get("expert")):
        return train(**flags)
    if method not in ("bc", "dagger"):
        raise UserError(f"imitate takes --method bc or dagger. For {method}, use `uedlab train`.")
    if not asked.get(needed := "dataset" if method == "bc" else "expert"):
        raise UserError(f"--method {method} needs --{needed}.")
    environment = environment_for(asked.get("env_name"), {}, _origin(asked))
    inherited = {name: value for name, value in environment.items() if name not in asked}
    return train(**inherited | flags | {"method": method})


def _origin(asked: Mapping[str, Any]) -> Mapping[str, Any]:
    options = build(ImitationSettings, asked)
    if options.dataset and (
        known := open_dataset(options.dataset, options.split).description.environment
    ):
        return known
    if asked.get("expert") not in (None, "human"):
        return choose(
            asked["expert"], build(ExpertSettings, asked), build(RunSettings, asked).log_dir
        ).environment
    return {}
