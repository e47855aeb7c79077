"""What a MuJoCo task is, and Gymnasium's five (Towers et al., 2024) as functions over lanes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

_ASSETS = Path(gymnasium.__file__).parent / "envs" / "mujoco" / "assets"


@dataclass(frozen=True)
class Task:
    """`register_mujoco`'s arguments, and the return that Gymnasium counts as solved."""

    path: Path
    observe: Callable[..., Any]
    reward: Callable[..., Any]
    ended: Callable[..., Any] | None
    start: Callable[..., Any] | None
    frame_skip: int
    max_steps: int = 1000
    threshold: float | None = None


def jittered(qpos: Any, qvel: Any, rng: np.random.Generator, size: float = 0.005) -> None:
    """The usual start: uniform noise on the model's own pose, and on its speeds."""
    qpos += rng.uniform(-size, size, len(qpos))
    qvel += rng.uniform(-size, size, len(qvel))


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
    height, angle = data.qpos[:, 1], data.qpos[:, 2]
    return ~((height > 0.8) & (height < 2) & (abs(angle) < 1))


def _legged(file: str, fell: Callable[[Any], np.ndarray], threshold: float | None) -> Task:
    def reward(data: Any, before: Any, actions: np.ndarray) -> np.ndarray:
        return _speed(data, before) + ~fell(data) - 1e-3 * _effort(actions)

    return Task(_ASSETS / file, partial(_pose, fastest=10), reward, fell, None, 4, 1000, threshold)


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
    "MuJoCo-InvertedPendulum-v5": Task(
        _ASSETS / "inverted_pendulum.xml",
        partial(_pose, skipped=0),
        lambda data, before, actions: 1.0 - _pole_fell(data),
        _pole_fell,
        partial(jittered, size=0.01),
        frame_skip=2,
        threshold=950,
    ),
    "MuJoCo-HalfCheetah-v5": Task(
        _ASSETS / "half_cheetah.xml",
        _pose,
        lambda data, before, actions: _speed(data, before) - 0.1 * _effort(actions),
        None,
        _shaken,
        frame_skip=5,
        threshold=4800,
    ),
    "MuJoCo-Ant-v5": Task(
        _ASSETS / "ant.xml", _ant_view, _ant_reward, _ant_fell, _shaken, 5, 1000, 6000
    ),
}
