"""`uedlab dataset frames`: PNG frames, actions and the mean image, for video prediction."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from uedlab.config.sections import build, parse_value
from uedlab.demos.episodes import Demonstration
from uedlab.demos.formats import hugging_face, minari, open_dataset, place_of
from uedlab.demos.playing import Game, split_flags
from uedlab.demos.settings import FrameSettings, environment_sections
from uedlab.demos.simulation import pictures_of
from uedlab.models.compute import tuned_torch
from uedlab.runs.table import csv_text
from uedlab.util.errors import UserError, notice, warn
from uedlab.util.files import expand, staged

FORMAT_VERSION = 1


def export_frames(source: Any = None, **flags: Any) -> Path:
    """Write PNG frames with their actions and their mean.

    Args:
        source: A dataset, or anything that `collect` takes as its expert.
        **flags: The flags of `uedlab dataset frames`.

    Returns:
        The folder `<out>/<env>`, which appears only once it is whole.
    """
    if source is not None and flags.get("expert") is not None:
        raise UserError("give a PATH or --expert, not both.")
    is_dataset = source is not None and not _is_expert(source)
    flags = flags if is_dataset or source is None else flags | {"expert": source}
    plain, objects, of_domain = split_flags(FrameSettings, flags)
    options = build(FrameSettings, plain)
    out = expand(options.out or "frames")
    if is_dataset:
        for name, value in of_domain.items():
            parse_value(name, value, [*environment_sections(), FrameSettings])
        for name in sorted(flags.keys() - {"out", "episodes", "plugin", "split"}):
            warn(f"--{name} has no effect on a dataset's frames.")
        stored = open_dataset(source, options.split)
        indices = range(min(len(stored), options.episodes if "episodes" in plain else len(stored)))
        films = ((stored[index], pictures_of(stored, index)) for index in indices)
        return _write(out, stored.description.environment.get("env_name", "frames"), films)
    if "split" in flags:
        warn("--split has no effect on an expert.")
    with tuned_torch(1):
        game = Game(options, objects, of_domain, frames=True)
        with closing(game.attempts(range(options.episodes))) as attempts:
            played = ((one.episode, one.episode.frames) for one in attempts)
            return _write(out, game.environment["env_name"], played)


def _is_expert(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return callable(source) or hasattr(source, "act")
    if not (path := place_of(source)).exists():
        return not str(source).startswith((minari.PREFIX, hugging_face.HUB))
    return path.suffix == ".zip" or (path / "meta.json").is_file()


def _write(out: Path, env_name: str, films: Iterable[tuple[Demonstration, Any]]) -> Path:
    folder = out / (re.sub(r"[/\\:]", "-", env_name).strip(".") or "frames")
    total: Any = 0.0
    count, rows = 0, list[Sequence[Any]]()
    with staged(folder) as draft:
        for index, (episode, pictures) in enumerate(films):
            (own := draft / f"{index:05d}").mkdir(parents=True)
            for t, picture in enumerate(pictures):
                if count and picture.shape != total.shape:
                    raise UserError("these frames differ in size, so they have no mean image.")
                Image.fromarray(picture).save(own / f"{t:05d}.png", compress_level=3)
                total, count = total + picture.astype(np.float64), count + 1
            np.save(own / "actions.npy", episode.actions)
            rows.append((index, episode.total_reward, len(episode)))
            notice(f"Episode {index}: return {episode.total_reward:g}, length {len(episode)}")
        if not count:
            raise UserError("there is no episode to export.")
        np.save(draft / "mean.npy", (total / count).transpose(2, 0, 1))
        (draft / "episodes.csv").write_text(csv_text([("episode", "return", "length"), *rows]))
        about = {"format_version": FORMAT_VERSION, "episodes": len(rows), "frames": count}
        (draft / "frames.json").write_text(json.dumps(about) + "\n")
    return folder
