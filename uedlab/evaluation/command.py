"""`uedlab eval`: runs in, a CSV and a printed summary out."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.progress import track

from uedlab.arguments import CommandSettings, EvalSettings
from uedlab.envs.registry import manifest_for
from uedlab.evaluation.api import Results, play_trials
from uedlab.evaluation.trials import Trial, chosen_trials
from uedlab.evaluation.watching import FRAMES_PER_SECOND, episode_frames, save_gif
from uedlab.runs.folder import RunFolder
from uedlab.runs.policy import Policy, load_policy
from uedlab.runs.table import csv_text
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand, write_text
from uedlab.util.window import Window

Rows = dict[str, list[float]]


def run_eval(options: EvalSettings) -> Path:
    """Everything is loaded and checked before the first episode. Returns the CSV's path."""
    if options.singleton_env:
        warn("--singleton_env has no effect on evaluation.")
    if options.benchmark and options.env_names:
        warn("--benchmark overrides --env_names.")
    runs = _find_runs(options)
    policies = [load_policy(run.path, options.model_tar, options.model_name) for run in runs]
    trials = [chosen_trials(options, policy) for policy in policies]
    if len({tuple(trial.name for trial in own) for own in trials}) > 1:
        raise UserError("these runs have different default environments; give --env_names.")
    window = Window(FRAMES_PER_SECOND) if options.render else None
    folder = expand(options.result_path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make --result_path {folder}: {error.strerror}.") from None

    results = []
    for run, policy, own in zip(runs, policies, trials, strict=True):
        print(f"{run.path.name}: {policy.counters or 'the checkpoint has no counters'}")
        shown = track(own, "evaluating", console=Console(stderr=True)) if options.verbose else own
        results.append(play_trials(policy, shown, options))

    means = _means_by_run(results)
    rows = means if options.accumulator or options.levels else _returns_by_episode(results)
    _print_summary(means | rows, results)
    _print_reference(policies[0], options.benchmark)
    path = _write(folder, options, rows)
    print(f"Wrote {path}")
    if window or options.record_video:
        for run, policy, own in zip(runs, policies, trials, strict=True):
            _watch(run, policy, own, options, window)
    if window:
        window.close()
    return path


def _watch(
    run: RunFolder,
    policy: Policy,
    trials: Sequence[Trial],
    options: EvalSettings,
    window: Window | None,
) -> None:
    for trial in trials:
        frames = episode_frames(trial, policy.network, options)
        if not frames:
            warn(f"{trial.name} cannot draw itself.")
        elif options.record_video:
            save_gif(path := expand("videos") / f"{run.path.name}-{trial.name}.gif", frames)
            print(f"Wrote {path}")
        if window:
            for frame in frames:
                window.show(frame)


def _find_runs(options: EvalSettings) -> list[RunFolder]:
    base = expand(options.base_path)
    if options.prefix is None:
        if options.max_seeds is not None:
            warn("--max_seeds has no effect without --prefix.")
        return [RunFolder.under(options.base_path, options.xpid)]
    numbered = sorted(
        (match[1], int(match[2]), path)
        for path in base.glob("*_*/")
        if path.name.startswith(options.prefix)
        if (match := re.fullmatch(r"(.*)_(\d+)", path.name))
    )
    if not numbered:
        raise UserError(f"no run in {base} is named {options.prefix}*_<digits>.")
    return [RunFolder.existing(path) for *_, path in numbered[: options.max_seeds]]


def _means_by_run(results: Sequence[Results]) -> Rows:
    rows: Rows = {}
    for name in results[0]:
        rows[f"solved_rate:{name}"] = [run[name].solved_rate for run in results]
        rows[f"test_returns:{name}"] = [run[name].mean_return for run in results]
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
    rates = [run.solved_rate for run in results]
    each = f" (runs: {', '.join(f'{rate:.3f}' for rate in rates)})" if len(rates) > 1 else ""
    print(f"Mean solved rate over {len(results[0])} environments: {np.mean(rates):.3f}{each}")


def _print_reference(policy: Policy, benchmark: str | None) -> None:
    command = policy.settings.of(CommandSettings)
    for reference in manifest_for(str(command.env_name)).references:
        if (reference.preset, reference.suite) == (command.preset, benchmark):
            rates = reference.solved_rates
            print(
                f"For comparison, {reference.preset} unchanged and run to its end: mean "
                f"{np.mean(rates):.3f}, from {min(rates):.3f} to {max(rates):.3f} over "
                f"{len(rates)} seeds ({reference.source})."
            )


def _write(folder: Path, options: EvalSettings, rows: Rows) -> Path:
    run_name = Path(options.prefix or options.xpid).name
    stem = f"{run_name}-{Path(options.model_tar).name.removesuffix('.tar')}-{options.model_name}"
    while (path := folder / f"{stem}.csv").exists():
        stem += "_redo"
    header = ["metric", *range(len(next(iter(rows.values()))))]
    write_text(path, csv_text([header, *([name, *values] for name, values in rows.items())]))
    return path
