"""`uedlab levels`: the levels in a run's buffer."""

from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from uedlab.envs.domain import Domain
from uedlab.runs.checkpoint import load_from_run, must_fit
from uedlab.runs.export_settings import ExportSettings
from uedlab.runs.folder import NEEDED_TO_TRAIN, RunFolder
from uedlab.runs.logs import csv_text
from uedlab.runs.top_levels import play_record, save_levels
from uedlab.samplers.base import StoredLevel
from uedlab.training.trainer import Trainer
from uedlab.util.errors import UserError
from uedlab.util.files import expand, make_folder, write_text
from uedlab.util.sections import Settings
from uedlab.util.torch_rng import torch_turn

_ANCESTORS_SHOWN = 3


def stored_levels(
    run: RunFolder, checkpoint: str = "model", role: str = "agent"
) -> tuple[Domain, list[StoredLevel]]:
    """The highest score first."""
    if run.is_from_dcd:
        raise UserError(
            f"{run.path} was written by dcd, whose buffers are pickled; we do not load them."
        )
    settings = Settings({**run.settings(NEEDED_TO_TRAIN), "device": "cpu", "render": False})
    state = load_from_run(run, checkpoint)
    path = run.checkpoint(checkpoint)
    if "method" not in state:
        raise UserError(f"{path} holds a student alone, without its levels.")
    with torch_turn(), torch.random.fork_rng(devices=[]):
        trainer = Trainer(settings)
    with closing(trainer.arena), must_fit(path):
        trainer.method.load_state_dict(state["method"])
    samplers = trainer.method.samplers()
    # REPAIRED's students may share the one buffer.
    sampler = (
        next(iter(samplers.values()))
        if len(samplers) == 1 and role == "agent"
        else samplers.get(role)
    )
    stored = sampler.stored() if sampler else []
    if not stored:
        raise UserError(f"{path} holds no levels for {role} (--method {settings.method}).")
    return trainer.arena.domain, sorted(stored, key=lambda entry: -entry.score)


def export_top_levels(name: str, options: ExportSettings) -> Path:
    """Write a run's best levels as `uedlab levels` does. Returns the folder."""
    run = RunFolder.found(name, options.base_path)
    domain, stored = stored_levels(run, options.model_tar, options.model_name)
    folder = expand(options.out or f"levels/{run.path.name}-{options.model_tar}")
    if folder.is_dir() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty; give another --out.")
    top = stored[: options.top]
    levels = np.stack([entry.level for entry in top])
    files = save_levels(make_folder(folder, "--out"), domain, levels, [*map(_caption, top)])
    metrics = domain.metrics(levels)
    rows = [
        [
            file,
            entry.score,
            entry.depth,
            " ".join(map(str, entry.lineage)),
            *(m[i] for m in metrics.values()),
            entry.plays,
            entry.success_rate,
        ]
        for i, (file, entry) in enumerate(zip(files, top, strict=True))
    ]
    header = ["file", "score", "depth", "lineage", *metrics, "plays", "success_rate"]
    write_text(folder / "levels.csv", csv_text([header, *rows]))
    return folder


def _caption(stored: StoredLevel) -> str:
    ids = [f"#{number}" for number in stored.lineage]
    if len(ids) > _ANCESTORS_SHOWN + 1:
        ids[1 : 1 - _ANCESTORS_SHOWN] = ["..."]
    record = play_record(stored.plays, stored.success_rate)
    return f"score {stored.score:.3g}, generation {stored.depth}\n{record}\n{' > '.join(ids)}"
