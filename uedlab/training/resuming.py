"""Carrying on a stored run: whether a command may, and loading its checkpoint."""

from typing import Any

from uedlab.arguments import (
    BudgetSettings,
    RunSettings,
)
from uedlab.config.sections import Sections, Settings, Values, build, flag
from uedlab.envs.gymnasium_ids.credentials import masked
from uedlab.methods.base import STUDENT
from uedlab.runs.checkpoint import Origin, agrees, load_with_origin, must_fit
from uedlab.runs.folder import LATEST, RunFolder
from uedlab.runs.logs import read_table
from uedlab.util.errors import UserError, notice, warn
from uedlab.util.seeding import stream

_OF_THIS_START = ("checkpoint", "config", "dry_run", "explain", "log_dir", "plugin")


def run_to_resume(run: RunSettings) -> RunFolder | None:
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
    return UserError(
        f"{folder.path} already exists. Resume it with --checkpoint true, or give another --xpid."
    )


def refuse_changes(stored: Values, settings: Settings, active: Sections) -> None:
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
    if new_budget and settings["lr_decay_fraction"]:
        notice("The learning rate now follows the new budget; if it had begun to fall, it jumps.")


def own_checkpoint(folder: RunFolder) -> dict[str, Any]:
    """The state in `model.tar`. Refuses one that does not go with `meta.json` and `logs.csv`."""
    path, settings = folder.checkpoint(), folder.settings(needed=())
    state, origin = load_with_origin(path)
    with must_fit(path):
        clash = origin.clash_with(settings) if origin else _seed_clash(state, settings["seed"])
        kept, cycles = state["recorder"]["rows"], state["cycles"]
        student = state["arena"]["agents"][STUDENT]
    if clash:
        raise UserError(
            f"the checkpoint {path} comes from another run than {folder.meta_file.name}: {clash}. "
            "Put the run's own back. To start from another run's student, use --xpid_finetune."
        )
    log = folder.path / "logs.csv"
    try:
        rows = read_table(folder.path)
        by_tick = {int(row["_tick"]): row for row in rows}
        belongs = _fits_log(student, cycles, origin, by_tick.get(kept - 1, {}), rows)
    except (KeyError, ValueError) as error:
        raise UserError(f"{log} is damaged ({error}). Mend it, or move it away.") from None
    if not belongs:
        raise UserError(
            f"{log} and the checkpoint {path.name} come from different runs. Put the run's own "
            "file back, or move the log away."
        )
    if lost := sum(tick not in by_tick for tick in range(kept)):
        warn(f"{log} lacks {lost} of the {kept} rows that were logged before the checkpoint.")
    return state


def _seed_clash(state: dict[str, Any], seed: int) -> str | None:
    """Without an origin, the seed still shows: drawing never changes a generator's increment."""
    theirs, ours = state["arena"]["agents"][STUDENT]["rng"], stream(seed, STUDENT).bit_generator
    same = theirs["state"]["inc"] == ours.state["state"]["inc"]
    return None if same else f"it was not trained with --seed {seed}"


def _fits_log(
    student: dict[str, Any],
    cycles: int,
    origin: Origin | None,
    last_kept: dict[str, str],
    rows: list[dict[str, str]],
) -> bool:
    counts = {"steps": student["played_steps"], "total_student_grad_updates": student["updates"]}
    if recent := student["recent"][-10:]:
        counts["mean_agent_return"] = sum(recent) / len(recent)
    at_checkpoint = (row for row in rows if row["cycles"] == str(cycles))
    return all(agrees(row, counts) for row in at_checkpoint) and agrees(
        last_kept, origin.last_row if origin else {}
    )
