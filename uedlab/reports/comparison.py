"""What is compared: which metric, on which environments, and beside which published scores."""

from collections.abc import Sequence
from os.path import normpath

import numpy as np

from uedlab.arguments import comma_list
from uedlab.envs.manifest import Manifest, Reference
from uedlab.envs.registry import domains, manifest_for, suite, tested_id
from uedlab.evaluation.conditions import (
    LEVELS,
    MEASURE,
    Conditions,
    differences,
    listed,
    unlike_tests,
)
from uedlab.reports import statistics
from uedlab.reports.seeds import Group, Seed
from uedlab.reports.settings import ReportSettings
from uedlab.reports.statistics import Estimate
from uedlab.reports.wording import MEASURES
from uedlab.util.errors import UserError

_ROWS = {"solved_rate": "solved_rate:", "return": "test_returns:"}
_NO_RATE = "Where there is no success test, give --metric return."
_SAME_PLAY = ("model_tar", "model_name", "deterministic", "seed")


class Comparison:
    """`scores` holds each group's [run][environment] table, over the ids that all runs share."""

    def __init__(self, groups: list[Group], options: ReportSettings, notes: list[str]) -> None:
        self.groups = groups
        self.notes = notes
        self._resamples = options.resamples
        seeds = [seed for group in groups for seed in group.seeds]
        self.from_logs = not any(seed.means for seed in seeds)
        if self.from_logs:
            if options.model_tar.removesuffix(".tar") != "model":
                raise UserError(f"no evaluation of --model_tar {options.model_tar} was found.")
            notes.append(
                "No evaluation was found, so the scores are each run's last tests in training."
            )
            for seed in seeds:
                seed.means = _last_tests(seed)
        absent = [seed.name for seed in seeds if not seed.means]
        if absent:
            notes.append(f"Without an evaluation, and so in the curves only: {', '.join(absent)}.")
        self._seeds = [seed for seed in seeds if seed.means]
        self.manifest = _domain_of(seeds)
        has_rates = all(
            _named(seed, "solved_rate:") for seed in self._seeds if _named(seed, "test_returns:")
        )
        usual = self.manifest.metric if self.manifest else "solved_rate"
        self.metric = options.metric or (usual if has_rates else "return")
        self.row = _ROWS[self.metric]
        best_return = options.best_return
        if best_return is None and self.manifest:
            best_return = self.manifest.best_return
        self.best = 1.0 if self.metric == "solved_rate" else best_return
        if options.best_return is not None and self.metric != "return":
            notes.append("--best_return has no effect without --metric return.")
        if options.benchmark and options.env_names:
            notes.append("--benchmark overrides --env_names.")
        asked = suite(options.benchmark) if options.benchmark else comma_list(options.env_names)
        trained_on = self.manifest.env_ids[0] if self.manifest else None
        self.env_ids = self._shared_ids([tested_id(name, trained_on) for name in asked])
        rows = {self.row + env_id: env_id for env_id in self.env_ids}
        self.scores = self._tables(rows, ("num_episodes",))
        self.alphas = sorted(self._shared("cvar:"), key=float)
        self.cvars = self._tables(
            {f"cvar:{alpha}": "the worst case" for alpha in self.alphas},
            ("cvar_num_levels", "cvar_num_episodes"),
        )
        # Runs of one seed are not independent, so intervals take their mean as one run.
        self._by_seed = {
            group.label: _by_seed(group, self.scores[group.label])
            for group in groups
            if group.label in self.scores
        }
        self.aggregates = {label: self._aggregates(table) for label, table in self._by_seed.items()}
        self.published = self._published()

    @property
    def metric_name(self) -> str:
        return MEASURES[self.metric].capitalize()

    @property
    def worst_case_measure(self) -> str:
        """What the worst case is a mean of, in lower case. Not every record says."""
        rows = [f"cvar:{alpha}" for alpha in self.alphas]
        named = {seed.conditions(row).get(MEASURE) for seed in self._seeds for row in rows}
        return MEASURES.get(str(named.pop()), "score") if len(named) == 1 else "score"

    def improvement(self, label: str, other: str) -> Estimate:
        return statistics.improvement(self._by_seed[label], self._by_seed[other])

    def _shared(self, row: str) -> list[str]:
        each = [_named(seed, row) for seed in self._seeds]
        every = list(dict.fromkeys(name for own in each for name in own))
        shared = [name for name in every if all(name in own for own in each)]
        dropped = [row + name for name in every if name not in shared]
        if dropped:
            self.notes.append(f"Left out, because not every run has them: {listed(dropped)}.")
        return shared

    def _shared_ids(self, asked: Sequence[str]) -> list[str]:
        for seed in self._seeds:
            for env_id in asked:
                if self.row + env_id not in seed.means:
                    was_played = _ROWS["return"] + env_id in seed.means
                    advice = _NO_RATE if was_played else "Evaluate it there first."
                    raise UserError(f"{seed.name} has no {self.row}{env_id}. {advice}")
        if asked:
            return list(asked)
        shared = self._shared(self.row)
        played = dict.fromkeys(n for seed in self._seeds for n in _named(seed, _ROWS["return"]))
        unrated = [n for n in played if not any(self.row + n in s.means for s in self._seeds)]
        if not shared and played:
            advice = _NO_RATE if unrated else "Evaluate them on one benchmark."
            raise UserError(f"the runs share no {self.row}<env> result. {advice}")
        if unrated:
            self.notes.append(f"Left out, because they have no solve rate: {listed(unrated)}.")
        # An earlier look at one more id should not change what a suite's mean is over.
        suites = [
            ids
            for ids in (self.manifest.suites.values() if self.manifest else ())
            if set(ids) <= set(shared)
        ]
        if suites and len(suites[0]) < len(shared):
            self.notes.append(
                "Only the first complete suite is compared; choose with --benchmark or --env_names."
            )
        return list(suites[0]) if suites else shared

    def _tables(self, rows: dict[str, str], flags: Sequence[str]) -> dict[str, np.ndarray]:
        """`rows` gives each row's test. `flags` are those that only this kind of test follows."""
        plays = [seed.plays[row] for seed in self._seeds for row in rows if row in seed.plays]
        self.notes += dict.fromkeys(caveat for play in plays for caveat in play.caveats)
        for name in differences(play.protocol for play in plays):
            if name in (*_SAME_PLAY, *flags):
                self.notes.append(f"The evaluations differ in --{name}.")
        self.notes += unlike_tests({test: self._conditions(row) for row, test in rows.items()})
        return {
            group.label: np.array([[seed.means[row] for row in rows] for seed in group.evaluated])
            for group in self.groups
            if rows and group.evaluated
        }

    def _conditions(self, row: str) -> list[Conditions]:
        each = [seed.conditions(row) for seed in self._seeds]
        if all(LEVELS in own for own in each):
            return each
        # Of level files, the first records keep only the path.
        protocols = (seed.plays[row].protocol for seed in self._seeds if row in seed.plays)
        paths = [own["levels"] for own in protocols if own and not row.startswith("cvar:")]
        return each + [{"--levels": path and normpath(path)} for path in paths]

    def _aggregates(self, table: np.ndarray) -> dict[str, Estimate]:
        is_rate = self.metric == "solved_rate"
        if is_rate and not 0 <= table.min() <= table.max() <= 1:
            raise UserError(
                f"a solve rate lies from 0 to 1, but these go from {table.min():g} to "
                f"{table.max():g}. In a CSV, write a percentage with its % sign."
            )
        found = {
            "Mean": statistics.mean(table, is_rate),
            "IQM": statistics.interquartile_mean(table, is_rate, self._resamples),
        }
        if self.best is not None:
            found["Optimality gap"] = statistics.optimality_gap(table, self.best, is_rate)
        return found

    def _published(self) -> list[Reference]:
        """Only for the same ids and metric, from a full evaluation with sampled actions."""
        rows = [self.row + env_id for env_id in self.env_ids]
        plays = (seed.plays[row] for seed in self._seeds for row in rows if row in seed.plays)
        if self.from_logs or any(play.protocol.get("deterministic") for play in plays):
            return []
        return [
            known
            for manifest in domains.values()
            for known in manifest.references
            if known.published and known.metric == self.metric
            if set(manifest.suites[known.suite]) == set(self.env_ids)
        ]


def _by_seed(group: Group, table: np.ndarray) -> np.ndarray:
    rows: dict[object, list[np.ndarray]] = {}
    for seed, row in zip(group.evaluated, table, strict=True):
        rows.setdefault(seed.settings.get("seed", seed), []).append(row)
    return np.array([np.mean(own, axis=0) for own in rows.values()])


def _named(seed: Seed, row: str) -> list[str]:
    return [name.removeprefix(row) for name in seed.means if name.startswith(row)]


def _last_tests(seed: Seed) -> dict[str, float]:
    columns = ((name, values[np.isfinite(values)]) for name, values in seed.log.items())
    return {
        name: float(known[-1])
        for name, known in columns
        if name.startswith((*_ROWS.values(),)) and len(known)
    }


def _domain_of(seeds: list[Seed]) -> Manifest | None:
    """None if its plugin is not here."""
    for seed in seeds:
        for env_id in (
            seed.settings.get("env_name", ""),
            *_named(seed, "test_returns:"),
            *_named(seed, "solved_rate:"),
        ):
            try:
                return manifest_for(env_id)
            except UserError:
                continue
    return None
