"""Hugging Face `datasets`: a repo, a saved folder or a Parquet file, one step a row."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from uedlab.demos.episodes import Episodes
from uedlab.demos.formats.steps import COLUMNS, SEED, StepRows, rows_of
from uedlab.util.errors import UserError, needs_extra, unknown

HUB = "hf://"
_ROWS_AT_ONCE = 200


def _datasets() -> Any:
    with needs_extra("a Hugging Face dataset", "datasets"):
        import datasets
    return datasets


class HuggingFaceRows(StepRows):
    format = "hf"

    def __init__(self, table: Any, name: str, folder: Path, split: str | None = None) -> None:
        """`split` says which of several it is, or chooses one if `table` holds them all."""
        if isinstance(table, dict):
            if split not in table:
                raise unknown("split", str(split), table)
            table = table[split]
        self.split = split
        missing = [column for column in COLUMNS if column not in table.column_names]
        if missing:
            raise UserError(f"{name} has no column {' or '.join(missing)}.")
        kept = [column for column in (*COLUMNS, SEED) if column in table.column_names]
        self._table = table.select_columns(kept).with_format(None)
        scalars = self._table.select_columns(list(COLUMNS[2:])).with_format("arrow")[:]
        super().__init__(name, folder, *(scalars[column].to_numpy() for column in COLUMNS[:1:-1]))

    def columns(self, index: int, rows: slice) -> Mapping[str, Any]:
        return self._table[rows]


def holds(path: Path) -> bool:
    marks = ("state.json", "dataset_dict.json")
    return path.suffix.lower() == ".parquet" or any((path / mark).is_file() for mark in marks)


def from_disk(path: Path, split: str) -> HuggingFaceRows:
    if path.is_file():
        return HuggingFaceRows(_datasets().Dataset.from_parquet(str(path)), str(path), path.parent)
    table = _datasets().load_from_disk(str(path))
    return HuggingFaceRows(table, str(path), path, split if isinstance(table, dict) else None)


def from_hub(name: str, split: str) -> HuggingFaceRows:
    table = _datasets().load_dataset(name.removeprefix(HUB), split=split)
    return HuggingFaceRows(table, name, Path.cwd(), split)


def write(source: Episodes, path: Path) -> None:
    datasets = _datasets()
    with TemporaryDirectory(dir=path.parent) as cache:
        table = datasets.Dataset.from_generator(
            lambda: rows_of(source),
            cache_dir=cache,
            fingerprint="rows",
            writer_batch_size=_ROWS_AT_ONCE,
        )
        table.save_to_disk(str(path))
