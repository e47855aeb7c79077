"""Opening a dataset in any format, and writing it in another."""

import os
from pathlib import Path
from typing import Any

from uedlab.demos import store
from uedlab.demos.episodes import Episodes, damage_explained
from uedlab.demos.formats import hugging_face, jsonl, minari, npz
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


def open_dataset(source: Any, split: str = "train") -> Episodes:
    """A path in any format, `minari:ID`, `hf://OWNER/NAME`, or a Hugging Face `Dataset`."""
    if isinstance(source, Episodes):
        return source
    with damage_explained(str(source)):
        if not isinstance(source, str | os.PathLike):
            return hugging_face.HuggingFaceRows(source, "the Hugging Face dataset", Path.cwd())
        if str(source).startswith(hugging_face.HUB):
            return hugging_face.from_hub(str(source), split)
        path = location(source)
        if not path.exists() and (by_id := minari.root() / source).exists():
            path = by_id
        return _open(path, split)


def location(source: Any) -> Path:
    if (name := os.fspath(source)).startswith(minari.PREFIX):
        return minari.root() / name.removeprefix(minari.PREFIX)
    return expand(name)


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


def convert(source: Any, out: Any, format: str | None = None, split: str = "train") -> Path:
    """Without a `format`, the name decides: `.npz`, `.jsonl`, `minari:ID`, and otherwise ours."""
    path = location(out)
    by_name = (
        "minari" if str(out).startswith(minari.PREFIX) else _BY_SUFFIX.get(path.suffix.lower())
    )
    if (format := format or by_name or "uedlab") not in _WRITERS:
        raise unknown("format", format, _WRITERS)
    if format in ("npz", "jsonl") and by_name != format:
        raise UserError(f"the name {path.name} should end in .{format}.")
    if not len(episodes := open_dataset(source, split)):
        raise UserError(f"{episodes.name} holds no episode.")
    with staged(path) as draft:
        _WRITERS[format](episodes, draft)
        if format == "minari":
            minari.name_after(draft, path)
    if format not in ("uedlab", "minari") and episodes.format in ("uedlab", "minari"):
        warn(f"{format} has no place for last observations, end flags, levels or frames.")
    if format == "minari" and (first := episodes[0]).num_observations == len(first):
        warn("the source lacks last observations: each episode repeats one, and ends truncated.")
    return path
