"""Reading an eval CSV, ours or dcd's, perhaps after a spreadsheet has saved it."""

import re
from pathlib import Path

import numpy as np

from uedlab.reports.curves import number
from uedlab.util.errors import UserError
from uedlab.util.readers import csv_table, in_file, read_text

ROW_KINDS = ("solved_rate:", "test_returns:", "cvar:")
_MAX_BYTES = 2**28
_SUMMARY = re.compile(
    r"\b(mean|average|avg|median|iqm|std|stdev|stddev|sd|se|sem|stderr|var|ci|min|max|sum|total)\b"
)


def has_means(rows: dict[str, np.ndarray]) -> bool:
    """Whether its columns are runs. Otherwise they are episodes."""
    return any(not name.startswith("test_returns:") for name in rows)


def read_eval_table(path: Path) -> dict[str, np.ndarray]:
    """Each row's values by its name, without the columns of notes or summaries that people add."""
    text = read_text(path, _MAX_BYTES)
    with in_file(path):
        return _rows_of(text)


def _rows_of(text: str) -> dict[str, np.ndarray]:
    header, lines = csv_table(text, lambda names: "metric" in names or _counts_columns(names))
    named = [
        (line, cells, start)
        for line, cells in lines
        for start, cell in enumerate(cells)
        if cell.startswith(ROW_KINDS)
    ]
    width = max((len(cells) for _, cells, _ in named), default=0)
    table = [cells + [""] * (width - len(cells)) for _, cells, _ in named]
    first = min((start for *_, start in named), default=0) + 1
    columns = _value_columns(header, table, range(first, width))
    rows: dict[str, np.ndarray] = {}
    for (line, _, start), cells in zip(named, table, strict=True):
        name, written = cells[start], [cells[index] for index in columns]
        if name.startswith("solved_rate:") and not any(written):  # it has no success test
            continue
        values = np.array([*map(_value, written)])
        if not (len(values) and np.isfinite(values).all()):
            found = next(
                (c for c, v in zip(written, values, strict=True) if not np.isfinite(v)), ""
            )
            raise UserError(f"line {line}: expected numbers after {name}, not {found!r}.")
        if name in rows:
            raise UserError(f"line {line}: the row {name} is repeated.")
        rows[name] = values
    return rows


def _counts_columns(names: list[str]) -> bool:
    return names[1:3] == ["0", "1"] and not names[0].startswith(ROW_KINDS)


def _value(cell: str) -> float:
    return number(cell[:-1]) / 100 if cell.endswith("%") else number(cell)


def _value_columns(header: list[str], table: list[list[str]], among: range) -> list[int]:
    if not header:
        return [index for index in among if any(cells[index] for cells in table)]
    numbered = [index for index in among if np.isfinite(number(header[index]))]
    others = [
        index
        for index in among
        if index not in numbered
        and not _SUMMARY.search(header[index].replace("_", " "))
        and any(np.isfinite(_value(cells[index])) for cells in table)
    ]
    if numbered and others:
        raise UserError(
            f"is column {others[0] + 1}, {header[others[0]]!r}, a run? "
            "Number it like the others, or delete it."
        )
    return numbered or others
