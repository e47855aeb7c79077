"""From a grid to named jobs. Every setting is checked before any run starts."""

import hashlib
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import redirect_stderr, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from uedlab.arguments import comma_list
from uedlab.compat import dcd_commands
from uedlab.envs.ranges.settings import RangeSettings
from uedlab.envs.registry import make_domain, manifest_for, suite, tested_id
from uedlab.evaluation import user_code
from uedlab.evaluation.user_code import UserCode
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import active_sections, experiment_of, train_sections
from uedlab.sweeps.grid import Flags, Grid
from uedlab.sweeps.jobs import Relay
from uedlab.sweeps.settings import SweepSettings
from uedlab.training.checks import idle_flags
from uedlab.training.resolve import resolve
from uedlab.util.errors import UserError, notice, warn
from uedlab.util.files import MAX_NAME_BYTES, expand
from uedlab.util.sections import Settings, parse_value

# Leaves room for the trial's number, and for what `eval` adds while it writes its record.
MAX_BYTES = MAX_NAME_BYTES - len("._0-model-agent.json.partial")
_HASH_BYTES = len("-01234567")
_FIRST_RELEASE_BYTES = 235


def short_name(settings: Settings, prefix: str) -> str:
    """Without the hash and the trial's number."""
    return _plain(f"{prefix}-{settings['method']}" if prefix else settings["method"])


def dcd_name(settings: Settings, written: Mapping[str, Any], prefix: str) -> str:
    """Without the trial's number."""
    return _plain(dcd_commands.dcd_name(settings, written, prefix))


def hashed(name: str, digest: str) -> str:
    """The name with a hash, cut to fit."""
    return f"{_cut(name, MAX_BYTES - _HASH_BYTES)}-{digest}"


def stems(name: str) -> set[str]:
    """What this or an earlier release may have left of a name, before any hash."""
    return {_cut(name, MAX_BYTES - _HASH_BYTES), _cut(name, _FIRST_RELEASE_BYTES)}


def _plain(name: str) -> str:
    return re.sub(r"[/\\]", "-", name)


def _cut(name: str, size: int) -> str:
    return name.encode()[:size].decode(errors="ignore")


def settings_hash(settings: Settings) -> str:
    text = json.dumps([experiment_of(settings), settings["seed"]])
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def in_effect(settings: Settings) -> Settings:
    """Without the flags that change nothing in this run."""
    idle = idle_flags(settings, active_sections(settings))
    return Settings({name: value for name, value in settings.items() if name not in idle})


class EarlierRuns:
    def __init__(self, log_dir: Path) -> None:
        # By their names without the trial's number, and also without any hash.
        self._by_stem: dict[str, list[tuple[int, RunFolder]]] = {}
        self._runs: list[RunFolder] = []
        self._stored: dict[RunFolder, Settings] = {}
        for path in sorted(log_dir.glob("*_*")):
            match = re.fullmatch(r"((.*?)(?:-[0-9a-f]{8})?)_(\d+)", path.name)
            if match and (run := RunFolder(path)).meta_file.is_file():
                self._runs.append(run)
                for stem in {match[1], match[2]}:
                    self._by_stem.setdefault(stem, []).append((int(match[3]), run))

    def trials(self, settings: Settings, stems: Collection[str], code: str) -> dict[int, str]:
        """The names of the runs that are trials of these settings and code, by trial number."""
        found = {}
        for trial, run in self.of_settings(settings, stems):
            is_better = trial not in found or run.read_meta().get("successful")
            if is_better and user_code.noted_digest(run) in (None, code):
                found[trial] = run.path.name
        return found

    def of_settings(
        self, settings: Settings, stems: Collection[str]
    ) -> Iterator[tuple[int, RunFolder]]:
        """Each trial of these settings with its number, whatever code it was trained with."""
        experiment = experiment_of(settings)
        for stem in sorted(stems):
            for trial, run in self._by_stem.get(stem, ()):
                stored = self._settings(run)
                is_trial = stored.get("seed") == settings["seed"] + trial
                if is_trial and experiment_of(stored) == experiment:
                    yield trial, run

    def has(self, stem: str) -> bool:
        """Whether any run is named `<stem>_<number>`."""
        return any(run.path.name == f"{stem}_{k}" for k, run in self._by_stem.get(stem, ()))

    def of_preset(self, settings: Settings) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each run of the same preset, with those of its values that make it another experiment."""
        ours = experiment_of(settings)
        for run in self._runs:
            with suppress(UserError):  # damage to another sweep's run is not this one's concern
                stored = self._settings(run)
                if settings["preset"] and stored.get("preset") == settings["preset"]:
                    theirs = experiment_of(stored)
                    names = [k for k in sorted(ours | theirs) if ours.get(k) != theirs.get(k)]
                    yield run.path.name, {name: stored.get(name) for name in names}

    def _settings(self, run: RunFolder) -> Settings:
        if run not in self._stored:
            self._stored[run] = Settings() if run.is_from_dcd else run.settings(needed=())
        return self._stored[run]


@dataclass(frozen=True)
class _Point:
    """One setting of the grid."""

    flags: Flags
    settings: Settings
    digest: str
    dcd_name: str
    short_name: str
    code: UserCode

    @property
    def stems(self) -> set[str]:
        return stems(self.dcd_name) | stems(self.short_name)


class PlannedRun(NamedTuple):
    """One trial of one setting."""

    flags: Flags
    # Resolved, but with the setting's own seed and no name.
    settings: Settings
    code: UserCode


def planned_runs(
    grid: Grid, overrides: Flags, options: SweepSettings, plugins: list[str], relay: Relay
) -> Iterator[PlannedRun]:
    """Every setting's trials in turn. A run that exists keeps the name it has."""
    points = _distinct_points(grid, overrides, plugins, relay)
    uses = Counter(point.dcd_name for point in points)
    runs_in = cache(EarlierRuns)
    earlier = [runs_in(expand(point.settings["log_dir"])) for point in points]
    found = [
        runs.trials(point.settings, point.stems, point.code["digest"])
        for point, runs in zip(points, earlier, strict=True)
    ]
    ours = {name for trials in found for name in trials.values()}
    for point, runs, trials in zip(points, earlier, found, strict=True):
        if not trials:
            tuned = grid.search.ranges if grid.search else {}
            _warn_of_changed_preset(point, runs, ours, {*point.flags, *tuned}, relay)
            if any(runs.of_settings(point.settings, point.stems)):
                relay.show_warnings(
                    "warning: your code or its data has changed since the earlier runs of these "
                    "settings, so new runs start beside them. If the change does not bear on "
                    f"them, delete {user_code.FILE} in their folders, and they will count."
                )
        is_shared = uses[point.dcd_name] > 1 or runs.has(point.dcd_name)
        usual = _new_names(point, options.short_names, is_shared)
        # Further trials are named like the earlier ones, so that `eval --prefix` finds them all.
        choices = [*(name.rpartition("_")[0] for name in trials.values()), *usual]
        numbers = range(options.start_index, options.start_index + options.num_trials)
        stem = _free_stem(choices, [k for k in numbers if k not in trials], point.settings)
        for trial in numbers:
            seed = point.settings["seed"] + trial
            flags = point.flags | {"seed": seed, "xpid": trials.get(trial, f"{stem}_{trial}")}
            yield PlannedRun(flags, point.settings, point.code)


