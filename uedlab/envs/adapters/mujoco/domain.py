"""A MuJoCo task behind the domain contract."""

import copy
import subprocess
import sys
from contextlib import closing, suppress
from functools import cache
from typing import Any

import numpy as np
from gymnasium import spaces
from mujoco.batch import Batch

from uedlab.arguments import ComputeSettings
from uedlab.envs.adapters.mujoco.env import MujocoEnv
from uedlab.envs.adapters.mujoco.manifest import MujocoSettings
from uedlab.envs.adapters.mujoco.messages import mujoco_warnings
from uedlab.envs.adapters.mujoco.model import load_model
from uedlab.envs.adapters.mujoco.parts import completed, require_possible
from uedlab.envs.adapters.mujoco.plain import PlainMujoco
from uedlab.envs.adapters.mujoco.targets import write_into_copy
from uedlab.envs.adapters.mujoco.tasks import TASKS, Task
from uedlab.envs.conversion import Conversion
from uedlab.envs.ranges.checks import play_alike
from uedlab.envs.ranges.domain import RangeDomain
from uedlab.envs.start_checks import Adapted, check_play
from uedlab.sampling.ranges import Range
from uedlab.util.cores import own_cores
from uedlab.util.env_values import COARSE_IN_FLOAT32
from uedlab.util.errors import SimulatorFailed, UserError, warn
from uedlab.util.sections import Settings

_TRIAL_PICTURE = "import mujoco as m; m.Renderer(m.MjModel.from_xml_string('<mujoco/>')).close()"


class MujocoDomain(RangeDomain):
    """`--level_ranges` and `--env_kwargs` name the model's parts.

    Attributes:
        model: The `MjModel`, with its own values.
        quantities: What each parameter sets in it.
        has_hidden_state: Whether MuJoCo keeps more of an episode than its state holds.
        reports_blow_ups: Whether its env gives a verdict on an episode that blew up.
        observation_type: float32, unless a first observation is too large to be exact in that.
    """

    is_slow = True
    conversion: Conversion

    def __init__(self, env_id: str, settings: Settings, task: Task) -> None:
        self.task = task
        self.allows_hidden_state = settings.of(MujocoSettings).allow_hidden_state
        options = MujocoSettings.for_id(env_id, settings)
        # A user can do nothing about MuJoCo's remarks on Gymnasium's files.
        with mujoco_warnings(None if env_id in TASKS else env_id):
            self.model, self.quantities = load_model(task.path, options)
            self.has_hidden_state = _has_hidden_state(self.model)
        super().__init__(env_id, settings, options)
        self.max_steps = options.max_episode_steps or task.max_steps
        self.frames_per_second = 1 / (self.model.opt.timestep * task.frame_skip)
        if self.threshold is None:
            self.threshold = task.threshold
        # Training takes any verdict as a sign that the task has a success test.
        self.reports_blow_ups = self.threshold is not None
        self.observation_type: Any = np.float64
        # Two lanes, so that a function written for one gives itself away.
        with closing(MujocoEnv(2, self, threads=1)) as env:
            with suppress(SimulatorFailed):  # `try_out` reports it
                env.reset(np.arange(1), self.example_level(0)[None])
            if not (abs(env.seen[0]) > COARSE_IN_FLOAT32).any():
                self.observation_type = np.float32
            observations = spaces.Box(-np.inf, np.inf, env.seen.shape[1:], self.observation_type)
            self.conversion = Conversion(observations, env.action_space)

    def _completed(self, ranges: dict[str, Range]) -> dict[str, Range]:
        return {name: completed(given, self.quantities[name]) for name, given in ranges.items()}

    def make_env(self, num_lanes: int) -> MujocoEnv:
        threads = self.settings.of(ComputeSettings).num_workers or own_cores()
        return MujocoEnv(num_lanes, self, threads)

    def write_level(self, level: np.ndarray, model: Any) -> None:
        """Write a level's values, and the fixed ones, into a copy of `self.model`."""
        values = self.parameters_of(level) | self.options.keywords
        write_into_copy(self.model, self.quantities, values, model)

    def for_testing(self) -> "MujocoDomain":
        """A test may bring a threshold of its own, so it is always told of blow-ups."""
        domain = copy.copy(self)
        domain.reports_blow_ups = True
        return domain

    def blew_up(self, reported: np.ndarray) -> np.ndarray:
        return reported == 0

    def judge_episodes(self, returns: np.ndarray, reported: np.ndarray | None = None) -> np.ndarray:
        """The return decides, but an episode that blew up has failed whatever it earned."""
        outcomes = super().judge_episodes(returns)
        if reported is not None and self.has("solved"):
            outcomes[self.blew_up(reported)] = 0
        return outcomes

    def has(self, part: str) -> bool:
        if part == "solved":
            return self.threshold is not None
        return _can_render() if part == "picture" else super().has(part)

    @property
    def success_is_a_high_score(self) -> bool:  # type: ignore[override]
        return self.has_own_threshold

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
        """Refuse, before training, a task that would not be played as it is written."""
        if not self.task.lags:  # Gymnasium's tasks are held against Gymnasium by our tests
            try:
                self._require_plain_play()
            except SimulatorFailed as error:
                raise UserError(f"cannot play {self.env_id}: {error}") from None
        self.try_ranges()

    def plain_player(self) -> PlainMujoco:
        """The task on a plain `MjModel` and `MjData`."""
        return PlainMujoco(self)

    def _require_plain_play(self) -> None:
        if self.allows_hidden_state:
            return
        with closing(self.make_env(2)) as env:
            env.reset(np.arange(2), np.tile(self.example_level(0), (2, 1)))
            if not np.array_equal(*env.data.state):
                raise UserError(
                    f"`start` of {self.env_id} gave two different states for one seed, so no level "
                    "could be replayed. Draw only from its `rng`."
                )
        player = self.plain_player()
        if player.has_luck(self.example_level(0)):
            warn(
                f"{self.env_id} draws noise of its own, so runs and tests will not repeat exactly."
            )
        else:
            way_out = "To go on all the same, give --allow_hidden_state."
            check_play(self, Adapted(self.plain_player, suspects="its functions", way_out=way_out))

    def try_ranges(self) -> None:
        """Refuse a range that changes no trajectory."""
        if self.settings.of(MujocoSettings).allow_idle_ranges:
            return
        for what, levels in self.contrasts().items():
            if len(levels) > 1 and play_alike(self, levels):
                raise UserError(
                    f"{what} changes no trajectory of {self.env_id} under random actions. A factor "
                    "of 0 stays 0, and a friction needs a contact. If only a skilled policy would "
                    "meet it, give --allow_idle_ranges."
                )


def _has_hidden_state(model: Any) -> bool:
    """Such as which bodies are asleep. MuJoCo then refuses to let lanes share one `MjData`."""
    try:
        Batch(model, 1, 1, persistent=False)
    except ValueError:
        return True
    return False


@cache
def _can_render() -> bool:
    """Tried in a process of its own, since a renderer with no display may abort its process."""
    trial = subprocess.run([sys.executable, "-c", _TRIAL_PICTURE], capture_output=True, check=False)
    return trial.returncode == 0
