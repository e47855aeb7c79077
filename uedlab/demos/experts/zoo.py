"""What RL Zoo keeps with a Stable-Baselines3 model, in a log folder or on the hub."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from uedlab.demos.episodes import damage_explained
from uedlab.demos.formats.hugging_face import HUB
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.readers import read_text

_STATISTICS = ("vec_normalize.pkl", "vecnormalize.pkl")
_CONFIG = "config.yml"
_ARGUMENTS = "args.yml"
_KEYWORDS = "env_kwargs.yml"
_ONLY_WATCH = re.compile(r"\b(Monitor|VecMonitor|RecordEpisodeStatistics|VecCheckNan)\b")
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
    # The wrappers that changed what it saw or did. They are never imported.
    wrappers: list[str]
    # The id that they wrapped, if it is known.
    wrapped_id: str | None
    # Whether a config of the Zoo's says how its observations were normalised.
    has_config: bool


def on_disk(path: Path) -> SavedModel:
    """The model at `path`, with the files beside it or in the Zoo's folder named after the env."""
    places = [path.parent, *_zoo_folder(path)]
    files = {
        name: folder / name for folder in places for name in _NAMES if (folder / name).is_file()
    }
    if len(places) > 1 and (places[1] / _STATISTICS[1]).is_file():
        files.pop(_STATISTICS[0], None)
    # SB3's `CheckpointCallback` saves the statistics of each checkpoint.
    own = path.with_name(re.sub(r"_(\d+_steps)\.zip$", r"_vecnormalize_\1.pkl", path.name))
    if own != path and own.is_file():
        files[_STATISTICS[0]] = own
    if files.keys().isdisjoint(_STATISTICS) and _CONFIG not in files:
        statistics = _named_otherwise(path)
        if statistics:
            files[_STATISTICS[0]] = statistics
    return _read(path, files)


def _named_otherwise(model: Path) -> Path | None:
    """The statistics that are named after the model. Any that are named after none are refused."""
    stems = [file.stem for file in model.parent.glob("*.zip")]
    pickles = [file for file in model.parent.iterdir() if file.suffix in (".pkl", ".pickle", ".p")]
    by_owner: dict[str | None, list[Path]] = {}
    for file in filter(_holds_statistics, sorted(pickles)):
        # As `ppo_stats` for `ppo`. With a number, it would be of some checkpoint.
        owners = [
            stem for stem in stems if re.fullmatch(rf"{re.escape(stem)}([-_.]\D+)?", file.stem)
        ]
        by_owner.setdefault(max(owners, key=len, default=None), []).append(file)
    candidates = by_owner.get(model.stem) or by_owner.get(None)
    if not candidates:
        return None
    if model.stem not in by_owner or len(candidates) > 1:
        raise UserError(
            f"{candidates[0]} holds a VecNormalize, without which {model.name} may act on the "
            f"wrong numbers. If it is this model's, name it {_STATISTICS[0]}; if not, move it away."
        )
    return candidates[0]


def _holds_statistics(file: Path) -> bool:
    """A pickle names its class in its first bytes, so nothing is unpickled."""
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return b"VecNormalize" in content.read(512)


def _zoo_folder(path: Path) -> list[Path]:
    """`<env>/` serves `<env>.zip`, and the best model and the checkpoints beside that."""
    marks = (_STATISTICS[1], _CONFIG, _ARGUMENTS)
    found = sorted({file.parent for mark in marks for file in path.parent.glob(f"*/{mark}")})
    own = path.with_suffix("")
    if own in found:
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
    listed = [config.get(key) or [] for key in ("env_wrapper", "vec_env_wrapper")]
    each = (entry for value in listed for entry in (value if isinstance(value, list) else [value]))
    wrappers = [str(entry) for entry in each if not _ONLY_WATCH.search(str(entry))]
    frame_stack = config.get("frame_stack") or 1
    if not isinstance(frame_stack, int) or frame_stack < 1:
        raise UserError(f"{files[_CONFIG]}: frame_stack must be a count, not {frame_stack!r}.")
    with damage_explained(f"the env_kwargs of {path}"):
        keywords = dict(keywords or arguments.get("env_kwargs") or config.get("env_kwargs") or {})
    keywords.pop("render_mode", None)
    # Without its wrappers the stored id is another environment, so the user must name one.
    environment = {"env_name": None if wrappers else arguments.get("env"), "env_kwargs": keywords}
    known = {name: value for name, value in environment.items() if value}
    return SavedModel(
        path, statistics, frame_stack, known, wrappers, arguments.get("env"), _CONFIG in files
    )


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
