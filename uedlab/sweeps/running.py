"""From a grid to its jobs, and carrying those out here or on Ray."""

from pathlib import Path

from uedlab.arguments import BudgetSettings
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.trials import trials_for
from uedlab.evaluation.user_code import note_digest
from uedlab.reports.wording import counted
from uedlab.sweeps.grid import NO_LIMIT, Flags, Grid
from uedlab.sweeps.jobs import OK, Job, Relay, run_locally
from uedlab.sweeps.on_ray import run_on_ray
from uedlab.sweeps.plan import PlannedRun, evaluation_for, planned_runs
from uedlab.sweeps.settings import SweepSettings
from uedlab.training.final_outputs import FINAL_SETTINGS
from uedlab.training.loop import train
from uedlab.util.errors import Unfinished, UserError, notice
from uedlab.util.files import expand
from uedlab.util.sections import Settings, parse_value


def jobs_of(
    grid: Grid, overrides: Flags, options: SweepSettings, plugins: list[str], relay: Relay
) -> list[Job]:
    """Every setting's trials in turn, each checked."""
    asked = {
        name: parse_value(name, value, [EvalSettings]) for name, value in grid.evaluation.items()
    }
    runs = list(planned_runs(grid, overrides, options, plugins, relay))
    return [_job(run, asked, plugins, options) for run in runs]


def _job(run: PlannedRun, asked: Flags, plugins: list[str], options: SweepSettings) -> Job:
    settings = run.settings
    cores = {"num_threads": options.cpus_per_run, "num_workers": options.cpus_per_run}
    if options.evaluate and settings["disable_checkpoint"]:
        raise UserError("--disable_checkpoint leaves nothing to evaluate; add --evaluate false.")
    evaluation = cores | evaluation_for(asked, settings) if options.evaluate else None
    decided = {name: settings[name] for name in FINAL_SETTINGS if settings[name]}
    decided["log_dir"] = str(expand(settings["log_dir"]))
    if settings["device"] == "auto" and not (options.ray_address and options.gpus_per_run):
        decided["device"] = "cpu"
    return Job(cores | run.flags | decided, evaluation, plugins, str(Path.cwd()), run.code)


def check(job: Job) -> Settings:
    """Build a run's student and its tests, to find what they refuse. Returns its settings."""
    settings = train(**job.flags | {"checkpoint": True, "dry_run": True}).settings
    if job.evaluation is not None:
        trials_for(job.eval_options, settings)
    return settings


def rehearse(jobs: list[Job]) -> None:
    """For `--dry_run`: check each setting, and print each run's folder and budget."""
    checked: dict[str, Settings] = {}
    for job in jobs:
        setting = repr(job.flags | {"seed": None, "xpid": None})
        if setting not in checked:
            checked[setting] = check(job)
        budget = checked[setting].of(BudgetSettings)
        limits = []
        if budget.max_core_minutes:
            limits.append(f"{budget.max_core_minutes:g} core minutes")
        if budget.max_student_updates:
            limits.append(counted(budget.max_student_updates, "update"))
        if budget.num_env_steps != NO_LIMIT:
            limits.append(counted(budget.num_env_steps, "step"))
        state = "finished" if job.is_done() else "to do"
        print(f"{job.folder.path}: {' or '.join(limits)}, {state}")


def carry_out(
    jobs: list[Job], options: SweepSettings, relay: Relay, may_fail: bool = False
) -> None:
    """Those that are not done yet. Raises `Unfinished` if any fails, unless it `may_fail`."""
    for job in jobs:
        if job.folder.meta_file.exists():  # a run whose code was not noted counts as this code's
            note_digest(job.folder, job.code["digest"])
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
        end = "finished" if job.until == 1 else "took a first look at"
        notice(f"[{done}/{len(to_do)}] {end if status == OK else 'FAILED'} {job.flags['xpid']}")
        if status != OK:
            failed += 1
            lines = (
                job.log.read_text("utf-8", "replace").strip().splitlines()
                if job.log.exists()
                else []
            )
            notice(f"    status {status}; its log ends: {lines[-1] if lines else 'nothing'}")
    if failed and not may_fail:
        raise Unfinished(f"{failed} of {len(jobs)} runs failed. The same command tries them again.")
