"""Finding runs and their evaluations, and grouping seeds by setting."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from uedlab.arguments import ReportSettings
from uedlab.evaluation.records import load_record, with_prefix
from uedlab.evaluation.reports.curves import Log, read_log
from uedlab.evaluation.reports.eval_tables import ROW_KINDS, has_means, read_eval_table
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import experiment_of, train_sections
from uedlab.util.errors import UserError
from uedlab.util.files import expand


@dataclass(eq=False)
class Seed:
    """One trained student. A CSV without its runs gives only `means`."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    log: Log = field(default_factory=dict)
    # By an eval CSV's row name.
    means: dict[str, float] = field(default_factory=dict)
    # How each of those was played, if that is known.
    protocols: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass
class Group:
    label: str
    seeds: list[Seed]

    @property
    def evaluated(self) -> list[Seed]:
        return [seed for seed in self.seeds if seed.means]


def gather(sources: Sequence[str | Path], options: ReportSettings, notes: list[str]) -> list[Group]:
    """A source is a run, an eval CSV, or a folder of either."""
    folders, given = _find(sources)
    seeds = {
        path: Seed(path.name, dict(RunFolder(path).settings(needed=())), read_log(RunFolder(path)))
        for path in folders
    }
    nearby = [expand(options.result_path), *(RunFolder(path).evaluations for path in folders)]
    found = {table.resolve() for folder in nearby for table in folder.glob("*.csv")}
    alone = []
    # The newest wins.
    for table in sorted(found | given, key=lambda path: (path.stat().st_mtime_ns, path)):
        record = load_record(table)
        taken = (
            _take_record(record, seeds, options, notes)
            if record
            else _take_by_name(table, seeds, options)
        )
        if table in given and not taken:
            alone.append(_group_of_table(table, record, notes))
    return _distinctly_labelled(_by_setting(list(seeds.values()), notes) + alone)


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


def _take_record(
    record: dict[str, Any], seeds: dict[Path, Seed], options: ReportSettings, notes: list[str]
) -> bool:
    protocol, taken = record["protocol"], False
    if (protocol["model_tar"], protocol["model_name"]) != (options.model_tar, "agent"):
        return False
    for run in record["runs"]:
        if not (seed := seeds.get(run["path"])):
            continue
        if run.get("date_start") != RunFolder(run["path"]).read_meta().get("date_start"):
            continue  # of an earlier run of this name
        cycles = seed.log["cycles"][-1] if "cycles" in seed.log else 0
        if options.model_tar == "model" and (run.get("cycles") or cycles) < cycles:
            notes.append(
                f"{seed.name} was evaluated at cycle {run['cycles']}, and has trained on since."
            )
        seed.means |= run["means"]
        seed.protocols |= dict.fromkeys(run["means"], protocol)
        taken = True
    return taken


def _take_by_name(table: Path, seeds: dict[Path, Seed], options: ReportSettings) -> bool:
    """dcd names its CSV after the run, or after the prefix of several."""
    if not (
        match := re.fullmatch(rf"(.+)-{re.escape(options.model_tar)}-agent(_redo)*", table.stem)
    ):
        return False
    owners = [path for path in seeds if path.name == match[1]] or with_prefix(seeds, match[1])
    rows = read_eval_table(table) if owners else {}
    by_run = has_means(rows)
    if not rows or any(
        len(v) != len(owners) if by_run else len(v) % len(owners) for v in rows.values()
    ):
        return False
    for name, values in rows.items():
        for path, mean in zip(owners, values.reshape(len(owners), -1).mean(axis=1), strict=True):
            seeds[path].means[name] = float(mean)
    return True


def _group_of_table(table: Path, record: dict[str, Any] | None, notes: list[str]) -> Group:
    label = re.sub(r"-model-agent(_redo)*$", "", table.stem)
    if record:
        runs, protocol = record["runs"], record["protocol"]
        return Group(
            label,
            [
                Seed(run["path"].name, {}, {}, run["means"], dict.fromkeys(run["means"], protocol))
                for run in runs
            ],
        )
    if not (rows := read_eval_table(table)):
        raise UserError(f"{table} is not an eval CSV: no row starts with {', '.join(ROW_KINDS)}")
    if not has_means(rows):
        notes.append(f"{table.name} has one column per episode, so it counts as one run.")
        rows = {name: values.mean(keepdims=True) for name, values in rows.items()}
    columns = enumerate(np.transpose(list(rows.values())).tolist())
    return Group(
        label, [Seed(f"{label} {k}", means=dict(zip(rows, own, strict=True))) for k, own in columns]
    )


def _by_setting(seeds: list[Seed], notes: list[str]) -> list[Group]:
    by_setting: dict[str, list[Seed]] = {}
    for seed in seeds:
        by_setting.setdefault(json.dumps(experiment_of(seed.settings)), []).append(seed)
    experiments = [json.loads(key) for key in by_setting]
    groups = [
        Group(
            _label(own, [other for other in experiments if other["method"] == own["method"]]),
            members,
        )
        for own, members in zip(experiments, by_setting.values(), strict=True)
    ]
    for group in groups:
        if len({seed.settings.get("seed") for seed in group.seeds}) < len(group.seeds):
            notes.append(
                f"{group.label} has runs with the same seed, so its intervals are too narrow."
            )
    return sorted(groups, key=lambda group: group.label)


def _label(own: dict[str, Any], rivals: list[dict[str, Any]]) -> str:
    """The method, and enough settings to tell it from the others of that method."""
    defaults = {name: f.default for one in train_sections() for name, f in one.model_fields.items()}
    names = sorted({name for rival in rivals for name in rival}, key=lambda name: (len(name), name))
    parts, alike = [own["method"]], rivals
    for name in names:
        fewer = [rival for rival in alike if rival.get(name) == own.get(name)]
        if len(fewer) < len(alike):
            parts.append(f"{name}={own.get(name, defaults.get(name))}")
            alike = fewer
    return " ".join(parts)


def _distinctly_labelled(groups: list[Group]) -> list[Group]:
    seen: Counter[str] = Counter()
    for group in groups:
        seen[group.label] += 1
        if seen[group.label] > 1:
            group.label += f" ({seen[group.label]})"
    return groups
