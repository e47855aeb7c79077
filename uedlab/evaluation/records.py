"""An evaluation's CSV, and the record beside it of which runs it holds and how they played."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from uedlab.compat.migrations import settings_of_version_1
from uedlab.evaluation.conditions import Conditions
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.students import Student
from uedlab.evaluation.trials import level_files
from uedlab.runs.folder import PRETRAINED, RunFolder, require_known_version
from uedlab.runs.logs import csv_text
from uedlab.runs.policy import Policy
from uedlab.util.credentials import masked
from uedlab.util.errors import UserError
from uedlab.util.files import MAX_NAME_BYTES, expand, fitted, make_folder, write_text
from uedlab.util.readers import read_text

FORMAT_VERSION = 2
_PROTOCOL = (
    *("model_tar", "model_name", "env_names", "benchmark", "levels", "num_episodes"),
    *("deterministic", "seed", "cvar", "cvar_alphas", "cvar_num_levels", "cvar_num_episodes"),
)
# The first records lack these.
_OPTIONAL = dict.fromkeys(("expert_return", "level_files", "level_ranges", "env_kwargs"))
# By a CSV row's name.
Rows = dict[str, list[float]]


def protocol_of(options: EvalSettings) -> dict[str, Any]:
    """What must be the same for an evaluation to stand for another, level files' text included."""
    protocol = {name: getattr(options, name) for name in _PROTOCOL}
    return protocol | {
        "model_tar": options.model_tar.removesuffix(".tar"),
        "expert_return": options.expert_return,
        "level_ranges": options.level_ranges,
        **masked({"env_kwargs": options.env_kwargs}),
        "level_files": options.levels and _digest_of_files(expand(options.levels)),
    }


def _digest_of_files(path: Path) -> str:
    texts = {file.stem: read_text(file) for file in level_files(path) if file.exists()}
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:16]


def save_record(
    table: Path,
    options: EvalSettings,
    runs: Sequence[RunFolder],
    policies: Sequence[Policy],
    means: Mapping[str, Sequence[float]],
    details: Sequence[Mapping[str, Any]] = (),
) -> None:
    """Paths are relative, so that runs and results can be moved together.

    `details` has each run's `finished`, `settings`, `weights` and `conditions`. A reader must do
    without them, since the first records have none.
    """
    entries = [
        {
            "path": os.path.relpath(run.path, table.parent.resolve()),
            "date_start": run.read_meta().get("date_start"),
            "cycles": policy.counters.cycles if policy.counters else None,
            "means": {name: values[index] for name, values in means.items()},
            **(details[index] if details else {}),
        }
        for index, (run, policy) in enumerate(zip(runs, policies, strict=True))
    ]
    record = {"format_version": FORMAT_VERSION, "protocol": protocol_of(options), "runs": entries}
    write_text(table.with_suffix(".json"), json.dumps(record, indent=2) + "\n")


def load_record(table: Path) -> dict[str, Any] | None:
    """None for a CSV without one, such as dcd's."""
    path = table.with_suffix(".json")
    if not path.is_file():
        return None
    try:
        record = masked(json.loads(read_text(path, path.stat().st_size)))
        require_known_version(record["format_version"], FORMAT_VERSION, path)
        protocol = _OPTIONAL | record["protocol"]
        record["protocol"] = {name: protocol[name] for name in (*_PROTOCOL, *_OPTIONAL)}
        for run in record["runs"]:
            run["path"] = (table.parent.resolve() / run["path"]).resolve()
            run["means"] = {name: float(value) for name, value in run["means"].items()}
            run["settings"] = dict(run.get("settings", {}))
            if record["format_version"] == 1:
                run["settings"] = settings_of_version_1(run["settings"])
            run["conditions"] = {row: dict(own) for row, own in run.get("conditions", {}).items()}
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{path} is damaged. Evaluate again, or delete it.") from None
    return record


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
    folder = result_folder(options)
    names = names_for(run_name, end, ".json")
    while True:
        record = folder / next(names)
        table = record.with_suffix(".csv")
        if not (table.exists() or worst_case_folder(table).exists()):
            with suppress(FileExistsError):
                record.touch(exist_ok=False)
                return table
