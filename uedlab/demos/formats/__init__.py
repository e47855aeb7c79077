"""Opening a dataset in any format, and writing it in another."""

import os
from pathlib import Path
from typing import Any

from uedlab.demos import store
from uedlab.demos.episodes import Episodes, damage_explained
from uedlab.demos.feedback import FILE_NAME, copy_labels
from uedlab.demos.formats import hugging_face, jsonl, minari, npz
from uedlab.demos.settings import load_named_plugins
from uedlab.util.errors import UserError, unknown, warn
from uedlab.util.files import expand, staged

_WRITERS = {
    "uedlab": store.write,
    "minari": minari.write,
    "npz": npz.write,
    "jsonl": jsonl.write,
    "hf": hugging_face.write,
}
_BY_SUFFIX = {".npz": "npz", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl"}


def open_dataset(source: Any, split: str = "train", *, plugin: Any = None) -> Episodes:
    """Open a dataset in any format. Its episodes are read when they are asked for.

    Args:
        source: A path, `minari:ID`, `hf://OWNER/NAME`, or a Hugging Face dataset.
        split: Which split of a Hugging Face dataset.
        plugin: A module or `.py` file to import first, or a list of them.

    Returns:
        A sequence of `Demonstration`s, with `returns`, `lengths` and `info()`.
    """
    load_named_plugins({"plugin": plugin})
    episodes = source if isinstance(source, Episodes) else _found(source, split)
    if split not in ("train", episodes.split):
        warn(f"--split {split} has no effect on {episodes.name}.")
    return episodes


def _found(source: Any, split: str) -> Episodes:
    with damage_explained(str(source)):
        if not isinstance(source, str | os.PathLike):
            name = "the Hugging Face dataset"
            chosen = split if isinstance(source, dict) else None
            return hugging_face.HuggingFaceRows(source, name, Path.cwd(), chosen)
        if str(source).startswith(hugging_face.HUB):
            return hugging_face.from_hub(str(source), split)
        return _open(place_of(source), split)


def location(source: Any) -> Path:
    name = os.fspath(source)
    if name.startswith(minari.PREFIX):
        return minari.root() / name.removeprefix(minari.PREFIX)
    return expand(name)


def place_of(source: Any) -> Path:
    """Where a dataset is read from. A Minari id needs no prefix for that."""
    path = location(source)
    if not path.exists() and (by_id := minari.root() / source).exists():
        return by_id
    return path


def _open(path: Path, split: str) -> Episodes:
    kind = _BY_SUFFIX.get(path.suffix.lower())
    if not path.exists():
        raise UserError(f"there is no dataset at {path}.")
    if (path / store.HEADER).is_file():
        return store.Store(path)
    for data in (path / "data", path):
        if (data / minari.HEADER).is_file():
            return minari.MinariEpisodes(data)
    if hugging_face.holds(path):
        return hugging_face.from_disk(path, split)
    if kind and path.is_file():
        return npz.NpzEpisodes(path) if kind == "npz" else jsonl.JsonLines(path)
    raise UserError(
        f"{path} is not a dataset: a folder of ours, Minari's or Hugging Face's, or an .npz, "
        ".jsonl or .parquet file."
    )


def convert(
    source: Any, out: Any, format: str | None = None, split: str = "train", *, plugin: Any = None
) -> Path:
    """Write a dataset and its labels in another format. `out` appears only once it is whole.

    Args:
        source: Anything that `open_dataset` takes.
        out: A new file or folder, or `minari:ID`.
        format: `uedlab`, `minari`, `npz`, `jsonl` or `hf`. By default the name of `out` decides.
        split: Which split of a Hugging Face dataset.
        plugin: A module or `.py` file to import first, or a list of them.

    Returns:
        The new dataset's path.
    """
    path = location(out)
    by_name = (
        "minari" if str(out).startswith(minari.PREFIX) else _BY_SUFFIX.get(path.suffix.lower())
    )
    format = (format or by_name or "uedlab").lower()
    if format not in _WRITERS:
        raise unknown("format", format, _WRITERS)
    if format in ("npz", "jsonl") and by_name != format:
        raise UserError(f"the name {path.name} should end in .{format}.")
    episodes = open_dataset(source, split, plugin=plugin)
    if not len(episodes):
        raise UserError(f"{episodes.name} holds no episode.")
    with staged(path) as draft:
        _WRITERS[format](episodes, draft)
        if format == "minari":
            minari.name_after(draft, path)
        inside = draft / "data" if format == "minari" else draft
        beside = path.with_name(f"{path.name}.{FILE_NAME}")
        copy_labels(episodes, inside / FILE_NAME if draft.is_dir() else beside)
    if format not in ("uedlab", "minari") and episodes.format in ("uedlab", "minari"):
        warn(f"{format} has no place for last observations, end flags, levels or frames.")
    if format == "minari" and (first := episodes[0]).num_observations == len(first):
        warn("the source lacks last observations: each episode repeats one, and ends truncated.")
    return path
