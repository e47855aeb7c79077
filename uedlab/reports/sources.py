"""Finding runs and their evaluations, and checking which belongs to which."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.compat.ids import with_copy_id
from uedlab.evaluation.conditions import listed
from uedlab.evaluation.records import load_record
from uedlab.evaluation.students import with_prefix
from uedlab.reports.reading import ROW_KINDS, has_means, read_eval_table
from uedlab.reports.seeds import Group, Play, Seed, by_setting, distinctly_labelled
from uedlab.reports.settings import ReportSettings
from uedlab.runs.folder import RunFolder
from uedlab.util.errors import UserError
from uedlab.util.files import expand

# A record, and one run's entry in it.
Record = dict[str, Any]
Entry = dict[str, Any]


def gather(
    sources: Sequence[str | Path],
    options: ReportSettings,
    notes: list[str],
    evaluations: Sequence[Path] | None = None,
) -> list[Group]:
    """The runs by setting, with their scores.

    Args:
        sources: Run folders, eval CSVs, or folders of either.
        options: The command's flags.
        notes: Gets what the reader of the report should know.
        evaluations: The runs' eval CSVs. By default all in their folders and in `--result_path`.

    Returns:
        One group for each setting.
    """
    folders, given = _find(sources)
    results = expand(options.result_path)
    if options.result_path != ReportSettings().result_path and not results.is_dir():
        notes.append(f"--result_path {results} is no folder.")
    if evaluations is None:
        nearby = [results, *(RunFolder(path).evaluations for path in folders)]
        evaluations = [table for folder in nearby for table in folder.glob("*.csv")]
    found = {table.resolve() for table in evaluations}
    reader = _Reader(folders, options.model_tar.removesuffix(".tar"), notes)
    # The newest wins.
    for table in sorted(found | given, key=lambda path: (path.stat().st_mtime_ns, path)):
        try:
            reader.read(table, table in given)
        except UserError as error:
            if table in given:
                raise
            notes.append(f"{table.name} is not used: {error}")
    for seed, table, rows in reader.outdated:
        if {*map(with_copy_id, rows)} - {*map(with_copy_id, seed.means)}:
            notes.append(f"{table.name} is not used for {seed.name}, which was replaced since.")
    return distinctly_labelled(by_setting(list(reader.seeds.values()), notes) + reader.alone)


def _find(sources: Sequence[str | Path]) -> tuple[list[Path], set[Path]]:
    runs: list[Path] = []
    tables: list[Path] = []
    for path in map(expand, sources):
        if path.is_file() and path.suffix.lower() == ".csv":
            tables.append(path)
        elif (inside := sorted(path.glob("*/meta.json"))) and not (path / "meta.json").exists():
            runs += [meta.parent for meta in inside]
        elif (inside := list(path.glob("*.csv"))) and not (path / "meta.json").exists():
            tables += inside
        elif path.name != "sweep-logs":
            runs.append(RunFolder.existing(path).path)
    return list(dict.fromkeys(path.resolve() for path in runs)), {path.resolve() for path in tables}


class _Reader:
    """Gives each CSV's scores to the runs that they are of. One without any stands `alone`."""

    def __init__(self, folders: Sequence[Path], checkpoint: str, notes: list[str]) -> None:
        self.seeds = {path: Seed.of(RunFolder(path), checkpoint) for path in folders}
        self.alone: list[Group] = []
        # Rows of an earlier student that had this one's folder.
        self.outdated: list[tuple[Seed, Path, set[str]]] = []
        self._checkpoint = checkpoint
        self._notes = notes

    def read(self, table: Path, is_given: bool) -> None:
        record = load_record(table)
        owners = self._owners(table, record) if record else []
        if record and not (is_given or any(owners)):
            return
        if record and not _agrees(table, record):
            self._notes.append(
                f"{table.name} no longer matches the JSON record beside it, so the record is "
                "ignored, and how its numbers were played is not known."
            )
            record = None
        taken = self._take(record, owners) if record else self._take_by_name(table)
        if is_given and not taken:
            self.alone += self._groups_of(table, record)
        elif is_given and record and not all(owners):
            entries = zip(record["runs"], owners, strict=True)
            others = listed([entry["path"].name for entry, seeds in entries if not seeds])
            self._notes.append(f"Left out of {table.name}, as not among the runs: {others}.")

    def _owners(self, table: Path, record: Record) -> list[list[Seed]]:
        """For each of the record's runs: where it is now, with any copies."""
        protocol = record["protocol"]
        owners = []
        if (protocol["model_tar"], protocol["model_name"]) != (self._checkpoint, "agent"):
            return []
        for entry in record["runs"]:
            owners.append([seed for path, seed in self.seeds.items() if _is_of(entry, path, seed)])
            there = self.seeds.get(entry["path"])
            if there and there not in owners[-1]:
                self.outdated.append((there, table, set(entry["means"])))
        return owners

    def _take(self, record: Record, owners: list[list[Seed]]) -> bool:
        if not any(owners):
            return False
        for entry, seeds in zip(record["runs"], owners, strict=True):
            for seed in seeds:
                caveat = (
                    f"{seed.name} was evaluated at cycle {entry.get('cycles')}, and has trained on "
                    "since."
                )
                is_stale = self._checkpoint == "model" and _has_trained_on(entry, seed)
                _give(seed, entry, record, (caveat,) * is_stale)
        return True

    def _take_by_name(self, table: Path) -> bool:
        """dcd names its CSV after the run, or after the prefix of several."""
        match = re.fullmatch(rf"(.+)-{re.escape(self._checkpoint)}-agent(_redo)*", table.stem)
        if not match:
            return False
        owners = [path for path in self.seeds if path.name == match[1]]
        places = {path.parent for path in owners or with_prefix(self.seeds, match[1])}
        if not places or not (rows := read_eval_table(table)):
            return False
        # Runs that are not in the report have their columns too.
        owners = owners or with_prefix(min(places).glob("*_*/"), match[1])
        width = len(next(iter(rows.values())))
        if len(places) > 1 or (width != len(owners) if has_means(rows) else width % len(owners)):
            self._notes.append(f"Which runs the columns of {table.name} are of is not known.")
            return False
        play = Play({}, {}, (f"{table.name} has no record, so it is matched to runs by name.",))
        for name, values in rows.items():
            for path, own in zip(owners, values.reshape(len(owners), -1), strict=True):
                if path in self.seeds:
                    self.seeds[path].take(name, float(own.mean()), play)
        return True

    def _groups_of(self, table: Path, record: Record | None) -> list[Group]:
        label = re.sub(r"-model-agent(_redo)*$", "", table.stem)
        if not record:
            return [Group(label, self._columns_of(table, label))]
        if self._checkpoint not in ("model", played := record["protocol"]["model_tar"]):
            self._notes.append(f"{table.name} is of {played}, not --model_tar {self._checkpoint}.")
        seeds = [_seed_of(entry, record) for entry in record["runs"]]
        if not all(seed.settings for seed in seeds):
            if len(seeds) > 1:
                self._notes.append(
                    f"The runs of {table.name} are gone, so they are taken as alike."
                )
            return [Group(label, seeds)]
        groups = by_setting(seeds, self._notes)
        if len(groups) > 1:
            self._notes.append(f"{table.name} holds runs of {len(groups)} settings, kept apart.")
        return [Group(label + f" {g.label}" * (len(groups) > 1), g.seeds) for g in groups]

    def _columns_of(self, table: Path, label: str) -> list[Seed]:
        rows = read_eval_table(table)
        if not rows:
            kinds = ", ".join(ROW_KINDS)
            raise UserError(f"{table} is not an eval CSV: no row starts with {kinds}")
        if not has_means(rows):
            self._notes.append(
                f"{table.name} has only returns and no record, so its columns are taken as the "
                "episodes of one run."
            )
            rows = {name: values.mean(keepdims=True) for name, values in rows.items()}
        columns = enumerate(np.transpose(list(rows.values())).tolist())
        names = [*map(with_copy_id, rows)]
        return [
            Seed(f"{label} {k}", means=dict(zip(names, own, strict=True))) for k, own in columns
        ]


