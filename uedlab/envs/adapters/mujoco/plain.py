"""A task on one `MjModel` and one `MjData`, as the reference for the check before training."""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np

from uedlab.envs.adapters.mujoco.env import BEFORE, are_sound, controls_of
from uedlab.envs.adapters.mujoco.messages import mujoco_warnings
from uedlab.envs.fidelity import Moment, PlainPlayer, Shake
from uedlab.envs.nesting import BARE

_STEPS_FOR_LUCK = 8


class PlainMujoco(PlainPlayer):
    """It calls `mj_step`, and gives the task's functions one lane.

    Args:
        domain: The `MujocoDomain`.
    """

    advice = (
        "Each row that a function gives must depend only on that lane's row of `data`, so give "
        "`axis=1` to sums and norms, and keep nothing between calls. To go on "
        "all the same, give --allow_hidden_state."
    )

    def __init__(self, domain: Any) -> None:
        self._domain = domain
        self._task = domain.task
        self._controls = controls_of(domain.model)
        self._model = copy.copy(domain.model)
        self._data = mujoco.MjData(self._model)
        self._steps = 0

    def reset(self, level: np.ndarray, shake: Shake = np.asarray) -> Moment | None:
        return self._if_comparable(self._reset, level)

    def step(self, action: np.ndarray) -> Moment | None:
        return self._if_comparable(self._step, action)

    def has_luck(self, level: np.ndarray) -> bool:
        """Whether the functions draw noise of their own, so that no two plays agree."""
        still = np.zeros(self._controls.shape, np.float32)
        plays = []
        for _ in range(3):  # the first play only gives the other two the same past
            moments = [self.reset(level), *(self.step(still) for _ in range(_STEPS_FOR_LUCK))]
            plays.append(
                [(*moment.observations[BARE], moment.reward) for moment in filter(None, moments)]
            )
        return plays[1] != plays[2]

    def _if_comparable(self, play: Callable[[Any], Moment], argument: np.ndarray) -> Moment | None:
        try:
            with mujoco_warnings(None), np.errstate(all="ignore"):
                moment = play(argument)
        # A function may use what only a batch has, such as `ray`. The env reports real errors.
        except Exception:
            return None
        observations = moment.observations[BARE][None]
        is_sound = are_sound(observations, np.array([moment.reward]), self._data.qvel[None])[0]
        return moment if is_sound and not self._data.warning.number.any() else None

    def _reset(self, level: np.ndarray) -> Moment:
        model = self._model
        data = self._data
        self._steps = 0
        if self._domain.quantities:
            self._domain.write_level(level, model)
            mujoco.mj_setConst(model, data)
        mujoco.mj_resetData(model, data)
        self._task.start(data.qpos, data.qvel, np.random.default_rng(int(level[-1])))
        mujoco.mj_forward(model, data)
        if not self._task.lags:
            self._work_out_extras()
        return Moment(self._observed())

    def _step(self, action: np.ndarray) -> Moment:
        task = self._task
        data = self._data
        before = SimpleNamespace(**{name: getattr(data, name)[None].copy() for name in BEFORE})
        action = action.clip(self._controls.low, self._controls.high)
        data.ctrl[:] = action
        mujoco.mj_step(self._model, data, task.frame_skip)
        if not task.lags:
            mujoco.mj_forward(self._model, data)
        self._work_out_extras()
        self._steps += 1
        observations = self._observed()
        [reward] = task.reward(self._as_lane(), before, action[None])
        [is_over] = task.ended(self._as_lane())
        is_out_of_steps = self._steps == self._domain.max_steps
        return Moment(observations, float(reward), bool(is_over), is_out_of_steps)

    def _work_out_extras(self) -> None:
        mujoco.mj_rnePostConstraint(self._model, self._data)
        mujoco.mj_subtreeVel(self._model, self._data)

    def _observed(self) -> dict[str, np.ndarray]:
        return {BARE: np.array(self._task.observe(self._as_lane()), float)[0]}

    def _as_lane(self) -> "_OneLane":
        lane = _OneLane(self._data, self._model)
        lane.dt = self._model.opt.timestep * self._task.frame_skip
        lane.model = self._domain.model
        lane.nsim = 1
        return lane


class _OneLane(SimpleNamespace):
    """The fields of the first of some objects that has each, with a first axis of one lane.

    A call such as `body("tip")` gives the same over those objects' named views.
    """

    def __init__(self, *owners: Any) -> None:
        self._owners = owners

    def __getattr__(self, name: str) -> Any:
        found = [getattr(owner, name) for owner in self._owners if hasattr(owner, name)]
        if not found:
            raise AttributeError(name)
        if callable(found[0]):
            return lambda key: _OneLane(*(view(key) for view in found))
        return found[0] if name in ("id", "name") else np.asarray(found[0])[None]
