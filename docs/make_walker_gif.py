"""The walker's GIF: the finished student on the curriculum's top terrain, as that grows harder.

uedlab train --preset walker_best --env_name BipedalWalker-Adversarial-Easy-v0 --xpid walker
python docs/make_walker_gif.py walker
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

import uedlab
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.trials import Trial, id_trials
from uedlab.evaluation.watching import episode_frames
from uedlab.runs.folder import RunFolder
from uedlab.runs.top_levels import read_snapshots
from uedlab.util.images import captioned, image_grid, save_gif

SIZE, STEPS, STRIDE, STEPS_A_SECOND = (280, 168), 600, 4, 50
# Terrain hardens fastest at the start, and no more after the first quarter.
SHARES_OF_RUN = (0.001, 0.02, 0.25)


def frames(run: RunFolder) -> Iterator[np.ndarray]:
    policy = uedlab.load_policy(run.path)
    domain = id_trials([policy.settings["env_name"]], policy.settings)[0].domain
    films = {}
    for cycles, (top, *_) in read_snapshots(run, SHARES_OF_RUN).items():
        trial = Trial(f"Top level after {cycles:,} updates", domain, domain.from_text(top.text))
        films[trial.name] = episode_frames(trial, policy.network, EvalSettings())
    for step in range(0, STEPS, STRIDE):
        panels = [
            captioned(resized(film[min(step, len(film) - 1)]), name) for name, film in films.items()
        ]
        yield np.asarray(image_grid(panels, len(panels)))


def resized(picture: np.ndarray) -> np.ndarray:
    return np.asarray(Image.fromarray(picture).resize(SIZE, Image.Resampling.NEAREST))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "figures/walker.gif")
    options = parser.parse_args()
    run = RunFolder.found(options.run, EvalSettings().base_path)
    save_gif(options.out, frames(run), STEPS_A_SECOND / STRIDE)


if __name__ == "__main__":
    main()