def _is_of(entry: Entry, path: Path, seed: Seed) -> bool:
    """Whether the run at `path` is the one that was evaluated, or that one trained further."""
    if entry.get("date_start") != seed.started:
        return False
    weights = entry.get("weights")
    if path == entry["path"]:
        return not weights or seed.weights in (weights, None) or _has_trained_on(entry, seed)
    if entry["settings"] and entry["settings"] != seed.identity:
        return False
    if weights and seed.weights:
        return weights == seed.weights
    # Without weights to go by, a moved run is known by its start and its name.
    return bool(seed.started) and path.name == entry["path"].name and not entry["path"].exists()


def _has_trained_on(entry: Entry, seed: Seed) -> bool:
    cycles = seed.log["cycles"][-1] if "cycles" in seed.log else 0
    return bool((entry.get("cycles") or cycles) < cycles)


def _agrees(table: Path, record: Record) -> bool:
    """Whether the CSV still says what the record does. A spreadsheet may have rounded it."""
    rows = read_eval_table(table)
    runs = [{row.strip(): mean for row, mean in run["means"].items()} for run in record["runs"]]
    by_run = has_means(rows)
    kinds = ROW_KINDS if by_run else "test_returns:"
    recorded = {name for run in runs for name in run if name.startswith(kinds)}
    if not rows or rows.keys() != recorded:
        return False
    for name, values in rows.items():
        means = [run.get(name, np.nan) for run in runs]
        fits = len(values) == len(runs) if by_run else len(values) % len(runs) == 0
        if not (fits and np.allclose(values.reshape(len(runs), -1).mean(axis=1), means, atol=1e-6)):
            return False
    return True


def _give(seed: Seed, entry: Entry, record: Record, caveats: tuple[str, ...] = ()) -> None:
    for row, mean in entry["means"].items():
        seed.take(row, mean, Play(record["protocol"], entry["conditions"].get(row, {}), caveats))


def _seed_of(entry: Entry, record: Record) -> Seed:
    seed = Seed(entry["path"].name, entry["settings"], started=entry.get("date_start"))
    seed.finished = entry.get("finished")
    seed.source = entry.get("weights")
    if not seed.settings:  # the first records leave that to the run's folder
        with suppress(UserError):
            meta = RunFolder(entry["path"]).read_meta()
            if meta.get("date_start") == seed.started:
                seed.settings = meta["args"]
                seed.finished = meta.get("successful")
    if record["protocol"]["model_tar"] != "model":
        seed.finished = True
    _give(seed, entry, record)
    return seed
