"""One more episode of each trial, to look at: in a window, or as a GIF."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from uedlab.algos.attempts import attempt_levels
from uedlab.arguments import EvalSettings
from uedlab.envs.wrappers import Watch
from uedlab.evaluation.trials import Trial
from uedlab.models.network import Network
from uedlab.util.files import atomic_write
from uedlab.util.seeding import stream

FRAMES_PER_SECOND = 20
MAX_STEPS = 1000


def episode_frames(trial: Trial, network: Network, options: EvalSettings) -> list[np.ndarray]:
    frames: list[np.ndarray] = []
    rng = None if options.deterministic else stream(options.seed, "video", trial.name)
    with closing(Watch(trial.domain.make_env(1), frames.append)) as env:
        attempt_levels(network, env, trial.levels(1, options.seed), rng, max_steps=MAX_STEPS)
    return frames


def save_gif(path: Path, frames: Sequence[np.ndarray]) -> None:
    first, *rest = map(Image.fromarray, frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        duration = 1000 // FRAMES_PER_SECOND
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
