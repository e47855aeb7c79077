"""`uedlab eval`: runs in, a CSV and a printed summary out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uedlab.arguments import CommandSettings
from uedlab.envs.registry import manifest_for
from uedlab.evaluation.records import Rows, result_folder, worst_case_folder
from uedlab.evaluation.runner import Evaluation, Results
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.students import chosen_students
from uedlab.runs.policy import Policy


def run_eval(options: EvalSettings) -> tuple[Path, Rows]:
    """All is checked before the first episode. Returns the CSV's path and each run's means."""
    students = chosen_students(options)
    evaluation = Evaluation(students, options)
    result_folder(options)
    for student in students:
        print(f"{student.name}: {student.policy.counters or 'the checkpoint has no counters'}")
    results = evaluation.play()
    _print_table(results, len(students))
    if options.cvar:
        measure = "return" if evaluation.worst_case_metric == "return" else "solved rate"
        print(f"Each cvar:N is the mean {measure} on a run's worst N% of the levels.")
    if results:
        _print_means(
            results, evaluation.by_run, "level files" if options.levels else "environments"
        )
    _print_references(students[0].policy, options.benchmark)
    table = evaluation.save(results)
    worst = f", and the worst levels under {worst_case_folder(table)}" if options.cvar else ""
    print(f"Wrote {table}{worst}")
    evaluation.watch()
    return table, results.means


def _print_table(results: Results, num_runs: int) -> None:
    """A row for each environment. With several runs, a spread is over their means."""
    means = results.means

    def cell(row: str) -> str:
        spread = f" +/- {np.std(means[row]):.2f}" if num_runs > 1 and row in means else ""
        return f"{np.mean(means[row]):.2f}{spread}" if row in means else "-"

    is_scaled = any(row.startswith("normalized_return:") for row in means)
    header = ["environment", "solved", "return", *["normalized"] * is_scaled]
    rows = [[*header, "min", "quartiles", "max", "length", "episodes"]] if results else []
    for name, result in results.items():
        low, *quartiles, high = (
            f"{x:.2f}" for x in np.percentile(result.returns, range(0, 101, 25))
        )
        of_episodes = f" +/- {result.returns.std():.2f}" * (num_runs == 1)
        scores = [cell(f"solved_rate:{name}"), cell(f"test_returns:{name}") + of_episodes]
        scores += [cell(f"normalized_return:{name}")] * is_scaled
        counts = f"{result.lengths.mean():.1f}", f"{len(result.returns):,}"
        rows.append([name, *scores, low, " ".join(quartiles), high, *counts])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    if any(f"solved_rate:{name}" not in means for name in results):
        print("A dash means no success test, so no solved rate.")
    for row in (row for row in means if row.startswith("cvar:")):
        print(f"{row:10}  {cell(row)}")


def _print_means(results: Results, by_run: Sequence[Results], tests: str) -> None:
    print(f"Mean return: {results.mean_return:.3f}")
    rates = [rate for run in by_run if (rate := run.solved_rate) is not None]
    if len(rates) < len(by_run):
        return
    each = f" (runs: {', '.join(f'{rate:.3f}' for rate in rates)})" if len(rates) > 1 else ""
    print(f"Mean solved rate over {len(results)} {tests}: {np.mean(rates):.3f}{each}")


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
