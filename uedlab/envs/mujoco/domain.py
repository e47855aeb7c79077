"""A MuJoCo task behind the domain contract."""

import subprocess
import sys
from contextlib import closing
from functools import cache
from typing import Any

import mujoco
import numpy as np

from uedlab.arguments import ComputeSettings
from uedlab.config.sections import Settings
from uedlab.envs.conversion import Conversion
from uedlab.envs.gymnasium_ids.levels import RangeDomain
from uedlab.envs.gymnasium_ids.preflight import play_alike
from uedlab.envs.mujoco.env import MujocoEnv, quietly
from uedlab.envs.mujoco.manifest import MujocoSettings
from uedlab.envs.mujoco.parts import completed, require_possible, targets_of
from uedlab.envs.mujoco.tasks import Task
from uedlab.envs.nesting import BARE
from uedlab.envs.ranges import Range
from uedlab.util.cores import own_cores
from uedlab.util.errors import UserError

_TRIAL_PICTURE = "import mujoco as m; m.Renderer(m.MjModel.from_xml_string('<mujoco/>')).close()"


class MujocoDomain(RangeDomain):
    """`--level_ranges` and `--env_kwargs` name the model's parts."""

    conversion: Conversion

    def __init__(self, env_id: str, settings: Settings, task: Task) -> None:
        self.task, self.targets = task, dict[str, Any]()
        try:
            with quietly():
                self.model = mujoco.MjModel.from_xml_path(str(task.path))
        except ValueError as error:
            raise UserError(f"{task.path}: {' '.join(str(error).split())}") from None
        if not self.model.nu:
            raise UserError(f"{task.path} has no actuator, so there is nothing to learn.")
        super().__init__(env_id, settings)
        for name, value in self.options.keywords.items():
            self.targets[name] = targets_of(self.model, name)
            require_possible(name, value)
        self._require_apart()
        self.max_steps = self.options.max_episode_steps or task.max_steps
        self.frames_per_second = 1 / (self.model.opt.timestep * task.frame_skip)
        if self._threshold is None:
            self._threshold = task.threshold
        # Two lanes, so that a function written for one gives itself away.
        with closing(MujocoEnv(2, self, 1, False)) as env:
            self._is_persistent = bool(env.data.afterwards)
            self.conversion = Conversion(env.observation_space[BARE], env.action_space)

    def _completed(self, ranges: dict[str, Range]) -> dict[str, Range]:
        self.targets = {name: targets_of(self.model, name) for name in ranges}
        return {name: completed(name, one, self.targets[name]) for name, one in ranges.items()}

    def _require_apart(self) -> None:
        owners: dict[tuple[str, int], str] = {}
        for name, targets in self.targets.items():
            for cell in ((one.field, place) for one in targets for place in one.places.tolist()):
                if owners.setdefault(cell, name) != name:
                    raise UserError(f"{owners[cell]} and {name} set the same number of the model.")

    def make_env(self, num_lanes: int) -> MujocoEnv:
        threads = self.settings.of(ComputeSettings).num_workers or own_cores()
        return MujocoEnv(num_lanes, self, threads, self._is_persistent)

    def has(self, part: str) -> bool:
        if part == "solved":
            return self._threshold is not None
        return _can_render() if part == "picture" else super().has(part)

    @property
    def success_is_a_high_score(self) -> bool:  # type: ignore[override]
        return self._threshold is not None and not self._return_decides

    def picture(self, level: np.ndarray) -> np.ndarray:
        with closing(self.make_env(1)) as env:
            env.reset(np.arange(1), level[None])
            return np.asarray(env.render(0))

    def from_text(self, text: str) -> np.ndarray:
        level = super().from_text(text)
        for name, value in self.parameters_of(level).items():
            require_possible(name, value)
        return level

    def try_out(self) -> None:
        """Check it before training."""
        self.try_ranges()

    def try_ranges(self) -> None:
        """Refuse a range that changes no trajectory."""
        if self.settings.of(MujocoSettings).allow_idle_ranges:
            return
        for what, levels in self.contrasts().items():
            if len(levels) > 1 and play_alike(self, levels):
                raise UserError(
                    f"{what} changes no trajectory of {self.env_id} under random actions. A factor "
                    "of 0 stays 0, and of two surfaces' frictions MuJoCo takes the larger. If only "
                    "a skilled policy would meet it, give --allow_idle_ranges."
                )


@cache
def _can_render() -> bool:
    """Tried in a process of its own, since a renderer with no display may abort its process."""
    trial = subprocess.run([sys.executable, "-c", _TRIAL_PICTURE], capture_output=True, check=False)
    return trial.returncode == 0