def _distinct_points(
    grid: Grid, overrides: Flags, plugins: list[str], relay: Relay
) -> list[_Point]:
    sections = train_sections()
    points: dict[str, _Point] = {}
    for number, written in enumerate((point | overrides for point in grid.settings), 1):
        flags = {name: parse_value(name, value, sections) for name, value in written.items()}
        try:
            with redirect_stderr(said := io.StringIO()):
                settings = resolve(flags).settings
        except UserError as error:
            raise UserError(f"setting {number} of the sweep: {error}") from None
        if settings["explain"]:
            notice(said.getvalue().rstrip())
        else:
            relay.show_warnings(said.getvalue())
        if settings["dry_run"]:
            raise UserError("a sweep takes --dry_run from its command, and not from a file.")
        effect = settings_hash(in_effect(settings))
        if effect in points:
            warn(f"setting {number} repeats an earlier one in effect, so it is left out.")
            continue
        digest = settings_hash(settings)
        long = dcd_name(settings, written, grid.prefix)
        short = short_name(settings, grid.prefix)
        code = user_code.user_code(settings, plugins)
        points[effect] = _Point(flags, settings, digest, long, short, code)
    return list(points.values())


def _new_names(point: _Point, short: bool, is_shared: bool) -> list[str]:
    """The best first."""
    name = point.short_name if short else point.dcd_name
    names = [hashed(name, point.digest)]
    if not (short or is_shared) and len(name.encode()) <= MAX_BYTES:
        names.insert(0, name)
    # Runs of the same settings, but of other code, may have taken those.
    with_code = hashlib.sha256(f"{point.digest} {point.code['digest']}".encode()).hexdigest()[:8]
    return [*names, hashed(name, with_code)] if point.code["digest"] else names


def _free_stem(choices: list[str], trials: list[int], settings: Settings) -> str:
    """The first of the names under which none of these trials would meet another run."""
    for stem in choices:
        folders = (RunFolder.named(settings["log_dir"], f"{stem}_{trial}") for trial in trials)
        taken = next((folder for folder in folders if folder.is_used), None)
        if not taken:
            return stem
    raise UserError(
        f"{taken and taken.path} has the name of one of the sweep's runs, but other settings or "
        "another seed. Move it away, or give another --log_dir or `xpid_prefix`."
    )


def _warn_of_changed_preset(
    point: _Point, runs: EarlierRuns, ours: set[str], chosen: set[str], relay: Relay
) -> None:
    """A release may change a preset. Its earlier runs are then another experiment.

    Runs that differ in a flag which the user has `chosen` are so on purpose.
    """
    for name, values in runs.of_preset(point.settings):
        if values and name not in ours and not values.keys() & chosen:
            flags = " ".join(f"--{flag} {value}" for flag, value in values.items())
            relay.show_warnings(
                f"warning: earlier runs of preset {point.settings['preset']} have {flags}, so new "
                "runs start beside them. Add that to the command to carry them on."
            )


def evaluation_for(asked: Flags, settings: Settings) -> Flags:
    """By default the domain's first suite, if its data is here."""
    flags: dict[str, Any] = {"accumulator": "mean"} | asked
    if flags.get("levels") and not expand(flags["levels"]).exists():
        raise UserError(
            f"the sweep's `eval` names levels in {flags['levels']}, which does not exist."
        )
    manifest = manifest_for(settings["env_name"])
    if flags.get("level_ranges") or flags.get("env_kwargs"):
        settings.of(RangeSettings).overridden(flags.get("level_ranges"), flags.get("env_kwargs"))
    chosen = (
        suite(flags["benchmark"]) if flags.get("benchmark") else comma_list(flags.get("env_names"))
    )
    for env_id in chosen:
        missing = make_domain(tested_id(env_id, settings["env_name"])).missing_data()
        if missing:
            raise UserError(f"the sweep cannot evaluate on {env_id}: {missing}.")
    if not (chosen or flags.get("levels")):
        for name, env_ids in manifest.suites.items():
            if not any(make_domain(env_id).missing_data() for env_id in env_ids):
                return flags | {"benchmark": name}
    return flags
