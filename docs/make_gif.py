"""The README's GIF: a curriculum's best levels, and its student beside DR's on an unseen one.

uedlab train --preset key_fast --xpid curriculum
uedlab train --preset key_dr --xpid dr
python docs/make_gif.py curriculum dr
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import uedlab
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.trials import id_trials
from uedlab.evaluation.watching import episode_frames
from uedlab.runs.folder import RunFolder
from uedlab.training.stored_levels import stored_levels
from uedlab.util.images import captioned, image_grid, save_gif

SIDE, LEVELS, STRIDE, PAUSE = 240, 4, 3, 12
TESTS = ["KeyMaze-FourRooms-v0"]


def panel(picture: np.ndarray | Image.Image, caption: str) -> np.ndarray:
    resized = Image.fromarray(np.asarray(picture)).resize((SIDE, SIDE), Image.Resampling.NEAREST)
    return captioned(np.asarray(resized), caption)


def scene(runs: dict[str, RunFolder], env_id: str, levels: np.ndarray) -> Iterator[np.ndarray]:
    films = {}
    for name, run in runs.items():
        policy = uedlab.load_policy(run.path)
        [trial] = id_trials([env_id], policy.settings)
        films[name] = episode_frames(trial, policy.network, EvalSettings())
    longest = max(map(len, films.values()))
    for frame in (*range(0, longest, STRIDE), *[longest] * PAUSE):
        panels = [levels]
        for name, film in films.items():
            step = min(frame, len(film) - 1)
            panels.append(panel(film[step], f"{name}: step {step}"))
        yield np.asarray(image_grid(panels, len(panels)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs=2, help="The curriculum's run and DR's.")
    parser.add_argument("--env_names", nargs="+", default=TESTS)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures/keymaze.gif")
    options = parser.parse_args()
    curriculum, dr = (RunFolder.found(run, EvalSettings().base_path) for run in options.runs)
    domain, stored = stored_levels(curriculum)
    best = image_grid([domain.picture(one.level) for one in stored[:LEVELS]])
    levels = panel(best, "Levels that the curriculum found")
    runs = {"Its student, unseen level": curriculum, "Trained on random levels": dr}
    frames = (frame for env_id in options.env_names for frame in scene(runs, env_id, levels))
    save_gif(options.out, frames, 14)


if __name__ == "__main__":
    main()
