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

from uedlab.demos.environment import domain_in_process, environment_for, lacking
from uedlab.demos.episodes import Demonstration, Episodes
from uedlab.demos.formats import hugging_face, minari, open_dataset, place_of
from uedlab.demos.playing import Game, split_flags
from uedlab.demos.settings import FrameSettings, environment_sections
from uedlab.envs.wrappers import Watch
from uedlab.models.compute import tuned_torch
from uedlab.models.inputs import is_image
from uedlab.runs.logs import csv_text
from uedlab.util.errors import UserError, notice, warn
from uedlab.util.files import expand, staged
from uedlab.util.sections import build, parse_value

FORMAT_VERSION = 1


def pictures_of(
    source: Episodes, index: int, resimulate: bool = False, must_match: bool = False
) -> list[np.ndarray]:
    """An episode's pictures: its frames, or those of playing it again, or its observations.

    Args:
        source: The dataset.
        index: The episode's number.
        resimulate: Play it again even if it has pictures.
        must_match: Whether they are to be labelled or stored, and not only looked at. Pictures of
            a replay that diverges are then refused.

    Returns:
        (height, width, 3) pictures.
    """
    episode = source[index]
    if episode.frames is not None and not resimulate:
        return list(episode.frames)
    shown = None if resimulate else _observed_pictures(source, episode)
    can_start = episode.level is not None or episode.seed is not None
    if shown and lacking(source.description.minari):
        return shown
    if can_start and source.environment:
        pictures, divergence = play_again(source, episode)
        if divergence is not None:
            problem = f"episode {index} diverges from its record at step {divergence}"
            if shown:
                return shown
            if must_match:
                raise UserError(f"{problem}, so its pictures would not go with its actions.")
            warn(f"{problem}.")
        if pictures:
            return pictures
    if shown:
        return shown
    raise UserError(
        f"{source.name} has no frames, and its episodes cannot be drawn again: that takes an "
        "environment that renders, and their levels or seeds."
    )


def _observed_pictures(source: Episodes, episode: Demonstration) -> list[np.ndarray] | None:
    for name, part in source.description.observation_space.items():
        if is_image(part) and episode.observations[name].shape[-1] == 3:
            return list(episode.observations[name])
    return None


def play_again(source: Episodes, episode: Demonstration) -> tuple[list[np.ndarray], int | None]:
    """The pictures, and how many steps in the first observation or reward differs, if one does."""
    domain = domain_in_process(environment_for(None, {}, source.environment))
    pictures = list[np.ndarray]()
    level = episode.level
    if level is None:
        level = domain.generate(1, np.random.default_rng(episode.seed))[0]
        if domain.reset_seed(level) is not None:
            level = level.astype(object)  # neither float64 nor int64 holds every 64-bit seed
            level[-1] = episode.seed
    with closing(Watch(domain.make_env(1), pictures.append)) as env:
        episode = episode.fitted_to(env.observation_space, env.action_space)
        seen = [env.reset(np.zeros(1, np.int64), level[None])]
        rewards = [0.0]
        for action in episode.actions:
            step = env.step(action[None])
            seen.append(step.observations)
            rewards.append(step.rewards[0])
    differs = ~np.isclose(rewards, np.append(0, episode.rewards), atol=1e-6)
    for name, recorded in episode.observations.items():
        now = np.concatenate([observation[name] for observation in seen])[: len(recorded)]
        differs[: len(now)] |= ~np.isclose(now, recorded, atol=1e-6).reshape(len(now), -1).all(
            axis=1
        )
    return pictures, int(differs.argmax()) if differs.any() else None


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
        films = ((stored[index], pictures_of(stored, index, must_match=True)) for index in indices)
        return _write(out, stored.description.environment.get("env_name", "frames"), films)
    if "split" in flags:
        warn("--split has no effect on an expert.")
    with tuned_torch(1):
        game = Game(options, objects, of_domain, frames=True)
        with closing(game.attempts(range(options.episodes))) as attempts:
            played = ((attempt.episode, attempt.episode.frames) for attempt in attempts)
            return _write(out, game.environment["env_name"], played)


def _is_expert(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return callable(source) or hasattr(source, "act")
    path = place_of(source)
    if not path.exists():
        return not str(source).startswith((minari.PREFIX, hugging_face.HUB))
    return path.suffix == ".zip" or (path / "meta.json").is_file()


def _write(out: Path, env_name: str, films: Iterable[tuple[Demonstration, Any]]) -> Path:
    folder = out / (re.sub(r"[/\\:]", "-", env_name).strip(".") or "frames")
    total: Any = 0.0
    count = 0
    rows = list[Sequence[Any]]()
    with staged(folder) as draft:
        for index, (episode, pictures) in enumerate(films):
            (own := draft / f"{index:05d}").mkdir(parents=True)
            for t, picture in enumerate(pictures):
                if count and picture.shape != total.shape:
                    raise UserError("these frames differ in size, so they have no mean image.")
                Image.fromarray(picture).save(own / f"{t:05d}.png", compress_level=3)
                total = total + picture.astype(np.float64)
                count += 1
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
