"""A MuJoCo task as a vector env, on `mujoco.batch` and its threads."""

from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from mujoco import mjtStage, mjtWarning
from mujoco.batch import SimulationError

from uedlab.envs.adapters.mujoco.lanes import Lanes
from uedlab.envs.adapters.mujoco.messages import mujoco_warnings, warn_once
from uedlab.envs.adapters.mujoco.targets import write_values
from uedlab.envs.nesting import BARE
from uedlab.envs.snapshots import packed, unpack
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv
from uedlab.util.causes import cause_of
from uedlab.util.errors import SimulatorFailed, UserError

# The fields that `reward` gets from before the step.
BEFORE = ("qpos", "qvel", "xpos")
# A simulation is blowing up if a speed is huge, or if one is wild and the task's numbers are huge.
_HUGE = 1e8
_WILD_SPEED = 1e3
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# The warnings with which MuJoCo drops contacts for lack of memory. Its others mean a blow-up.
_OUT_OF_MEMORY = [int(mjtWarning.mjWARN_CONTACTFULL), int(mjtWarning.mjWARN_CNSTRFULL)]
_MEMORY_ERRORS = ("overflow", "memory", "arena")
_IDLE = -1
_PICTURE = 240, 320


class MujocoEnv(VectorEnv):
    """A simulation that blows up is truncated at its last good observation, and has failed.

    Args:
        num_lanes: How many.
        domain: The `MujocoDomain`.
        threads: How many threads step them.

    Attributes:
        data: The lanes' physics.
        levels: (lanes, parameters + 1) the level in each lane.
        steps: (lanes,) the steps of each episode so far, or -1 in an idle lane.
        seen: (lanes, D) the latest good observations.
        before: By name, (lanes, ...) the `BEFORE` fields as of those observations.
        blow_ups: How many episodes have blown up.
    """

    saved = ("levels", "steps", "seen", "before", "blow_ups")
    saves_episodes = True
    can_crash = True
    restores = True

    def __init__(self, num_lanes: int, domain: Any, threads: int) -> None:
        super().__init__(num_lanes)
        self._domain = domain
        self._task = task = domain.task
        self._fixed_values = domain.options.keywords
        self._renderer: Any = None
        if domain.has_hidden_state:
            self.saves_episodes = False
            self.restores = False

        threads = min(threads, num_lanes)
        self.data = Lanes(domain.model, num_lanes, threads, task.frame_skip, task.is_persistent)
        self.levels = np.tile(domain.example_level(0), (num_lanes, 1))
        self.steps = np.full(num_lanes, _IDLE)
        self.blow_ups = 0
        self._blew_up = np.zeros(num_lanes, bool)
        # The values that each lane's model was last given, and whether it was given any.
        self._model_values = self.levels[:, :-1].copy()
        self._has_values = np.zeros(num_lanes, bool)
        self.action_space = self._controls = controls_of(domain.model)

        # The functions are tried once, which also shows `data` the fields that they read.
        with mujoco_warnings(domain.env_id), np.errstate(all="ignore"):
            try:
                self.before = {name: np.array(self.data.bind(name)) for name in BEFORE}
            except SimulationError as error:
                raise UserError(self._failure(self.data.error(error.ids[0]))) from None
            self.seen = self._observed().astype(domain.observation_type)
            self._outcomes(np.zeros((num_lanes, domain.model.nu), np.float32))
        observations = spaces.Box(-np.inf, np.inf, self.seen.shape[1:], domain.observation_type)
        self.observation_space = spaces.Dict({BARE: observations})

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        data = self.data
        ordered = np.sort(lanes)  # as a batch wants them
        self.levels[lanes] = levels
        with mujoco_warnings(self._domain.env_id), np.errstate(all="ignore"):
            self._update_models(lanes)
            data.reset(ordered, stage=mjtStage.mjSTAGE_NONE)
            for lane, seed in zip(lanes.tolist(), levels[:, -1].tolist(), strict=True):
                rng = np.random.default_rng(int(seed))
                _call("start", self._task.start, data.qpos[lane], data.qvel[lane], rng)
            try:
                data.forward(ordered)
            except SimulationError as error:
                raise SimulatorFailed(self._failure(data.error(error.ids[0]))) from None
            if self._task.lags:  # Gymnasium has none of these until the first step
                for rows in data.extras.values():
                    rows[lanes] = 0
            else:
                data.work_out_extras(lanes)
            self.seen[lanes] = self._observed()[lanes]
        if not np.isfinite(self.seen[lanes]).all():
            raise SimulatorFailed("an episode's first observation is not finite.")
        for name, rows in self.before.items():
            rows[lanes] = data.bind(name)[lanes]
        self.steps[lanes] = 0
        self._blew_up[lanes] = False
        return {BARE: self.seen[lanes]}

    def step(self, actions: np.ndarray) -> Step:
        data = self.data
        is_running = self.steps != _IDLE
        lanes = np.flatnonzero(is_running)
        actions = np.minimum(np.maximum(actions, self._controls.low), self._controls.high)
        data.ctrl[lanes] = actions[lanes]
        stage = mjtStage.mjSTAGE_NONE if self._task.lags else data.stage
        with mujoco_warnings(self._domain.env_id), np.errstate(all="ignore"):
            with suppress(SimulationError):  # the other lanes have gone on, and `status` tells
                data.step(lanes, self._task.frame_skip, stage)
            is_sound = is_running & ~self._complaints(is_running)
            data.work_out_extras(np.flatnonzero(is_sound))
            observations = self._observed()
            rewards, is_over = self._outcomes(actions)
            is_sound &= are_sound(observations, rewards, data.qvel)
        np.copyto(self.seen, observations, "same_kind", is_sound[:, None])
        for name, rows in self.before.items():
            rows[is_sound] = data.bind(name)[is_sound]

        blew_up = is_running & ~is_sound
        if blew_up.any():
            self._note_blow_ups(blew_up)
        self.steps += is_running
        terminated = is_sound & is_over
        truncated = blew_up | (~terminated & (self.steps == self._domain.max_steps))
        self.steps[terminated | truncated] = _IDLE
        return Step({BARE: self.seen.copy()}, np.where(is_sound, rewards, 0), terminated, truncated)

    def _complaints(self, is_running: np.ndarray) -> np.ndarray:
        """(lanes,) where MuJoCo found the simulation unstable.

        Raises:
            SimulatorFailed: If a stable one ran out of memory, since that would go on happening.
        """
        data = self.data
        counts = data.warning[:, :, 1]  # of each kind, since the lane's reset
        has_complaint = is_running & (counts.any(axis=1) | (data.status != 0))
        for lane in np.flatnonzero(has_complaint).tolist():
            error = data.error(lane)
            is_full = counts[lane, _OUT_OF_MEMORY].any() or _is_about_memory(error)
            if is_full and not np.delete(counts[lane], _OUT_OF_MEMORY).any():
                raise SimulatorFailed(self._failure(error))
        return has_complaint

    def _failure(self, error: str) -> str:
        """The message for an error of MuJoCo's, or with none, for contacts that it dropped."""
        if error and not _is_about_memory(error):
            return f"MuJoCo cannot simulate {self._task.path}: {error}"
        return (
            f"MuJoCo ran out of memory for the contacts and constraints of {self._task.path}. "
            'Raise `<size memory="..."/>` in that file, and remove any `nconmax` or `njmax`.'
        )

    def _note_blow_ups(self, blew_up: np.ndarray) -> None:
        self._blew_up |= blew_up
        self.blow_ups += int(blew_up.sum())
        warn_once(
            f"a simulation of {self._domain.env_id} blew up, or its task gave a NaN. Such an "
            "episode is cut short, and is no success. A shorter `timestep` or "
            '`integrator="implicitfast"` may keep it stable.'
        )

    def reported_successes(self) -> np.ndarray | None:
        """A blow-up is a failure. Of other episodes, the env says nothing."""
        return np.where(self._blew_up, 0, np.nan) if self._domain.reports_blow_ups else None

    def _update_models(self, lanes: np.ndarray) -> None:
        """Give these lanes' models their levels' values, unless they have them already."""
        domain = self._domain
        is_new = (self._model_values[lanes] != self.levels[lanes, :-1]).any(axis=1)
        changed = np.sort(lanes[is_new | ~self._has_values[lanes]])
        if not (domain.quantities and len(changed)):
            return
        self._model_values[changed] = self.levels[changed, :-1]
        self._has_values[changed] = True
        values = domain.columns_of(self.levels[changed]) | self._fixed_values
        write_values(domain.model, domain.quantities, values, self._model_rows, changed)
        self.data.set_const(changed)

    def _model_rows(self, field: str) -> np.ndarray:
        return self.data.expand(field).reshape(self.num_lanes, -1)

    def _observed(self) -> np.ndarray:
        seen = np.asarray(_call("observe", self._task.observe, self.data))
        if seen.ndim != 2 or len(seen) != self.num_lanes or seen.dtype.kind not in "biuf":
            raise UserError(f"`observe` must give (lanes, D) numbers, not the shape {seen.shape}.")
        return seen

    def _outcomes(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(lanes,) rewards, and (lanes,) whether the task ends each episode."""
        before = SimpleNamespace(**self.before)
        rewards = _call("reward", self._task.reward, self.data, before, actions)
        is_over = _call("ended", self._task.ended, self.data)
        for role, column in (("reward", rewards), ("ended", is_over)):
            if np.shape(column) != (self.num_lanes,):
                raise UserError(f"`{role}` must give (lanes,) values, not {np.shape(column)}.")
        return np.asarray(rewards, float), np.asarray(is_over, bool)

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        return packed(self._episode_arrays(), lanes)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        """Nothing is left to chance after an episode's start, so `rng` changes nothing."""
        unpack(snapshots, self._episode_arrays(), lanes)
        with mujoco_warnings(self._domain.env_id):
            self._update_models(lanes)
        self.data.warning[lanes] = 0
        self._blew_up[lanes] = False
        return {BARE: self.seen[lanes]}

    def _episode_arrays(self) -> list[np.ndarray]:
        """All that the rest of an episode depends on. The state holds the solver's warm start."""
        return [self.levels, self.steps, self.data.state, self.seen, *self.before.values()]

    def state_dict(self) -> dict[str, Any]:
        is_running = self.steps != _IDLE
        return super().state_dict() | {"physics": np.where(is_running[:, None], self.data.state, 0)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.seen = self.seen.astype(self._domain.observation_type)  # it was once always float32
        with mujoco_warnings(self._domain.env_id):
            self._update_models(np.arange(self.num_lanes))
        is_running = self.steps != _IDLE
        self.data.state[is_running] = state["physics"][is_running]
        self.data.warning[:] = 0

    def stats(self) -> dict[str, float]:
        return {"blow_ups": self.blow_ups}

    def render(self, lane: int) -> np.ndarray | None:
        if not self._domain.has("picture"):
            return None
        model = self.data.get_model(lane)
        data = self.data.get_data(lane)
        with mujoco_warnings(None):
            mujoco.mj_forward(model, data)
            self._renderer = self._renderer or mujoco.Renderer(self._domain.model, *_PICTURE)
            self._renderer.update_scene(data, 0 if model.ncam else -1)
            self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False  # slow in software
            return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._renderer = None


def are_sound(observations: np.ndarray, rewards: np.ndarray, qvel: np.ndarray) -> np.ndarray:
    """(lanes,) whether a step's numbers are those of a stable simulation. A NaN never is."""
    speed = abs(qvel).max(axis=1, initial=0)
    largest = np.maximum(abs(observations).max(axis=1), abs(rewards))
    limit = np.where(speed < _WILD_SPEED, _LARGEST_FLOAT32, _HUGE)
    return np.maximum(largest, speed) < limit


def controls_of(model: Any) -> spaces.Box:
    """The space of a model's controls. One with no limits is unbounded."""
    is_limited = model.actuator_ctrllimited[:, None]
    limits = np.where(is_limited, model.actuator_ctrlrange, [-np.inf, np.inf])
    low, high = limits.astype(np.float32).T
    return spaces.Box(low, high)


def _is_about_memory(error: str) -> bool:
    return any(word in error for word in _MEMORY_ERRORS)


def _call(role: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # a user's code may raise anything
        raise UserError(f"`{role}` failed: {cause_of(error)}") from error
