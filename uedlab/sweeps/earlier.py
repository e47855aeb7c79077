"""The runs that earlier sweeps left in a log folder. A name only suggests; the settings decide."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from uedlab.config.sections import Settings
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import experiment_of
from uedlab.util.errors import UserError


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

    def trials(self, settings: Settings, stems: Collection[str]) -> dict[int, str]:
        """The names of the runs that are trials of these settings, by trial number."""
        found, experiment = {}, experiment_of(settings)
        for trial, run in (one for stem in sorted(stems) for one in self._by_stem.get(stem, ())):
            stored = self._settings(run)
            is_trial = stored.get("seed") == settings["seed"] + trial
            is_better = trial not in found or run.read_meta().get("successful")
            if is_trial and is_better and experiment_of(stored) == experiment:
                found[trial] = run.path.name
        return found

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
