"""Everything that a run writes for people to read."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.runs.events import EventFile, trim_events
from uedlab.runs.folder import RunFolder
from uedlab.runs.top_levels import drop_snapshots_after
from uedlab.runs.wandb_mirror import WandbMirror
from uedlab.runs.written import ANY_REDO, remove_from_run, write_in_run
from uedlab.util.files import append, log_message, write_text
from uedlab.util.images import image_grid
from uedlab.util.readers import in_file, read_text
from uedlab.util.tables import csv_rows

_HEADER_MARK = "# "
_MAX_BYTES = 2**30
_SCREENSHOT = re.compile(rf"update(\d+)(-replay(True|False)-n_edits\d+)?{ANY_REDO}\.(png|csv)")
Row = dict[str, float | None]


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    """Rows as CSV."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def as_text_cell(text: str) -> str:
    """A user's text, marked so that a spreadsheet never runs it as a formula."""
    return f"'{text}" if text.startswith(tuple("=+-@\t\r")) else text


def whole_rows(path: Path) -> list[list[str]]:
    """A log file's rows, but for a last one that is being written or that a crash cut short."""
    text = read_text(path, _MAX_BYTES) if path.is_file() else ""
    # A spreadsheet may have saved it with another delimiter, which then follows the first name.
    delimiter = next((mark for mark in text if mark in ",;\t"), ",")
    with in_file(path):
        return [cells for _, cells in csv_rows(text[: text.rfind("\n") + 1], delimiter)]


def read_table(folder: Path) -> list[dict[str, str]]:
    """The whole rows of a run's `logs.csv`, by column."""
    rows = whole_rows(folder / "logs.csv")
    names = [name.removeprefix(_HEADER_MARK) for name in rows[0]] if rows else []
    return [dict(zip(names, cells + [""] * len(names), strict=False)) for cells in rows[1:]]


class Table:
    """Appends rows. A new column rewrites the file, so the header always names every column."""

    def __init__(self, folder: Path, keep_rows: int) -> None:
        self._folder = folder
        self._path = folder / "logs.csv"
        kept = [row for row in read_table(folder) if int(row["_tick"]) < keep_rows]
        self.last_kept = next((row for row in kept if int(row["_tick"]) == keep_rows - 1), {})
        self._columns: list[str] = []
        self._rewrite(kept, list(kept[0]) if kept else [])

    def append(self, row: Mapping[str, Any]) -> None:
        added = [name for name in row if name not in self._columns]
        if added:
            self._rewrite(read_table(self._folder), self._columns + added)
        append(self._path, csv_text([[row.get(name) for name in self._columns]]).encode())

    def clear_in_last_row(self, columns: Collection[str]) -> None:
        if columns and (rows := read_table(self._folder)):
            rows[-1] |= dict.fromkeys(columns, "")
            self._rewrite(rows, self._columns)

    def sync(self) -> None:
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _rewrite(self, rows: list[dict[str, str]], columns: list[str]) -> None:
        self._columns = columns
        header = csv_text([columns]) if columns else ""
        body = csv_text([row.get(name) for name in columns] for row in rows)
        write_text(self._path, header and _HEADER_MARK + header + body)
        write_text(self._folder / "fields.csv", header)


class Logs:
    """Opening them drops whatever was written after the given row, step and cycle."""

    def __init__(
        self,
        folder: RunFolder,
        rows: int,
        steps: int,
        cycles: int,
        mirror: WandbMirror | None = None,
    ) -> None:
        self.folder = folder
        self._mirror = mirror
        drop_snapshots_after(folder, cycles)
        self.table = Table(folder.path, rows)
        trim_events(folder.tensorboard, steps if cycles else -1)
        self._board = EventFile(folder.tensorboard)
        for path in folder.screenshots.glob("update*"):
            match = _SCREENSHOT.fullmatch(path.name)
            if match and int(match[1]) >= cycles:
                remove_from_run(folder.path, path)

    def row(
        self,
        row: Mapping[str, float | None],
        steps: int,
        unplotted: Collection[str],
        histograms: Mapping[str, np.ndarray],
    ) -> None:
        self.table.append(row)
        plotted = {k: v for k, v in row.items() if v is not None and k not in unplotted}
        tagged = {name.replace(":", "/"): float(value) for name, value in plotted.items()}
        self._board.scalars(tagged, steps)
        for tag, values in histograms.items():
            self._board.histogram(tag, values, steps)
        if self._mirror:
            self._mirror.row(tagged, histograms)

    def pictures(self, pictures: Sequence[np.ndarray], cycle: int, label: str, steps: int) -> None:
        grid = image_grid(pictures)
        grid.save(png := io.BytesIO(), "PNG")
        path = self.folder.screenshots / f"update{cycle}{label}.png"
        write_in_run(self.folder.path, path, png.getvalue())
        self._board.picture("levels", png.getvalue(), grid.size, steps)
        if self._mirror:
            self._mirror.picture("levels", grid, steps)

    def level_table(self, columns: Mapping[str, np.ndarray], cycle: int, label: str) -> None:
        rows = [list(columns), *zip(*(column.tolist() for column in columns.values()), strict=True)]
        path = self.folder.screenshots / f"update{cycle}{label}.csv"
        write_in_run(self.folder.path, path, csv_text(rows).encode())

    def message(self, text: str, show: bool = True) -> None:
        log_message(self.folder.path, text, show)

    def sync(self) -> None:
        """Call before a checkpoint, which counts on these rows being there."""
        self.table.sync()
