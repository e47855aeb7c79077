"""One evaluation, as the command and the Python call both carry it out."""

import json
from collections.abc import Sequence
from contextlib import closing, nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from uedlab.algos.policies import RandomPolicy
from uedlab.evaluation.conditions import conditions_of, unlike_tests
from uedlab.evaluation.records import Rows, result_folder, worst_case_folder, write_results
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.students import Student, students_of_call
from uedlab.evaluation.trials import Result, chosen_trials
from uedlab.evaluation.watching import FRAMES_PER_SECOND, watch
from uedlab.evaluation.worst_case import WorstCase, WorstCaseStudy
from uedlab.models.compute import tuned_torch
from uedlab.native import at_most
from uedlab.runs.policy import Policy
from uedlab.util.errors import UserError, warn
from uedlab.util.images import Window


class Results(dict[str, Result]):
    """Results by env id or file stem. The two properties are means over those.

    Attributes:
        means: One number per run for each row that the CSV can have, such as `cvar:1` or
            `normalized_return:<env>`.
        table: The CSV, if one was written.
    """

    means: Rows
    table: Path | None = None

    @property
    def solved_rate(self) -> float | None:
        """None unless every environment has a success test."""
        rates = [rate for result in self.values() if (rate := result.solved_rate) is not None]
        return float(np.mean(rates)) if 0 < len(rates) == len(self) else None

    @property
    def mean_return(self) -> float:
        """The mean of each environment's mean return."""
        return float(np.mean([result.mean_return for result in self.values()]))


