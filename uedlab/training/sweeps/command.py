"""`uedlab sweep`."""

import os
import shlex
from pathlib import Path
from typing import Any

from uedlab.arguments import EvalSettings, PluginSettings, SweepSettings, comma_list
from uedlab.training.sweeps.grid import Flags, read_grid
from uedlab.training.sweeps.jobs import OK, Job
from uedlab.training.sweeps.local import run_locally
from uedlab.training.sweeps.on_ray import run_on_ray
from uedlab.training.sweeps.plan import evaluation_for, planned_runs
from uedlab.util.errors import Unfinished, UserError, notice, warn
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins
from uedlab.util.settings import Settings, build, parse_value


def sweep(grid: str | Path, **flags: Any) -> list[Path]:
    """As `uedlab sweep` does; keywords are its flags. Returns the runs' folders."""
    options = build(SweepSettings, flags)
    overrides = {
        name: value for name, value in flags.items() if name not in SweepSettings.model_fields
    }
    plugins = comma_list(build(PluginSettings, flags).plugin)
    load_plugins(plugins)
    if "xpid" in overrides or "dry_run" in overrides:
        raise UserError(
            "a sweep takes neither --xpid nor --dry_run. Use `xpid_prefix` and --print."
        )
    idle = "num_parallel" if options.ray_address else "gpus_per_run"
    if getattr(options, idle):
        warn(f"--{idle} has no effect with{'' if options.ray_address else 'out'} --ray_address.")
    path = expand(grid)
    file = read_grid(path if path.exists() or path.suffix else path.with_suffix(".json"))
    runs = list(planned_runs(file, overrides, options))
    if options.count or options.print:
        commands = (shlex.join(["python", "-m", "train", *_words(own)]) for own, _ in runs)
        print(len(runs) if options.count else "\n".join(commands))
        return []
    asked = {
        name: parse_value(name, value, [EvalSettings]) for name, value in file.evaluation.items()
    }
    jobs = [_job(own, settings, asked, plugins, options) for own, settings in runs]
    _carry_out(jobs, options)
    return [job.folder.path for job in jobs]


def _words(flags: Flags) -> list[str]:
    plugins = [f"--plugin={name}" for name in comma_list(flags.get("plugin"))]
    return plugins + [f"--{name}={value}" for name, value in flags.items() if name != "plugin"]


def _job(
    flags: Flags, settings: Settings, asked: Flags, plugins: list[str], options: SweepSettings
) -> Job:
    cores = {"num_threads": options.cpus_per_run, "num_workers": options.cpus_per_run}
    if options.evaluate and settings["disable_checkpoint"]:
        raise UserError("--disable_checkpoint leaves nothing to evaluate; add --evaluate false.")
    evaluation = cores | evaluation_for(asked, settings) if options.evaluate else None
    where = {"log_dir": str(expand(settings["log_dir"]))}
    return Job(cores | flags | where, evaluation, plugins, str(Path.cwd()))


def _carry_out(jobs: list[Job], options: SweepSettings) -> None:
    to_do = [job for job in jobs if not (job.is_trained() and job.is_evaluated())]
    notice(
        f"{len(jobs)} runs, of which {len(jobs) - len(to_do)} are finished. "
        f"Logs: {jobs[0].log.parent}"
    )
    failed = 0
    runner = run_on_ray if options.ray_address else run_locally
    for done, (job, status) in enumerate(runner(to_do, options) if to_do else (), 1):
        notice(
            f"[{done}/{len(to_do)}] {'finished' if status == OK else 'FAILED'} {job.flags['xpid']}"
        )
        if status != OK:
            failed += 1
            lines = (
                job.log.read_text("utf-8", "replace").strip().splitlines()
                if job.log.exists()
                else []
            )
            notice(f"    status {status}; its log ends: {lines[-1] if lines else 'nothing'}")
    if failed:
        raise Unfinished(f"{failed} of {len(jobs)} runs failed. The same command tries them again.")
    pattern = os.path.commonprefix([str(job.folder.path) for job in jobs])  # noqa: RUF071
    print(f"Next: uedlab report {shlex.quote(pattern)}* --out report")
