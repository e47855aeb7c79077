"""When training stops: one of the scout's paths and the student's own episode, for the report.

They are played now, so that a report needs neither the environment nor its plugin.
"""

from contextlib import closing

import numpy as np

from uedlab.algos.play_levels import play_levels
from uedlab.arguments import LogSettings
from uedlab.envs.domain import Domain
from uedlab.envs.vector import Step, VectorEnv, Wrapper
from uedlab.envs.wrappers import Monitor
from uedlab.methods.online import Online
from uedlab.models.network import generators_kept, spare_copy
from uedlab.runs.folder import RunFolder, evenly_spaced
from uedlab.runs.scout_path import Attempt, ScoutPath, save_scout_path
from uedlab.training.trainer import Trainer
from uedlab.util.errors import warn

_PICTURES = 6


class _Taped(Wrapper):
    """Keeps the actions of its first lane."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self.actions: list[np.ndarray] = []

    def step(self, actions: np.ndarray) -> Step:
        self.actions.append(actions[0].copy())
        return self.env.step(actions)


def keep_scout_path(trainer: Trainer, folder: RunFolder) -> None:
    """Write the run's `scout_path.json`, if its scout holds a path and pictures are not off."""
    arena = trainer.arena
    scout = trainer.method.scout if isinstance(trainer.method, Online) else None
    if not (scout and scout.paths and arena.settings.of(LogSettings).screenshot_interval):
        return
    # The latest of those that owe least to luck.
    path = max(reversed(scout.paths.paths), key=lambda path: path.reliability)
    domain = arena.domain
    try:
        with generators_kept(arena.device), closing(domain.make_env(1)) as env:
            taped = _Taped(env)
            network = spare_copy(arena.student.network)
            play_levels(network, taped, path.level[None], arena.rng("scout's path"))
            of_scout = _attempt(domain, env, path.level, path.actions)
            of_student = _attempt(domain, env, path.level, np.array(taped.actions))
    except Exception as error:  # a user's `draw` may raise anything, and the run must still finish
        warn(f"the scout's path is left out of the report: {error}")
        return
    level = domain.to_text(path.level)
    save_scout_path(folder, ScoutPath(trainer.cycles, level, of_scout, of_student))


def _attempt(domain: Domain, env: VectorEnv, level: np.ndarray, actions: np.ndarray) -> Attempt:
    """Play these actions in an env of one lane, and draw it a few times along the way."""
    drawn_steps = evenly_spaced(range(len(actions) + 1), _PICTURES) if domain.has("picture") else []
    pictures = {}
    monitor = Monitor(env)
    monitor.reset(np.arange(1), level[None])
    for steps in range(len(actions) + 1):
        if steps:
            monitor.step(actions[steps - 1 : steps])
        picture = env.render(0) if steps in drawn_steps else None
        if picture is not None:
            pictures[steps] = picture
    [outcome] = domain.judge_episodes(monitor.returns, env.reported_successes())
    won = None if np.isnan(outcome) else bool(outcome)
    return Attempt(actions.tolist(), monitor.returns.item(), won, pictures)
