"""`uedlab sweep`."""

from pathlib import Path
from typing import Any

from uedlab.arguments import EvalSettings, PluginSettings, SweepSettings, comma_list
from uedlab.config.sections import Settings, build, parse_value, respelled
from uedlab.runs.identity import train_sections
from uedlab.sweeps.grid import Flags, read_grid
from uedlab.sweeps.jobs import OK, Job, Relay, run_locally
from uedlab.sweeps.on_ray import run_on_ray
from uedlab.sweeps.plan import evaluation_for, planned_runs
from uedlab.training.final_outputs import FINAL_SETTINGS, command_line
from uedlab.util.errors import Unfinished, UserError, notice, warn
from uedlab.util.files import expand
from uedlab.util.plugins import load_plugins


def sweep(grid: str | Path, **flags: Any) -> list[Path]:
    """Train and evaluate every setting of a grid, as `uedlab sweep` does.

    Args:
        grid: The sweep file, ours or dcd's.
        **flags: The command's flags. Any flag of `train` holds for every run.

    Returns:
        The runs' folders, or none with `print` or `count`.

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
    if "xpid" in overrides or "dry_run" in overrides:
        raise UserError(
            "a sweep takes neither --xpid nor --dry_run. Use `xpid_prefix` and --print."
        )
    idle = "num_parallel" if options.ray_address else "gpus_per_run"
    if getattr(options, idle):
        warn(f"--{idle} has no effect with{'' if options.ray_address else 'out'} --ray_address.")
    path = expand(grid)
    file = read_grid(path if path.exists() or path.suffix else path.with_suffix(".json"))
    relay = Relay()
    runs = list(planned_runs(file, overrides, options, relay))
    if options.count:
        print(len(runs))
        return []
    if options.print:
        for own, settings in runs:
            again = {"log_dir": settings["log_dir"], "checkpoint": True}
            print(command_line(["train"], own | again, settings))
        return []
    if file.evaluation and not options.evaluate:
        warn("the file's `eval` has no effect with --evaluate false.")
    asked = {
        name: parse_value(name, value, [EvalSettings]) for name, value in file.evaluation.items()
    }
    jobs = [_job(own, settings, asked, plugins, options) for own, settings in runs]
    _carry_out(jobs, options, relay)
    folders = [job.folder.path for job in jobs]
    for_report = {"plugin": ",".join(plugins)} | {k: asked[k] for k in asked.keys() & {"model_tar"}}
    print(f"Next: {command_line(['report', *_sources(folders)], for_report, {})} --out report")
    return folders


def _sources(runs: list[Path]) -> list[str]:
    """The runs, or their folder if it holds no others."""
    top = runs[0].parent
    there = {meta.parent.resolve() for meta in top.glob("*/meta.json")}
    return [str(top)] if there == {run.resolve() for run in runs} else [*map(str, runs)]


def _job(
    flags: Flags, settings: Settings, asked: Flags, plugins: list[str], options: SweepSettings
) -> Job:
    cores = {"num_threads": options.cpus_per_run, "num_workers": options.cpus_per_run}
    if options.evaluate and settings["disable_checkpoint"]:
        raise UserError("--disable_checkpoint leaves nothing to evaluate; add --evaluate false.")
    evaluation = cores | evaluation_for(asked, settings) if options.evaluate else None
    decided = {name: settings[name] for name in FINAL_SETTINGS if settings[name]}
    decided["log_dir"] = str(expand(settings["log_dir"]))
    if settings["device"] == "auto" and not (options.ray_address and options.gpus_per_run):
        decided["device"] = "cpu"
    return Job(cores | flags | decided, evaluation, plugins, str(Path.cwd()))


def _carry_out(jobs: list[Job], options: SweepSettings, relay: Relay) -> None:
    to_do = [job for job in jobs if not job.is_done()]
    relay.start_at_the_end(job.log for job in to_do)
    notice(
        f"{len(jobs)} runs, of which {len(jobs) - len(to_do)} are finished. "
        f"Logs: {jobs[0].log.parent}"
    )
    failed = 0
    runner = run_on_ray if options.ray_address else run_locally
    for done, (job, status) in enumerate(runner(to_do, options, relay) if to_do else (), 1):
        relay.follow([job.log])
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
