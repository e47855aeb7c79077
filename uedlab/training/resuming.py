"""Whether a command may carry on a stored run."""

from uedlab.arguments import (
    BudgetSettings,
    LearnerSettings,
    RunSettings,
)
from uedlab.runs.folder import LATEST, RunFolder
from uedlab.util.credentials import masked
from uedlab.util.errors import UserError, notice
from uedlab.util.sections import Sections, Settings, Values, build, flag

_OF_THIS_START = ("checkpoint", "config", "dry_run", "explain", "log_dir", "plugin")


def run_to_resume(run: RunSettings) -> RunFolder | None:
    """The run that these flags carry on, or None if they start a new one."""
    if run.xpid is None:
        return None
    folder = RunFolder.named(run.log_dir, run.xpid)
    if run.checkpoint and folder.is_used:
        if RunFolder.existing(folder.path).is_from_dcd:
            raise UserError(
                f"{folder.path} was written by dcd and cannot be resumed. Carry its student on "
                f"in a new run: another --xpid, with --xpid_finetune {run.xpid}."
            )
        return RunFolder.existing(folder.path)
    if run.xpid == LATEST and run.checkpoint and folder.path.name != LATEST:
        raise UserError(f"the newest run, {folder.path}, has been moved or deleted. Name a run.")
    if run.xpid == LATEST:
        raise UserError(
            f"--xpid {LATEST} is only the link to the newest run. Give another name, or none; "
            "with --checkpoint true it resumes that run."
        )
    if folder.is_used:
        raise already_exists(folder)
    return None


def already_exists(folder: RunFolder) -> UserError:
    """The error for a new run whose name is taken."""
    return UserError(
        f"{folder.path} already exists. Resume it with --checkpoint true, or give another --xpid."
    )


def refuse_changes(stored: Values, settings: Settings, active: Sections) -> None:
    """Raise `UserError` if a resumed run would change a setting that must stay."""
    changes: list[str] = []
    refused: list[str] = []
    for section in active:
        # A credential may be renewed.
        before = masked(build(section, stored).model_dump())
        for name, value in masked(settings.of(section).model_dump()).items():
            if value != before[name] and name not in _OF_THIS_START:
                allowed = name in section.adjustable or "*" in section.adjustable
                (changes if allowed else refused).append(f"{flag(name)} {before[name]} -> {value}")
    if refused:
        raise UserError(
            f"a resumed run cannot change {', '.join(refused)}. Give another --xpid for a new run."
        )
    if changes:
        notice(f"Changed since the run began: {', '.join(changes)}.")
    new_budget = settings.of(BudgetSettings) != build(BudgetSettings, stored)
    if new_budget and settings.of(LearnerSettings).lr_decay_fraction:
        notice("The learning rate now follows the new budget; if it had begun to fall, it jumps.")
