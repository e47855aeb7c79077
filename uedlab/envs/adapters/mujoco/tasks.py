"""What a MuJoCo task is, and Gymnasium's five (Towers et al., 2024) as functions over lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

_ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"


def jittered(qpos: Any, qvel: Any, rng: np.random.Generator, size: float = 0.005) -> None:
    """The usual start: uniform noise on the model's own pose, and on its speeds."""
    qpos += rng.uniform(-size, size, len(qpos))
    qvel += rng.uniform(-size, size, len(qvel))


def never(data: Any) -> np.ndarray:
    """The `ended` of a task that only its step limit ends."""
    return np.zeros(len(data.qpos), bool)


@dataclass(frozen=True)
class Task:
    """`register_mujoco`'s arguments, and what Gymnasium's tasks need besides.

    Attributes:
        threshold: The return that Gymnasium counts as solved.
        lags: Whether fields such as `xpos` stay as `mj_step` leaves them, one physics step behind
            the state. Gymnasium's tasks are defined so.
        is_persistent: Whether each lane has an `MjData` of its own. Sharing one is quicker, and
            will do for a task that reads only the state.
    """

    path: Path
    observe: Callable[..., Any]
    reward: Callable[..., Any]
    ended: Callable[..., Any] = never
    start: Callable[..., Any] = jittered
    frame_skip: int = 1
    max_steps: int = 1000
    threshold: float | None = None
    lags: bool = False
    is_persistent: bool = True


def _gymnasium_task(file: str, is_persistent: bool = False, **parts: Any) -> Task:
    return Task(_ASSETS / file, lags=True, is_persistent=is_persistent, **parts)


def _shaken(qpos: Any, qvel: Any, rng: np.random.Generator) -> None:
    qpos += rng.uniform(-0.1, 0.1, len(qpos))
    qvel += 0.1 * rng.standard_normal(len(qvel))


def _pose(data: Any, skipped: int = 1, fastest: float = np.inf) -> np.ndarray:
    return np.concatenate([data.qpos[:, skipped:], data.qvel.clip(-fastest, fastest)], axis=1)


def _effort(actions: np.ndarray) -> np.ndarray:
    return np.square(actions).sum(axis=1)


def _speed(data: Any, before: Any) -> np.ndarray:
    return (data.qpos[:, 0] - before.qpos[:, 0]) / data.dt


def _pole_fell(data: Any) -> np.ndarray:
    return abs(data.qpos[:, 1]) > 0.2


def _hopper_fell(data: Any) -> np.ndarray:
    is_tame = (abs(data.qpos[:, 2:]) < 100).all(axis=1) & (abs(data.qvel) < 100).all(axis=1)
    return ~(is_tame & (data.qpos[:, 1] > 0.7) & (abs(data.qpos[:, 2]) < 0.2))


def _walker_fell(data: Any) -> np.ndarray:
    height = data.qpos[:, 1]
    angle = data.qpos[:, 2]
    return ~((height > 0.8) & (height < 2) & (abs(angle) < 1))


def _legged(file: str, fell: Callable[[Any], np.ndarray], threshold: float | None) -> Task:
    def reward(data: Any, before: Any, actions: np.ndarray) -> np.ndarray:
        return _speed(data, before) + ~fell(data) - 1e-3 * _effort(actions)

    observe = partial(_pose, fastest=10)
    return _gymnasium_task(
        file, observe=observe, reward=reward, ended=fell, frame_skip=4, threshold=threshold
    )


def _ant_fell(data: Any) -> np.ndarray:
    return (data.qpos[:, 2] < 0.2) | (data.qpos[:, 2] > 1)


def _ant_view(data: Any) -> np.ndarray:
    forces = data.cfrc_ext[:, 1:].clip(-1, 1).reshape(len(data.qpos), -1)
    return np.concatenate([_pose(data, 2), forces], axis=1)


def _ant_reward(data: Any, before: Any, actions: np.ndarray) -> np.ndarray:
    speed = (data.xpos[:, 1, 0] - before.xpos[:, 1, 0]) / data.dt
    impact = np.square(data.cfrc_ext.clip(-1, 1)).sum(axis=(1, 2))
    return speed + ~_ant_fell(data) - 0.5 * _effort(actions) - 5e-4 * impact


TASKS = {
    "MuJoCo-Hopper-v5": _legged("hopper.xml", _hopper_fell, 3800),
    "MuJoCo-Walker2d-v5": _legged("walker2d_v5.xml", _walker_fell, None),
    "MuJoCo-InvertedPendulum-v5": _gymnasium_task(
        "inverted_pendulum.xml",
        observe=partial(_pose, skipped=0),
        reward=lambda data, before, actions: 1.0 - _pole_fell(data),
        ended=_pole_fell,
        start=partial(jittered, size=0.01),
        frame_skip=2,
        threshold=950,
    ),
    "MuJoCo-HalfCheetah-v5": _gymnasium_task(
        "half_cheetah.xml",
        observe=_pose,
        reward=lambda data, before, actions: _speed(data, before) - 0.1 * _effort(actions),
        start=_shaken,
        frame_skip=5,
        threshold=4800,
    ),
    "MuJoCo-Ant-v5": _gymnasium_task(
        "ant.xml",
        observe=_ant_view,
        reward=_ant_reward,
        ended=_ant_fell,
        start=_shaken,
        frame_skip=5,
        threshold=6000,
        is_persistent=True,
    ),
}
