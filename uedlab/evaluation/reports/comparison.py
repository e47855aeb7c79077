"""What is compared: which metric, on which environments, and beside which published scores."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from uedlab.arguments import ReportSettings, comma_list
from uedlab.envs.domain import Manifest, Reference
from uedlab.envs.registry import domains, manifest_for, suite
from uedlab.evaluation.reports import statistics
from uedlab.evaluation.reports.sources import Group, Seed
from uedlab.evaluation.reports.statistics import Estimate, estimate
from uedlab.util.errors import UserError

_ROWS = {"solved_rate": "solved_rate:", "return": "test_returns:"}
_SAME_PLAY = ("deterministic", "seed", "cvar_num_levels", "cvar_num_episodes", "num_episodes")


class Comparison:
    """`scores` holds each group's [run][environment] table, over the ids that all runs share."""

    def __init__(self, groups: list[Group], options: ReportSettings, notes: list[str]) -> None:
        self.groups, self.notes, self._resamples = groups, notes, options.resamples
        seeds = [seed for group in groups for seed in group.seeds]
        self.from_logs = not any(seed.means for seed in seeds)
        if self.from_logs:
            notes.append(
                "No evaluation was found, so the scores are each run's last tests in training."
            )
            for seed in seeds:
                seed.means = _last_tests(seed)
        if absent := [seed.name for seed in seeds if not seed.means]:
            notes.append(f"Without an evaluation, and so in the curves only: {', '.join(absent)}.")
        self._seeds = [seed for seed in seeds if seed.means]
        self.manifest = _domain_of(seeds)
        has_rates = all(
            _named(seed, "solved_rate:") for seed in self._seeds if _named(seed, "test_returns:")
        )
        usual = self.manifest.metric if self.manifest else "solved_rate"
        self.metric = options.metric or (usual if has_rates else "return")
        self.row = _ROWS[self.metric]
        best_return = options.best_return or (self.manifest.best_return if self.manifest else None)
        self.best = 1.0 if self.metric == "solved_rate" else best_return
        self.env_ids = self._shared_ids(
            suite(options.benchmark) if options.benchmark else comma_list(options.env_names)
        )
        self.scores = self._tables([self.row + env_id for env_id in self.env_ids])
        self.alphas = sorted(self._shared("cvar:"), key=float)
        self.cvars = self._tables([f"cvar:{alpha}" for alpha in self.alphas])
        self.aggregates = {label: self._aggregates(table) for label, table in self.scores.items()}
        self.published = self._published()

    @property
    def metric_name(self) -> str:
        return "Solve rate" if self.metric == "solved_rate" else "Return"

    def improvement(self, label: str, other: str) -> Estimate:
        return estimate(
            statistics.improvement,
            self.scores[label],
            self.scores[other],
            resamples=self._resamples,
        )

    def _shared(self, row: str) -> list[str]:
        each = [_named(seed, row) for seed in self._seeds]
        every = list(dict.fromkeys(name for own in each for name in own))
        shared = [name for name in every if all(name in own for own in each)]
        if dropped := [row + name for name in every if name not in shared]:
            self.notes.append(f"Left out, because not every run has them: {', '.join(dropped)}.")
        return shared

    def _shared_ids(self, asked: Sequence[str]) -> list[str]:
        for seed in self._seeds:
            for env_id in asked:
                if self.row + env_id not in seed.means:
                    raise UserError(
                        f"{seed.name} has no {self.row}{env_id}. Evaluate it there first."
                    )
        if asked:
            return list(asked)
        shared = self._shared(self.row)
        if not shared and any(_named(seed, "test_returns:") for seed in self._seeds):
            raise UserError(
                f"the runs share no {self.row}<env> result. Evaluate them on one benchmark."
            )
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

    def _tables(self, rows: list[str]) -> dict[str, np.ndarray]:
        for name in _SAME_PLAY:
            used = {
                seed.protocols[row][name]
                for seed in self._seeds
                for row in rows
                if row in seed.protocols
            }
            if len(used) > 1:
                self.notes.append(f"The evaluations differ in --{name}.")
        return {
            group.label: np.array([[seed.means[row] for row in rows] for seed in group.evaluated])
            for group in self.groups
            if rows and group.evaluated
        }

    def _aggregates(self, table: np.ndarray) -> dict[str, Estimate]:
        kinds = {"Mean": statistics.mean, "IQM": statistics.interquartile_mean}
        if self.best:
            kinds["Optimality gap"] = partial(statistics.optimality_gap, best=self.best)
        return {
            name: estimate(kind, table, resamples=self._resamples) for name, kind in kinds.items()
        }

    def _published(self) -> list[Reference]:
        """Only for the same ids and metric, from a full evaluation with sampled actions."""
        rows = [self.row + env_id for env_id in self.env_ids]
        protocols = (seed.protocols.get(row, {}) for seed in self._seeds for row in rows)
        if self.from_logs or any(protocol.get("deterministic") for protocol in protocols):
            return []
        return [
            known
            for manifest in domains.values()
            for known in manifest.references
            if known.published and known.metric == self.metric
            if set(manifest.suites[known.suite]) == set(self.env_ids)
        ]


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
