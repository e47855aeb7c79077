"""Reading an eval CSV, ours or dcd's, perhaps after a spreadsheet has saved it."""

from pathlib import Path

import numpy as np

from uedlab.evaluation.reports.curves import number
from uedlab.util.errors import UserError
from uedlab.util.readers import csv_rows, read_text

ROW_KINDS = ("solved_rate:", "test_returns:", "cvar:")
_MAX_BYTES = 2**28


def has_means(rows: dict[str, np.ndarray]) -> bool:
    """Whether its columns are runs. Otherwise they are episodes."""
    return any(not name.startswith("test_returns:") for name in rows)


def read_eval_table(path: Path) -> dict[str, np.ndarray]:
    text = read_text(path, _MAX_BYTES)
    try:
        return _rows_of(text)
    except UserError as error:
        raise UserError(f"{path}, {error}") from None


def _rows_of(text: str) -> dict[str, np.ndarray]:
    rows: dict[str, np.ndarray] = {}
    for line, cells in csv_rows(text):
        name, *numbers = [*filter(None, cells)] or [""]
        if not name.startswith(ROW_KINDS):
            continue
        values = np.array([*map(number, numbers)])
        if not (len(values) and np.isfinite(values).all()):
            raise UserError(f"line {line}: expected numbers after {name}.")
        if name in rows or any(len(values) != len(other) for other in rows.values()):
            raise UserError(f"line {line}: the row is repeated, or unlike those above in length.")
        rows[name] = values
    return rows
