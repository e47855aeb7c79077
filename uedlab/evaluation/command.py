"""`uedlab eval`: runs in, a CSV and a printed summary out."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from uedlab.arguments import CommandSettings, EvalSettings
from uedlab.envs.registry import manifest_for
from uedlab.evaluation.api import Results, play_trials
from uedlab.evaluation.records import save_record, with_prefix
from uedlab.evaluation.trials import Trial, chosen_trials
from uedlab.evaluation.watching import FRAMES_PER_SECOND, watch
from uedlab.evaluation.worst_case import WorstCaseStudy
from uedlab.models.random_play import RandomPlay
from uedlab.runs.folder import PRETRAINED, RunFolder
from uedlab.runs.policy import Policy, load_policy
from uedlab.runs.table import csv_text
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand, make_folder, write_text
from uedlab.util.summaries import describe, summary_of
from uedlab.util.window import Window

Rows = dict[str, list[float]]


def run_eval(options: EvalSettings) -> tuple[Path, Rows]:
    """All is checked before the first episode. Returns the CSV's path and each run's means."""
    if options.singleton_env:
        warn("--singleton_env has no effect on evaluation.")
    if options.benchmark and options.env_names:
        warn("--benchmark overrides --env_names.")
    if not options.cvar:
        for name in ("cvar_alphas", "cvar_num_levels", "cvar_num_episodes"):
            if getattr(options, name) != EvalSettings.model_fields[name].default:
                warn(f"--{name} has no effect without --cvar.")
    runs = _find_runs(options)
    policies = [load_policy(run.path, options.model_tar, options.model_name) for run in runs]
    trials = [chosen_trials(options, policy) for policy in policies]
    if len({tuple(trial.name for trial in own) for own in trials}) > 1:
        raise UserError("these runs have different default environments; give --env_names.")
    studies = [WorstCaseStudy(policy, options) for policy in policies if options.cvar]
    if len({study.trial.name for study in studies}) > 1:
        raise UserError("--cvar needs runs of one domain.")
    for run in runs:
        if options.strip and not run.archives():
            raise UserError(
                f"--strip: {run.path} has no model_<count>.tar. Train with --archive_interval."
            )
    window = Window(FRAMES_PER_SECOND) if options.render else None
    folder = make_folder(expand(options.result_path), "--result_path")

    results = []
    for run, policy, own in zip(runs, policies, trials, strict=True):
        print(f"{run.path.name}: {policy.counters or 'the checkpoint has no counters'}")
        shown = track(own, "evaluating", console=Console(stderr=True)) if options.verbose else own
        results.append(play_trials(policy, shown, options))
    worst_cases = [study.measure() for study in studies]
    means = _means_by_run(results)
    if options.expert_return is not None:
        means |= _normalized(means, trials[0], policies[0], options)
    for alpha in worst_cases[0].cvar if worst_cases else ():
        means[f"cvar:{alpha:g}"] = [one.cvar[alpha] for one in worst_cases]
    by_run = (
        options.accumulator or options.levels or options.cvar or options.expert_return is not None
    )
    rows = means if by_run else _returns_by_episode(results)
    _print_summary(means | rows, results)
    _print_references(policies[0], options.benchmark)
    path = _write(folder, options, rows)
    for run, study, worst in zip(runs, studies, worst_cases, strict=False):
        study.save(worst, path.with_name(f"{path.stem}-cvar") / run.path.name)
    save_record(path, options, runs, policies, means)
    print(f"Wrote {path}" + (f", and the worst levels under {path.stem}-cvar/" if studies else ""))

    for run, policy, own in zip(runs, policies, trials, strict=True):
        watch(run, policy, own, options, window)
    if window:
        window.close()
    return path, means


def _find_runs(options: EvalSettings) -> list[RunFolder]:
    base = expand(options.base_path)
    if options.prefix is None:
        if options.max_seeds is not None:
            warn("--max_seeds has no effect without --prefix.")
        return [RunFolder.under(options.base_path, options.xpid)]
    numbered = with_prefix(base.glob("*_*/"), options.prefix)
    if not numbered:
        raise UserError(f"no run in {base} is named {options.prefix}*_<digits>.")
    return [RunFolder.existing(path) for path in numbered[: options.max_seeds]]


def _means_by_run(results: Sequence[Results]) -> Rows:
    rows: Rows = {}
    for name in results[0]:
        rates = [rate for run in results if (rate := run[name].solved_rate) is not None]
        if len(rates) == len(results):
            rows[f"solved_rate:{name}"] = rates
        rows[f"test_returns:{name}"] = [run[name].mean_return for run in results]
    return rows


def _normalized(
    means: Rows, trials: Sequence[Trial], policy: Policy, options: EvalSettings
) -> Rows:
    """0 is random play on the same levels, and 1 the expert."""
    spaces = policy.network.observation_space, policy.network.action_space
    random, rows = RandomPlay(*spaces, policy.settings), Rows()
    for trial in trials:
        floor = trial.evaluate(
            random, options.model_copy(update={"deterministic": False})
        ).mean_return
        if options.expert_return is None or options.expert_return <= floor:
            warn(f"--expert_return is no better than random play on {trial.name}, {floor:.4g}.")
            continue
        returns = np.array(means[f"test_returns:{trial.name}"])
        rows[f"normalized_return:{trial.name}"] = (
            (returns - floor) / (options.expert_return - floor)
        ).tolist()
    return rows


def _returns_by_episode(results: Sequence[Results]) -> Rows:
    return {
        f"test_returns:{name}": [value for run in results for value in run[name].returns.tolist()]
        for name in results[0]
    }


def _print_summary(rows: Rows, results: Sequence[Results]) -> None:
    rows = dict(sorted(rows.items(), key=lambda row: row[0].partition(":")[0]))
    width = max(map(len, rows)) + len("iq_")
    for name, values in rows.items():
        print(f"{name:{width}}  {np.mean(values):.2f} +/- {np.std(values):.2f}")
    for name, values in rows.items():
        low, median, high = np.percentile(values, [25, 50, 75])
        print(f"{'iq_' + name:{width}}  {low:.2f}--{median:.2f}--{high:.2f}")
    if not results[0]:
        return
    for name in results[0]:
        pooled = (
            np.concatenate([getattr(run[name], part) for run in results])
            for part in ("returns", "lengths")
        )
        print(f"{name}: {describe(summary_of(*pooled))}")
    print(f"Mean return: {np.mean([run.mean_return for run in results]):.3f}")
    rates = [rate for run in results if (rate := run.solved_rate) is not None]
    if len(rates) < len(results):
        return
    each = f" (runs: {', '.join(f'{rate:.3f}' for rate in rates)})" if len(rates) > 1 else ""
    print(f"Mean solved rate over {len(results[0])} environments: {np.mean(rates):.3f}{each}")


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


def _write(folder: Path, options: EvalSettings, rows: Rows) -> Path:
    run_name = Path(options.prefix or options.xpid).name.replace(PRETRAINED, "pretrained-")
    stem = f"{run_name}-{Path(options.model_tar).name.removesuffix('.tar')}-{options.model_name}"
    while (path := folder / f"{stem}.csv").exists():
        stem += "_redo"
    header = ["metric", *range(len(next(iter(rows.values()))))]
    write_text(path, csv_text([header, *([name, *values] for name, values in rows.items())]))
    return path
