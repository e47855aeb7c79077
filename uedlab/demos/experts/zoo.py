"""What RL Zoo keeps with a Stable-Baselines3 model, in a log folder or on the hub."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from uedlab.demos.episodes import damage_explained
from uedlab.demos.formats.hugging_face import HUB
from uedlab.util.errors import UserError, needs_extra, warn
from uedlab.util.readers import read_text

_STATISTICS = ("vec_normalize.pkl", "vecnormalize.pkl")
_CONFIG, _ARGUMENTS, _KEYWORDS = "config.yml", "args.yml", "env_kwargs.yml"
_NAMES = (*_STATISTICS, _CONFIG, _ARGUMENTS, _KEYWORDS)


@dataclass(frozen=True)
class SavedModel:
    """A model's file, and what stood between it and its environment in training."""

    path: Path
    # A pickled `VecNormalize`.
    statistics: Path | None
    frame_stack: int
    # `env_name` and `env_kwargs`, as far as they are known.
    environment: Mapping[str, Any]


def on_disk(path: Path) -> SavedModel:
    """The model at `path`, with the files beside it or in the Zoo's folder named after the env."""
    places = [path.parent, *_zoo_folder(path)]
    files = {name: one / name for one in places for name in _NAMES if (one / name).is_file()}
    if len(places) > 1 and (places[1] / _STATISTICS[1]).is_file():
        files.pop(_STATISTICS[0], None)
    # SB3's `CheckpointCallback` saves the statistics of each checkpoint.
    own = path.with_name(re.sub(r"_(\d+_steps)\.zip$", r"_vecnormalize_\1.pkl", path.name))
    if own != path and own.is_file():
        files[_STATISTICS[0]] = own
    if files.keys().isdisjoint(_STATISTICS):
        for other in sorted(path.parent.glob("*[Nn]orm*.pkl"))[:1]:
            warn(f"{other} is not applied. If it normalises {path.name}, name it {_STATISTICS[0]}.")
    return _read(path, files)


def _zoo_folder(path: Path) -> list[Path]:
    """`<env>/` serves `<env>.zip`, and the best model and the checkpoints beside that."""
    marks = (_STATISTICS[1], _CONFIG, _ARGUMENTS)
    found = sorted({file.parent for mark in marks for file in path.parent.glob(f"*/{mark}")})
    if (own := path.with_suffix("")) in found:
        return [own]
    is_checkpoint = re.fullmatch(r"best_model|rl_model_\d+_steps", path.stem)
    found = [
        folder
        for folder in found
        if re.search(r"-v\d+$", folder.name)
        and not any(folder.glob("*.zip"))
        and (is_checkpoint or not folder.with_name(f"{folder.name}.zip").exists())
    ]
    if len(found) > 1:
        raise UserError(
            f"{path} may take its settings and normalisation from {' or '.join(map(str, found))}. "
            "Name the model after the right folder."
        )
    return found


def on_hub(name: str) -> SavedModel:
    """The repo `owner/x` holds `x.zip`, with the other files beside it."""
    repo = name.removeprefix(HUB)
    with needs_extra("an expert from the hub", "huggingface_hub"):
        import huggingface_hub as hub
    with damage_explained(f"the hub repo {repo}"):
        path = Path(hub.hf_hub_download(repo, f"{Path(repo).name}.zip"))
    files = {}
    for file in _NAMES:
        with damage_explained(f"{file} of the hub repo {repo}, which may change the model's input"):
            try:
                files[file] = Path(hub.hf_hub_download(repo, file))
            except hub.errors.LocalEntryNotFoundError:
                # The hub did not answer, but the cache may remember that there is no such file.
                if hub.try_to_load_from_cache(repo, file) is None:
                    raise
            except hub.errors.EntryNotFoundError:
                continue
    return _read(path, files)


def _read(path: Path, files: Mapping[str, Path]) -> SavedModel:
    config, arguments, keywords = (
        _mapping_in(files[name]) if name in files else {}
        for name in (_CONFIG, _ARGUMENTS, _KEYWORDS)
    )
    statistics = next((files[name] for name in _STATISTICS if name in files), None)
    if "normalize" in config and not _normalises_observations(config["normalize"]):
        statistics = None
    elif "normalize" in config and not statistics:
        raise UserError(
            f"{files[_CONFIG]} sets normalize, but the model's {_STATISTICS[1]} is missing. "
            "Without that normalisation it would act on the wrong numbers."
        )
    wrappers = [key for key in ("env_wrapper", "vec_env_wrapper") if config.get(key)]
    for key in wrappers:
        warn(
            f"the model was trained with the {key} {config[key]}, which is not applied. Give an "
            "--env_name that includes it; see `uedlab.register_env`."
        )
    if not isinstance(frame_stack := config.get("frame_stack") or 1, int) or frame_stack < 1:
        raise UserError(f"{files[_CONFIG]}: frame_stack must be a count, not {frame_stack!r}.")
    with damage_explained(f"the env_kwargs of {path}"):
        keywords = dict(keywords or arguments.get("env_kwargs") or config.get("env_kwargs") or {})
    keywords.pop("render_mode", None)
    # Without its wrappers the stored id is another environment, so the user must name one.
    environment = {"env_name": None if wrappers else arguments.get("env"), "env_kwargs": keywords}
    return SavedModel(path, statistics, frame_stack, {k: v for k, v in environment.items() if v})


def _normalises_observations(normalize: Any) -> bool:
    """The Zoo takes a flag, a mapping, or Python text that gives a mapping."""
    return bool(normalize) and not re.search(r"norm_obs\W+False", str(normalize))


@dataclass(frozen=True)
class _Unbuilt:
    """Stands for a Python object that a YAML file names."""

    name: str


class _Loader(yaml.SafeLoader):
    """The Zoo dumps Python objects. Containers are read, and nothing is imported or called."""

    def python_object(self, kind: str, node: Any) -> Any:
        if kind == "tuple":
            return self.construct_sequence(node, deep=True)
        if kind == "object/apply:collections.OrderedDict":
            return dict(*self.construct_sequence(node, deep=True))
        return _Unbuilt(kind.partition(":")[2])


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _Loader.python_object)


def _mapping_in(path: Path) -> dict[str, Any]:
    with damage_explained(str(path)):
        content = yaml.load(read_text(path), _Loader)
    return content if isinstance(content, dict) else {}
