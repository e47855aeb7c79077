"""A run's logs, mirrored to Weights & Biases."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from uedlab.config.sections import Settings
from uedlab.runs.folder import RunFolder
from uedlab.runs.identity import experiment_of
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.files import write_text


def require_wandb(project: str) -> Any:
    """The module, once it has accepted the project's name."""
    with needs_extra("--wandb_project", "wandb"):
        import wandb
    try:
        wandb.Settings(project=project)
    except (wandb.Error, ValueError) as error:
        raise UserError(f"--wandb_project {project!r}: {error}") from None
    return wandb


class WandbMirror:
    """A resumed run carries on the same wandb run. Seeds of one setting share a group.

    Args:
        folder: The run's folder. wandb keeps its own files in `.wandb` there.
        settings: The run's settings, which become wandb's config.
    """

    def __init__(self, folder: RunFolder, settings: Settings) -> None:
        self._wandb = wandb = require_wandb(project := settings["wandb_project"])
        # Hidden, so that a start which wandb refuses leaves the run's name free.
        (home := folder.path / ".wandb").mkdir(exist_ok=True)
        if not (id_file := home / "id").exists():
            write_text(id_file, secrets.token_hex(8))
        setting = hashlib.sha256(json.dumps(experiment_of(settings)).encode()).hexdigest()[:6]
        try:
            self._run = wandb.init(
                project=project,
                name=folder.path.name,
                id=id_file.read_text("utf-8").strip(),
                group=f"{settings['method']}-{setting}",
                dir=home,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off"),
            )
        except wandb.Error as error:
            raise UserError(
                f"--wandb_project: {error} Run `wandb login`, or set WANDB_MODE=offline."
            ) from None
        self._run.config.update(dict(settings), allow_val_change=True)
        # Not wandb's own step, which cannot go back to a checkpoint.
        self._run.define_metric("*", step_metric="steps")

    def row(self, values: Mapping[str, float], histograms: Mapping[str, np.ndarray]) -> None:
        """Log one row, whose `steps` is the x axis."""
        bins = {tag: self._wandb.Histogram(numbers) for tag, numbers in histograms.items()}
        self._run.log({**values, **bins})

    def picture(self, tag: str, image: Image.Image, steps: int) -> None:
        self._run.log({tag: self._wandb.Image(image), "steps": steps})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))
