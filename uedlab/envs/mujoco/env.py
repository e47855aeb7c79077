"""A MuJoCo task's lanes, on `mujoco.batch` and its threads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
from gymnasium import spaces
from mujoco.batch import Batch, SimulationError

from uedlab.envs.mujoco.tasks import jittered
from uedlab.envs.nesting import BARE
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.util.errors import SimulatorFailed, UserError

# Fields that a step leaves out, and what works each out.
_AFTERWARDS = dict.fromkeys(("cfrc_ext", "cfrc_int", "cacc"), mujoco.mj_rnePostConstraint)
_AFTERWARDS |= dict.fromkeys(("subtree_linvel", "subtree_angmom"), mujoco.mj_subtreeVel)
_KEPT = ("qpos", "qvel", "xpos")
# An observation or a reward beyond this comes from a simulation that is blowing up.
_HUGE = 1e8
_PICTURE = 240, 320


@contextmanager
def quietly() -> Iterator[None]:
    """MuJoCo would print each warning, and write it to a file in the working folder."""
    before = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(before)


class Lanes(Batch):
    """The `data` of a task's functions. A field is current from the first time that it is read."""

    def __init__(self, model: Any, lanes: int, threads: int, dt: float, persistent: bool) -> None:
        super().__init__(model, lanes, threads, persistent=persistent)
        self.__dict__.update(dt=dt, afterwards={}, known=set(), scratch=mujoco.MjData(model))

    def bind(self, name: str) -> np.ndarray:
        if name in _AFTERWARDS:
            if name not in self.afterwards:
                self.afterwards[name] = np.zeros((self.nsim, *getattr(self.scratch, name).shape))
            return self.afterwards[name]
        rows = super().bind(name)
        if name not in self.known:
            self.known.add(name)
            if not rows.flags.writeable:
                self.forward()
        return rows

    def finish(self, lanes: np.ndarray) -> None:
        """Work out the fields that a step leaves out, if any are read."""
        for lane in lanes.tolist() if self.afterwards else ():
            data = self.get_data(lane, self.scratch)
            model = self.model if [*self.afterwards] == ["cfrc_ext"] else self.get_model(lane)
            for name, rows in self.afterwards.items():
                _AFTERWARDS[name](model, data)
                rows[lane] = getattr(data, name)


