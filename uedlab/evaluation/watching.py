"""One more episode of each trial, to look at: in a window, as a GIF, or as a strip."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np

from uedlab.algos.play_levels import play_levels
from uedlab.envs.wrappers import Watch
from uedlab.evaluation.records import names_for
from uedlab.evaluation.settings import EvalSettings
from uedlab.evaluation.students import Student
from uedlab.evaluation.trials import Trial
from uedlab.models.network import Network
from uedlab.runs.folder import RunFolder, evenly_spaced
from uedlab.runs.policy import load_policy
from uedlab.util.errors import notice, warn
from uedlab.util.files import expand
from uedlab.util.images import Film, Window, captioned, image_grid, save_gif
from uedlab.util.seeding import stream

FRAMES_PER_SECOND = 20
MAX_STEPS = 1000
_MOST_PANELS = 6
_MOST_STRIP_FRAMES = 250


def watch(
    student: Student,
    trials: Sequence[Trial],
    options: EvalSettings,
    window: Window | None,
) -> None:
    """Show or film the student on each trial, if the options ask for that."""
    for trial in trials if window or options.record_video or options.strip else ():
        frames = episode_frames(trial, student.policy.network, options)
        if not frames:
            warn(f"{trial.name} cannot draw itself.")
            continue
        if len(frames) > MAX_STEPS:
            notice(f"The pictures of {trial.name} stop at step {MAX_STEPS:,}, their limit.")
        if options.record_video:
            _save_video(student, trial, "", frames)
        if options.strip and student.run:
            _save_video(student, trial, "-strip", strip(student.run, trial, options))
        for frame in frames if window else ():
            assert window
            window.show(frame)


def _save_video(student: Student, trial: Trial, kind: str, frames: Iterable[np.ndarray]) -> None:
    end = "-" + re.sub("[/:]", "-", trial.name) + kind
    paths = (expand("videos") / name for name in names_for(student.name, end, ".gif"))
    path = next(path for path in paths if not path.exists())
    save_gif(path, frames, trial.domain.frames_per_second)
    print(f"Wrote {path}")


def strip(run: RunFolder, trial: Trial, options: EvalSettings) -> Iterator[np.ndarray]:
    """The archived students side by side on one level. Each stands still once it has ended."""
    films = {
        name: episode_frames(
            trial, load_policy(run.path, name, options.model_name).network, options
        )
        for name in evenly_spaced(list(run.archives().values()), _MOST_PANELS)
    }
    longest = max(map(len, films.values()))
    for t in (*range(0, longest, math.ceil(longest / _MOST_STRIP_FRAMES)), *[longest] * 10):
        steps = {name: min(t, len(film) - 1) for name, film in films.items()}
        panels = [captioned(films[name][k], f"{name}, step {k}") for name, k in steps.items()]
        yield np.asarray(image_grid(panels, len(panels)))


def episode_frames(trial: Trial, network: Network, options: EvalSettings) -> Film:
    """One episode's pictures, for up to `MAX_STEPS`. Empty if the env cannot draw."""
    frames = Film()
    rng = None if options.deterministic else stream(options.seed, "video", trial.key)
    with closing(Watch(trial.domain.make_env(1), frames.append)) as env:
        play_levels(network, env, trial.levels(1, options.seed), rng, max_steps=MAX_STEPS)
    return frames
