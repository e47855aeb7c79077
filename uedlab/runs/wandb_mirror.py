"""A run's logs, mirrored to Weights & Biases."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from uedlab.runs.events import histogram_of
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import experiment_of
from uedlab.util.credentials import masked
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.files import write_text
from uedlab.util.sections import Settings


def require_wandb(project: str) -> Any:
    """The module, once it has accepted the project's name."""
    with needs_extra("--wandb_project", "wandb"):
        import wandb
    try:
        wandb.Settings(project=project)
    except (wandb.Error, ValueError) as error:
        raise UserError(f"--wandb_project {project!r}: {error}") from None
    return wandb


def _run_id(folder: RunFolder, home: Path) -> str:
    """A folder that was moved keeps its inode, and one restored in place keeps its path."""
    id_file = home / "id"
    place_file = home / "place"
    place = [str(home.resolve()), str(home.stat().st_ino)]
    if place_file.exists():
        is_own = not set(place).isdisjoint(place_file.read_text("utf-8").splitlines())
    else:
        is_own = (
            id_file.exists()
            and folder.meta_file.exists()
            and folder.read_meta().get("xpid") == folder.path.name
        )
    if not (is_own and id_file.exists()):
        write_text(id_file, secrets.token_hex(8))
    write_text(place_file, "\n".join(place))
    return id_file.read_text("utf-8").strip()


class WandbMirror:
    """A resumed run carries on the same wandb run, and a copy gets its own.

    Seeds of one setting share a group.

    Args:
        folder: The run's folder. wandb keeps its own files in `.wandb` there.
        settings: The run's settings, which become wandb's config.
    """

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._wandb = wandb = require_wandb(project := settings["wandb_project"])
        # Hidden, so that a start which wandb refuses leaves the run's name free.
        (home := folder.path / ".wandb").mkdir(exist_ok=True)
        setting = hashlib.sha256(json.dumps(experiment_of(settings)).encode()).hexdigest()[:6]
        try:
            self._run = wandb.init(
                project=project,
                name=folder.path.name,
                id=_run_id(folder, home),
                group=f"{settings['method']}-{setting}",
                dir=home,
                resume="allow",
                reinit="create_new",
                # Its metadata has the command line, and so any credential in it.
                settings=wandb.Settings(
                    console="off", x_disable_meta=True, x_disable_machine_info=True
                ),
            )
        except wandb.Error as error:
            raise UserError(
                f"--wandb_project: {error} Run `wandb login`, or set WANDB_MODE=offline."
            ) from None
        self._run.config.update(masked(settings), allow_val_change=True)
        # Not wandb's own step, which cannot go back to a checkpoint.
        self._run.define_metric("*", step_metric="steps")

    def row(self, values: Mapping[str, float], histograms: Mapping[str, np.ndarray]) -> None:
        """Log one row, whose `steps` is the x axis."""
        bins = {
            tag: self._wandb.Histogram(np_histogram=histogram_of(numbers))
            for tag, numbers in histograms.items()
        }
        self._run.log({**values, **bins})

    def picture(self, tag: str, image: Image.Image, steps: int) -> None:
        self._run.log({tag: self._wandb.Image(image), "steps": steps})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
