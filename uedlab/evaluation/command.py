"""`uedlab eval`: runs in, a CSV and a printed summary out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uedlab.arguments import CommandSettings, EvalSettings
from uedlab.envs.registry import manifest_for
from uedlab.evaluation.result_files import Rows, result_folder, worst_case_folder
from uedlab.evaluation.runner import Evaluation, Results
from uedlab.evaluation.students import chosen_students
from uedlab.runs.policy import Policy
from uedlab.util.summaries import describe


def run_eval(options: EvalSettings) -> tuple[Path, Rows]:
    """All is checked before the first episode. Returns the CSV's path and each run's means."""
    students = chosen_students(options)
    evaluation = Evaluation(students, options)
    result_folder(options)
    for student in students:
        print(f"{student.name}: {student.policy.counters or 'the checkpoint has no counters'}")
    results = evaluation.play()
    _print_summary(results.means | evaluation.rows(results), results, evaluation.by_run)
    _print_references(students[0].policy, options.benchmark)
    table = evaluation.save(results)
    worst = f", and the worst levels under {worst_case_folder(table)}" if options.cvar else ""
    print(f"Wrote {table}{worst}")
    evaluation.watch()
    return table, results.means


def _print_summary(rows: Rows, results: Results, by_run: Sequence[Results]) -> None:
    rows = dict(sorted(rows.items(), key=lambda row: row[0].partition(":")[0]))
    width = max(map(len, rows)) + len("iq_")
    for name, values in rows.items():
        print(f"{name:{width}}  {np.mean(values):.2f} +/- {np.std(values):.2f}")
    for name, values in rows.items():
        low, median, high = np.percentile(values, [25, 50, 75])
        print(f"{'iq_' + name:{width}}  {low:.2f}--{median:.2f}--{high:.2f}")
    if not results:
        return
    for name, result in results.items():
        unjudged = "" if f"solved_rate:{name}" in rows else "; no success test, so no solved rate"
        print(f"{name}: {describe(result.summary())}{unjudged}")
    print(f"Mean return: {results.mean_return:.3f}")
    rates = [rate for run in by_run if (rate := run.solved_rate) is not None]
    if len(rates) < len(by_run):
        return
    each = f" (runs: {', '.join(f'{rate:.3f}' for rate in rates)})" if len(rates) > 1 else ""
    print(f"Mean solved rate over {len(results)} environments: {np.mean(rates):.3f}{each}")


def _print_references(policy: Policy, benchmark: str | None) -> None:
    command = policy.settings.of(CommandSettings)
    for known in manifest_for(str(command.env_name)).references:
        if (known.preset, known.suite) == (command.preset, benchmark):
            scores = known.scores
            print(
                f"For comparison, {known.preset} unchanged, after {known.budget}: mean "
                f"{known.metric.replace('_', ' ')} {np.mean(scores):.3f}, "
                f"from {min(scores):.3f} to {max(scores):.3f} over {len(scores)} seeds "
                f"({known.source})."
            )