class Evaluation:
    """Checks everything on creation. Then `play`, and if wanted `save` and `watch`."""

    def __init__(self, students: Sequence[Student], options: EvalSettings) -> None:
        self._students = students
        self._options = options
        self._trials = [chosen_trials(options, student.policy) for student in students]
        if len({tuple(trial.name for trial in own) for own in self._trials}) > 1:
            raise UserError("these runs have different default environments; give --env_names.")
        self._studies = [WorstCaseStudy(s.policy, options) for s in students if options.cvar]
        if len({study.trial.name for study in self._studies}) > 1:
            raise UserError("--cvar needs runs of one domain.")
        for run in (student.run for student in students if options.strip):
            if run and not run.archives():
                raise UserError(
                    f"--strip: {run.path} has no model_<count>.tar. Train with --archive_interval."
                )
        self._warn_of_idle_flags()
        self._conditions = [{t.name: conditions_of(t) for t in own} for own in self._trials]
        tests = {name: [own[name] for own in self._conditions] for name in self._conditions[0]}
        for note in unlike_tests(tests | {"the worst case": [s.conditions for s in self._studies]}):
            warn(note)
        self._window = Window(FRAMES_PER_SECOND) if options.render else None
        self.by_run: list[Results] = []
        self._worst_cases: list[WorstCase] = []

    @property
    def worst_case_metric(self) -> str:
        """What a level's score is in the worst case. It needs `--cvar`."""
        return self._studies[0].metric

    def _warn_of_idle_flags(self) -> None:
        options = self._options
        idle = {"singleton_env": "on evaluation"}
        if not options.cvar:
            names = ("cvar_alphas", "cvar_num_levels", "cvar_num_episodes")
            idle |= dict.fromkeys(names, "without --cvar")
        if not options.level_ranges:
            idle["allow_idle_ranges"] = "without --level_ranges"
        if not self._trials[0]:
            idle |= dict.fromkeys(("num_episodes", "expert_return"), "on --cvar")
        for name, where in idle.items():
            if getattr(options, name) != EvalSettings.model_fields[name].default:
                warn(f"--{name} has no effect {where}.")
        if options.benchmark and options.env_names:
            warn("--benchmark overrides --env_names.")

    def play(self) -> Results:
        """All episodes, run after run. `by_run` then has each run's own."""
        options = self._options
        with tuned_torch(options.num_threads), at_most(options.fuse):
            for student, own in zip(self._students, self._trials, strict=True):
                bar = track(own, "evaluating", console=Console(stderr=True))
                network = student.policy.network
                shown = bar if options.verbose else own
                self.by_run.append(Results((t.name, t.evaluate(network, options)) for t in shown))
        self._worst_cases = [study.measure() for study in self._studies]
        results = Results(
            (name, Result.joined([run[name] for run in self.by_run])) for name in self.by_run[0]
        )
        results.means = means = {}
        for name in results:
            rates = [rate for run in self.by_run if (rate := run[name].solved_rate) is not None]
            if len(rates) == len(self.by_run):
                means[f"solved_rate:{name}"] = rates
            means[f"test_returns:{name}"] = [run[name].mean_return for run in self.by_run]
        if options.expert_return is not None:
            means |= self._normalized(means, options.expert_return)
        for worst in self._worst_cases:
            for row, value in worst.rows.items():
                means.setdefault(row, []).append(value)
        return results

    def _normalized(self, means: Rows, expert_return: float) -> Rows:
        """0 is random play on the same levels under the same rules, and 1 the expert."""
        sampled = self._options.model_copy(update={"deterministic": False})
        rows = Rows()
        for place, name in enumerate(self._conditions[0]):
            keys = [json.dumps(own[name]) for own in self._conditions]
            floor_of = {}
            for key in set(keys):
                policy = self._students[keys.index(key)].policy
                trial = self._trials[keys.index(key)][place]
                floor_of[key] = trial.evaluate(RandomPolicy(policy.network.action_space), sampled)
            floors = np.array([floor_of[key].mean_return for key in keys])
            highest = floors.max()
            if expert_return <= highest:
                warn(f"--expert_return is no better than random play on {name}, {highest:.4g}.")
                continue
            gains = np.array(means[f"test_returns:{name}"]) - floors
            rows[f"normalized_return:{name}"] = (gains / (expert_return - floors)).tolist()
        return rows

    def rows(self, results: Results) -> Rows:
        """The CSV's rows: one column per run, or else one per episode."""
        options = self._options
        by_run = options.accumulator or options.levels or options.cvar
        if by_run or options.expert_return is not None:
            return results.means
        return {f"test_returns:{name}": own.returns.tolist() for name, own in results.items()}

    def save(self, results: Results) -> Path:
        """Write the CSV, its record and the worst levels. Returns the CSV's path."""
        conditions = [
            {
                row: self._studies[k].conditions if kind == "cvar" else own[name]
                for row in results.means
                for kind, name in [row.split(":", 1)]
            }
            for k, own in enumerate(self._conditions)
        ]
        rows = self.rows(results)
        table = write_results(self._options, self._students, rows, results.means, conditions)
        for student, study, worst in zip(
            self._students, self._studies, self._worst_cases, strict=False
        ):
            study.save(worst, worst_case_folder(table) / student.name)
        return table

    def watch(self) -> None:
        """Show or film one more episode of each trial, if the options ask for it."""
        with closing(self._window) if self._window else nullcontext():
            for student, own in zip(self._students, self._trials, strict=True):
                watch(student, own, self._options, self._window)


def evaluate(
    policy: Policy | str | PathLike[str] | None = None,
    env_names: str | Sequence[str] | None = None,
    **flags: Any,
) -> Results:
    """Play a student as `uedlab eval` does.

    Args:
        policy: A loaded policy or a run folder. Without one, `xpid` or `prefix` chooses the runs.
        env_names: The ids to play; by default the domain's.
        **flags: Any flag of `uedlab eval`. The CSV is written only if `result_path` or
            `accumulator` is given.

    Returns:
        The episodes by env id or file stem, run after run.

    Raises:
        UserError: For a flag that cannot apply, such as `model_tar` beside a loaded policy.

    Examples:
        >>> import uedlab
        >>> results = uedlab.evaluate("pretrained:maze", "MultiGrid-MiniMaze-v0", num_episodes=5)
        >>> results.solved_rate, results["MultiGrid-MiniMaze-v0"].returns.shape
        (1.0, (5,))
    """
    students, options = students_of_call(policy, flags | {"env_names": env_names})
    evaluation = Evaluation(students, options)
    writes = "result_path" in flags or options.accumulator
    if writes:
        result_folder(options)
    results = evaluation.play()
    if writes:
        results.table = evaluation.save(results)
    evaluation.watch()
    return results
