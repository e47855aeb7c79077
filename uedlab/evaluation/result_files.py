"""Writing an evaluation's CSV and record, under a name that fits and that nothing else has."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from uedlab.arguments import EvalSettings
from uedlab.evaluation.conditions import Conditions
from uedlab.evaluation.records import save_record
from uedlab.evaluation.students import Student
from uedlab.runs.folder import PRETRAINED
from uedlab.runs.table import csv_text
from uedlab.util.files import MAX_NAME_BYTES, expand, fitted, make_folder, write_text

# By a CSV row's name.
Rows = dict[str, list[float]]


def names_for(start: str, end: str, suffix: str) -> Iterator[str]:
    """`<start><end><suffix>`, then with one `_redo` more each time. Long parts are shortened."""
    for repeats in count():
        rest = fitted(end + "_redo" * repeats, MAX_NAME_BYTES - _room_for(start) - len(suffix))
        yield fitted(start, MAX_NAME_BYTES - len(os.fsencode(rest + suffix))) + rest + suffix


def _room_for(start: str) -> int:
    return min(len(os.fsencode(start)), MAX_NAME_BYTES // 2)


def result_folder(options: EvalSettings) -> Path:
    """`--result_path`, made if it is not there."""
    return make_folder(expand(options.result_path), "--result_path")


def worst_case_folder(table: Path) -> Path:
    """Where the worst levels of a CSV's runs go."""
    return table.with_name(f"{table.stem}-cvar")


def write_results(
    options: EvalSettings,
    students: Sequence[Student],
    rows: Rows,
    means: Rows,
    conditions: Sequence[Mapping[str, Conditions]],
) -> Path:
    """Write the CSV and its record.

    Args:
        options: How they were played.
        students: Each with its run.
        rows: The CSV's rows.
        means: One number per student, by row.
        conditions: For each student, what each row was played under.

    Returns:
        The CSV's path.
    """
    table = _claim(options)
    details = [{**s.origin, "conditions": own} for s, own in zip(students, conditions, strict=True)]
    runs = [student.run for student in students if student.run]
    # The record goes first, so that a CSV is never found without it.
    save_record(table, options, runs, [student.policy for student in students], means, details)
    header = ["metric", *range(len(next(iter(rows.values()))))]
    write_text(table, csv_text([header, *([name, *values] for name, values in rows.items())]))
    return table


def _claim(options: EvalSettings) -> Path:
    """Creating the record's file reserves the name, even against another process."""
    run_name = Path(options.prefix or options.xpid).name.replace(PRETRAINED, "pretrained-")
    end = f"-{Path(options.model_tar).name.removesuffix('.tar')}-{options.model_name}"
    folder, names = result_folder(options), names_for(run_name, end, ".json")
    while True:
        record = folder / next(names)
        table = record.with_suffix(".csv")
        if not (table.exists() or worst_case_folder(table).exists()):
            with suppress(FileExistsError):
                record.touch(exist_ok=False)
                return table
