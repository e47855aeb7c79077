"""The README's GIF: a run's checkpoints in turn, each with its buffer's best levels and on one maze
that it never trained on.

uedlab train --xpid readme --archive_interval 100
python docs/make_gif.py readme
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import uedlab
from uedlab.arguments import EvalSettings
from uedlab.evaluation.trials import id_trials
from uedlab.evaluation.watching import episode_frames
from uedlab.runs.folder import RunFolder
from uedlab.training.stored_levels import stored_levels
from uedlab.util.images import captioned, image_grid, save_gif

SIDE, LEVELS, STAGES, MOST_FRAMES = 300, 9, 4, 60


def resized(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.NEAREST))


def stage(run: RunFolder, checkpoint: str, env_id: str) -> Iterator[np.ndarray]:
    policy, (domain, stored) = (
        uedlab.load_policy(run.path, checkpoint),
        stored_levels(run, checkpoint),
    )
    assert policy.counters
    levels = resized(image_grid([domain.picture(one.level) for one in stored[:LEVELS]]))
    left = captioned(
        levels, f"Training levels after {policy.counters.trained_steps / 1e6:.1f}M steps"
    )
    [trial] = id_trials([env_id], policy.settings)
    film = episode_frames(trial, policy.network, EvalSettings())
    stride = -(-len(film) // MOST_FRAMES)
    for step in (*range(0, len(film), stride), *[len(film) - 1] * 8):
        right = captioned(resized(Image.fromarray(film[step])), f"A maze it never saw, step {step}")
        yield np.asarray(image_grid([left, right], 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--env_name", default="MultiGrid-Labyrinth-v0")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures/maze.gif")
    options = parser.parse_args()
    run = RunFolder.found(options.run, EvalSettings().base_path)
    names = [*run.archives().values(), "model"]
    chosen = dict.fromkeys(np.geomspace(1, len(names), STAGES).round().astype(int))
    frames = (frame for rank in chosen for frame in stage(run, names[rank - 1], options.env_name))
    save_gif(options.out, frames, 14)


if __name__ == "__main__":
    main()
