"""`uedlab sweep`."""

from pathlib import Path
from typing import Any

from uedlab.arguments import CommandSettings, PluginSettings, comma_list
from uedlab.reports.wording import counted
from uedlab.runs.identity import train_sections
from uedlab.sweeps.grid import read_grid
from uedlab.sweeps.jobs import Relay
from uedlab.sweeps.plan import planned_runs
from uedlab.sweeps.running import carry_out, check, jobs_of, rehearse
from uedlab.sweeps.search import Tuner
from uedlab.sweeps.settings import SweepSettings
from uedlab.training.final_outputs import command_line
from uedlab.util.credentials import stowed
from uedlab.util.errors import UserError, warn
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.sections import build, respelled


def sweep(grid: str | Path, **flags: Any) -> list[Path]:
    """Train and evaluate every setting of a grid, as `uedlab sweep` does.

    Args:
        grid: The sweep file, ours or dcd's.
        **flags: The command's flags. Any flag of `train` holds for every run.

    Returns:
        The runs' folders, or none with `print`, `count` or `dry_run`.

    Raises:
        Unfinished: If a run failed. The others have been carried out.
    """
    plugins = comma_list(build(PluginSettings, respelled(flags, [])).plugin)
    load_plugins(plugins)
    flags = respelled(flags, [SweepSettings, *train_sections()])
    options = build(SweepSettings, flags)
    overrides = {
        name: value for name, value in flags.items() if name not in SweepSettings.model_fields
    }
    for name, reason in SweepSettings.refused.items():
        if name in overrides:
            raise UserError(f"a sweep takes no --{name}: {reason}.")
    is_dry = build(CommandSettings, {"dry_run": overrides.pop("dry_run", False)}).dry_run
    idle = "num_parallel" if options.ray_address else "gpus_per_run"
    if getattr(options, idle):
        warn(f"--{idle} has no effect with{'' if options.ray_address else 'out'} --ray_address.")
    path = expand(grid)
    file = read_grid(path if path.exists() or path.suffix else path.with_suffix(".json"))
    relay = Relay()
    if file.search:
        if options.print or options.count or not options.evaluate:
            raise UserError("--print, --count and --evaluate false cannot apply to a `search`.")
        tuner = Tuner(file, overrides, options, plugins, relay)
        if is_dry:
            for job in tuner.untuned:
                check(job)
            print(
                f"A dry run: there would be {counted(file.search.trials, 'trial')} for each of "
                f"{counted(len(tuner.untuned), 'setting')}, and then "
                f"{counted(options.num_trials, 'seed')} of each best trial."
            )
            return []
        jobs = tuner.run()
    elif options.print or options.count:
        runs = list(planned_runs(file, overrides, options, plugins, relay))
        for run in () if options.count else runs:
            again = {"log_dir": run.settings["log_dir"], "checkpoint": True}
            print(command_line(["train"], stowed(run.flags) | again, run.settings))
        if options.count:
            print(len(runs))
        return []
    else:
        if file.evaluation and not options.evaluate:
            warn("the file's `eval` has no effect with --evaluate false.")
        jobs = jobs_of(file, overrides, options, plugins, relay)
        if is_dry:
            rehearse(jobs)
            return []
        carry_out(jobs, options, relay)
    folders = [job.folder.path for job in jobs]
    for_report = {"plugin": ",".join(plugins)}
    for_report |= {name: value for name, value in file.evaluation.items() if name == "model_tar"}
    print(f"Next: {command_line(['report', *_sources(folders)], for_report, {})} --out report")
    return folders


def _sources(runs: list[Path]) -> list[str]:
    """The runs, or their folder if it holds no others."""
    top = runs[0].parent
    there = {meta.parent.resolve() for meta in top.glob("*/meta.json")}
    return [str(top)] if there == {run.resolve() for run in runs} else [*map(str, runs)]