class MujocoEnv(VectorEnv):
    """A simulation that blows up is truncated at its last good observation, with no reward.

    Args:
        num_lanes: How many.
        domain: The `MujocoDomain`.
        threads: How many threads step them.
        persistent: Whether the task reads fields that a step leaves out.
    """

    saved = ("levels", "steps", "seen", "before", "blow_ups")
    saves_episodes = can_crash = True

    def __init__(self, num_lanes: int, domain: Any, threads: int, persistent: bool) -> None:
        super().__init__(num_lanes)
        self._domain, self._task, model = domain, domain.task, domain.model
        self._fixed = domain.options.keywords
        dt = model.opt.timestep * self._task.frame_skip
        self.data = Lanes(model, num_lanes, min(threads, num_lanes), dt, persistent)
        self.levels = np.tile(domain.example_level(0), (num_lanes, 1))
        self.steps, self.blow_ups = np.full(num_lanes, -1), 0  # -1 in an idle lane
        limits = np.where(
            model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, [-np.inf, np.inf]
        )
        self.action_space = self._controls = spaces.Box(*limits.astype(np.float32).T)
        with quietly():
            self.before = {name: np.array(self.data.bind(name)) for name in _KEPT}
            self.seen = self._observed().astype(np.float32)
            self._outcomes(np.zeros((num_lanes, model.nu), np.float32))
        self.observation_space = spaces.Dict(
            {BARE: spaces.Box(-np.inf, np.inf, self.seen.shape[1:])}
        )
        self._renderer: Any = None

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        data, ordered = self.data, np.sort(lanes)
        self.levels[lanes], self.steps[lanes] = levels, 0
        with quietly():
            self._set_parameters(ordered)
            data.reset(ordered, stage=mujoco.mjtStage.mjSTAGE_NONE)
            qpos, qvel, start = data.qpos, data.qvel, self._task.start or jittered
            for lane, seed in zip(lanes.tolist(), levels[:, -1].tolist(), strict=True):
                _call("start", start, qpos[lane], qvel[lane], np.random.default_rng(int(seed)))
            data.forward(ordered)
        for rows in data.afterwards.values():  # as in Gymnasium, until the first step
            rows[lanes] = 0
        self.seen[lanes] = self._observed()[lanes]
        if not np.isfinite(self.seen[lanes]).all():
            raise SimulatorFailed("an episode's first observation is not finite.")
        for name, rows in self.before.items():
            rows[lanes] = data.bind(name)[lanes]
        return {BARE: self.seen[lanes]}

    def step(self, actions: np.ndarray) -> Step:
        data, running = self.data, self.steps >= 0
        lanes, is_broken = np.flatnonzero(running), np.zeros(self.num_lanes, bool)
        actions = np.minimum(np.maximum(actions, self._controls.low), self._controls.high)
        data.ctrl[lanes], due = actions[lanes], data.time + data.dt
        with quietly(), np.errstate(all="ignore"):
            try:
                data.step(lanes, self._task.frame_skip)
            except SimulationError:
                is_broken = running & (data.status != 0)
            data.finish(lanes)
            seen, (rewards, ended) = self._observed(), self._outcomes(actions)
            # MuJoCo restarts an unstable simulation by itself, and with it the clock.
            is_broken |= abs(data.time - due) > data.dt / self._task.frame_skip / 2
            is_broken |= ~((abs(seen).max(axis=1) < _HUGE) & (abs(rewards) < _HUGE))
        is_sound = running & ~is_broken
        self.blow_ups += len(lanes) - int(is_sound.sum())
        np.copyto(self.seen, seen, "same_kind", is_sound[:, None])
        for name, rows in self.before.items():
            rows[is_sound] = data.bind(name)[is_sound]
        self.steps += running
        terminated = is_sound & ended
        truncated = running & ~terminated & (is_broken | (self.steps == self._domain.max_steps))
        self.steps[terminated | truncated] = -1
        return Step({BARE: self.seen.copy()}, np.where(is_sound, rewards, 0), terminated, truncated)

    def _set_parameters(self, lanes: np.ndarray) -> None:
        domain = self._domain
        values = domain.columns_of(self.levels[lanes]) | self._fixed
        for name, targets in domain.targets.items():
            for field, places, units, _ in targets:
                rows = self.data.expand(field).reshape(self.num_lanes, -1)
                rows[lanes[:, None], places] = np.reshape(values[name], (-1, 1)) * units
        if domain.targets:
            self.data.set_const(lanes)

    def _observed(self) -> np.ndarray:
        seen = np.asarray(_call("observe", self._task.observe, self.data))
        if seen.ndim != 2 or len(seen) != self.num_lanes or seen.dtype.kind not in "biuf":
            raise UserError(f"`observe` must give (lanes, D) numbers, not the shape {seen.shape}.")
        return seen

    def _outcomes(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        task, before = self._task, SimpleNamespace(**self.before)
        rewards = _call("reward", task.reward, self.data, before, actions)
        ended = _call("ended", task.ended, self.data) if task.ended else self.steps < -1
        for role, column in (("reward", rewards), ("ended", ended)):
            if np.shape(column) != (self.num_lanes,):
                raise UserError(f"`{role}` must give (lanes,) values, not {np.shape(column)}.")
        return np.asarray(rewards, float), np.asarray(ended, bool)

    def stats(self) -> dict[str, float]:
        return {"blow_ups": self.blow_ups}

    def render(self, lane: int) -> np.ndarray | None:
        if not self._domain.has("picture"):
            return None
        model, data = self.data.get_model(lane), self.data.get_data(lane)
        with quietly():
            mujoco.mj_forward(model, data)
            self._renderer = self._renderer or mujoco.Renderer(self._domain.model, *_PICTURE)
            self._renderer.update_scene(data, 0 if model.ncam else -1)
            self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = False  # slow in software
            return self._renderer.render()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"physics": self.data.state * (self.steps >= 0)[:, None]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        with quietly():
            self._set_parameters(np.arange(self.num_lanes))
        self.data.state[self.steps >= 0] = state["physics"][self.steps >= 0]

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._renderer = None


def _call(role: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:  # a user's code may raise anything
        raise UserError(f"`{role}` failed: {type(error).__name__}: {error}") from error
