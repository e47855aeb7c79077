"""Loading a run's checkpoint, and refusing one that belongs to another run."""

from typing import Any

from uedlab.methods.base import STUDENT
from uedlab.runs.checkpoint import Origin, agrees, load_with_origin, must_fit
from uedlab.runs.folder import RunFolder
from uedlab.runs.logs import read_table
from uedlab.util.errors import UserError, warn
from uedlab.util.seeding import stream


def own_checkpoint(folder: RunFolder) -> dict[str, Any]:
    """The state in `model.tar`. Refuses one that does not go with `meta.json` and `logs.csv`."""
    path = folder.checkpoint()
    settings = folder.settings(needed=())
    state, origin = load_with_origin(path)
    with must_fit(path):
        clash = origin.clash_with(settings) if origin else _seed_clash(state, settings["seed"])
        kept = state["recorder"]["rows"]
        cycles = state["cycles"]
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
    lost = sum(tick not in by_tick for tick in range(kept))
    if lost:
        warn(f"{log} lacks {lost} of the {kept} rows that were logged before the checkpoint.")
    return state


def _seed_clash(state: dict[str, Any], seed: int) -> str | None:
    """Without an origin, the seed still shows: drawing never changes a generator's increment."""
    theirs = state["arena"]["agents"][STUDENT]["rng"]
    ours = stream(seed, STUDENT).bit_generator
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
    recent = student["recent"][-10:]
    if recent:
        counts["mean_agent_return"] = sum(recent) / len(recent)
    at_checkpoint = (row for row in rows if row["cycles"] == str(cycles))
    return all(agrees(row, counts) for row in at_checkpoint) and agrees(
        last_kept, origin.last_row if origin else {}
    )
