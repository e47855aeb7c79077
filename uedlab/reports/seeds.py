"""A report's runs, and grouping them by setting."""

import json
from collections import Counter
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from uedlab.compat.ids import with_copy_id
from uedlab.envs.registry import tested_id
from uedlab.evaluation.conditions import Conditions, differences, followed_settings, listed
from uedlab.evaluation.students import identity_of, weights_digest
from uedlab.evaluation.user_code import noted_digest
from uedlab.reports.reading import Log, read_log
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import experiment_of, train_sections
from uedlab.util.errors import UserError
from uedlab.util.sections import Settings

# dcd does not mark a run as finished. One that logged less than this share of another's is not.
_NEARLY_ALL = 0.9


class Play(NamedTuple):
    """How one score came about, as far as that is known."""

    protocol: Mapping[str, Any]
    conditions: Conditions
    # What a report that uses the score has to say.
    caveats: tuple[str, ...] = ()


@dataclass(eq=False)
class Seed:
    """One trained student. A CSV without its runs gives only `means`."""

    name: str
    settings: dict[str, Any] = field(default_factory=dict)
    log: Log = field(default_factory=dict)
    # Both by an eval CSV's row name.
    means: dict[str, float] = field(default_factory=dict)
    plays: dict[str, Play] = field(default_factory=dict)
    started: str | None = None
    finished: bool | None = None
    # Its run and checkpoint, or else the digest in its record.
    source: tuple[RunFolder, str] | str | None = None
    # How its settings were chosen, if by a sweep's search.
    tuning: dict[str, Any] = field(default_factory=dict)
    # A digest of the user's code that it was trained with, if a sweep noted one.
    code: str | None = None

    @classmethod
    def of(cls, run: RunFolder, checkpoint: str) -> "Seed":
        meta = run.read_meta()
        # An archived checkpoint is the same whether or not its run went on to the end.
        finished = meta.get("successful") if checkpoint == "model" else True
        return cls(
            run.path.name,
            meta["args"],
            {_row_for(meta["args"], name): curve for name, curve in read_log(run).items()},
            started=meta.get("date_start"),
            finished=finished,
            source=(run, checkpoint),
            tuning=run.read_tuning(),
            code=noted_digest(run),
        )

    @cached_property
    def weights(self) -> str | None:
        return weights_digest(*self.source) if isinstance(self.source, tuple) else self.source

    @cached_property
    def identity(self) -> dict[str, Any]:
        return identity_of(self.settings)

    def take(self, row: str, mean: float, play: Play) -> None:
        """Set a score. It replaces an earlier one of the row."""
        row = _row_for(self.settings, row)
        if row in self.plays and differences([self.plays[row].conditions, play.conditions]):
            caveat = f"{self.name} was evaluated on unlike tests of one name; the newest counts."
            play = play._replace(caveats=(*play.caveats, caveat))
        self.means[row] = mean
        self.plays[row] = play

    def conditions(self, row: str) -> Conditions:
        """As recorded, or else as far as the run's settings tell."""
        if row in self.plays and self.plays[row].conditions:
            return self.plays[row].conditions
        is_of_id = row not in self.plays or not self.plays[row].protocol.get("levels")
        env_id = row.partition(":")[2] if is_of_id else self.settings.get("env_name")
        if self.settings and env_id:
            with suppress(UserError):  # no id, or its plugin is not here
                return followed_settings(env_id, Settings(self.settings))
        return {}


def _row_for(settings: Mapping[str, Any], row: str) -> str:
    """A maze student's tests may stand under dcd's ids. A CSV without its runs is dcd's."""
    name = row.partition(":")[2]
    with suppress(UserError):  # its plugin is not here
        if "env_name" in settings and tested_id(name, settings["env_name"]) == name:
            return row
    return with_copy_id(row)


@dataclass
class Group:
    label: str
    seeds: list[Seed]

    @property
    def evaluated(self) -> list[Seed]:
        return [seed for seed in self.seeds if seed.means]


def by_setting(seeds: list[Seed], notes: list[str]) -> list[Group]:
    """Runs that differ only in their seed form a group. A copy of a run is left out."""
    members: dict[str, list[Seed]] = {}
    for seed in seeds:
        members.setdefault(json.dumps(experiment_of(seed.settings)), []).append(seed)
    experiments = [json.loads(key) for key in members]
    groups = []
    for experiment, alike in zip(experiments, members.values(), strict=True):
        rivals = [other for other in experiments if other["method"] == experiment["method"]]
        label = _label(experiment, rivals)
        versions = _by_code(alike)
        if len(versions) > 1:
            notes.append(f"{label} was trained with {len(versions)} versions of your code.")
        for number, runs in enumerate(versions, 1):
            name = f"{label} code {number}" if len(versions) > 1 else label
            groups.append(Group(name, _without_copies(runs, notes)))
    for group in groups:
        if len({seed.settings.get("seed") for seed in group.seeds}) < len(group.seeds):
            notes.append(
                f"{group.label} has runs with the same seed, which its summary counts as one."
            )
        unfinished = _unfinished(group.seeds)
        if unfinished:
            notes.append(f"{group.label} includes unfinished runs: {listed(unfinished)}.")
    return sorted(groups, key=lambda group: group.label)


def _by_code(seeds: list[Seed]) -> list[list[Seed]]:
    """The runs of each version of the user's code, the oldest first."""
    if len({seed.code for seed in seeds} - {None}) < 2:
        return [seeds]
    versions = dict.fromkeys(seed.code for seed in sorted(seeds, key=lambda s: s.started or ""))
    return [[seed for seed in seeds if seed.code == code] for code in versions]


def _without_copies(seeds: list[Seed], notes: list[str]) -> list[Seed]:
    numbers = Counter(seed.settings.get("seed") for seed in seeds)
    kept: dict[Hashable, Seed] = {}
    for seed in seeds:
        number = seed.settings.get("seed")
        content = numbers[number] > 1 and (seed.weights or _log_times(seed))
        key = (number, seed.started, content) if content else seed
        first = kept.setdefault(key, seed)
        if first is not seed:
            notes.append(f"{seed.name} is a copy of {first.name}, so they count as one run.")
            first.means = seed.means | first.means
            first.plays = seed.plays | first.plays
    return list(kept.values())


def _log_times(seed: Seed) -> bytes:
    return seed.log["_time"].tobytes() if seed.log else b""


def _unfinished(seeds: list[Seed]) -> list[str]:
    steps = {seed: seed.log["steps"][-1] for seed in seeds if seed.log}
    short = {seed for seed, own in steps.items() if own < _NEARLY_ALL * max(steps.values())}
    return [s.name for s in seeds if s.finished is False or (s.finished is None and s in short)]


def _label(own: dict[str, Any], rivals: list[dict[str, Any]]) -> str:
    """The method, and enough settings to tell it from the others of that method."""
    defaults = {
        name: f.default for section in train_sections() for name, f in section.model_fields.items()
    }
    names = sorted({name for rival in rivals for name in rival}, key=lambda name: (len(name), name))
    parts = [own["method"]]
    alike = rivals
    for name in names:
        fewer = [rival for rival in alike if rival.get(name) == own.get(name)]
        if len(fewer) < len(alike):
            parts.append(f"{name}={own.get(name, defaults.get(name))}")
            alike = fewer
    return " ".join(parts)


def distinctly_labelled(groups: list[Group]) -> list[Group]:
    """A label that is taken gets a number."""
    seen: Counter[str] = Counter()
    for group in groups:
        seen[group.label] += 1
        if seen[group.label] > 1:
            group.label += f" ({seen[group.label]})"
    return groups
