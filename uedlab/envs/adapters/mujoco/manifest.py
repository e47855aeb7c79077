"""The MuJoCo domain's ids and settings, and `register_mujoco`. Importing this is cheap."""

import ctypes.util
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import model_validator

from uedlab.config.recipes import built_in_presets, built_in_recipes
from uedlab.envs.adapters.games import checked_limit
from uedlab.envs.adapters.gymnasium_ids.manifest import GymnasiumSettings
from uedlab.envs.adapters.mujoco.tasks import TASKS, Task, jittered, never
from uedlab.envs.domain import Domain
from uedlab.envs.manifest import Manifest
from uedlab.envs.registry import register
from uedlab.util.errors import UserError, needs_extra
from uedlab.util.files import expand
from uedlab.util.plugins import require_arguments
from uedlab.util.registry import load
from uedlab.util.sections import Settings, setting


class MujocoSettings(GymnasiumSettings):
    """MuJoCo"""

    contact_friction: bool | None = setting(
        None,
        "Whether a geom's friction is what its contacts get, as it is by default. If false, as in "
        "RRLS, it is one surface's value, and MuJoCo takes the larger of two.",
    )

    @model_validator(mode="before")
    @classmethod
    def _settle_friction(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Where a friction is named, the rule is spelled out, so that every file stores it."""
        named = f"{values.get('level_ranges')} {values.get('env_kwargs')}"
        if ".friction" in named and values.get("contact_friction") is None:
            return {**values, "contact_friction": True}
        return values


def _domain(env_id: str, settings: Settings, task: Task | None = None) -> Domain:
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    if not (has_screen or "mujoco" in sys.modules) and ctypes.util.find_library("OSMesa"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")  # MuJoCo reads it as it is imported
    with needs_extra(env_id, "'mujoco>=3.17'"):
        kind = load("uedlab.envs.adapters.mujoco.domain:MujocoDomain")
    return kind(env_id, settings, task or TASKS[env_id])


MANIFEST = Manifest(
    name="mujoco",
    env_ids=tuple(TASKS),
    domain=_domain,
    settings=MujocoSettings,
    teacher_networks={"towers": "uedlab.models.towers:Towers"},
    recipes=built_in_recipes("mujoco"),
    presets=built_in_presets("rrls_"),
    metric="return",
    pretrained={"hopper": Path(__file__).parent / "pretrained-hopper"},
)


def register_mujoco(
    env_id: str,
    path: str | Path,
    *,
    observe: Callable[..., Any],
    reward: Callable[..., Any],
    ended: Callable[..., Any] | None = None,
    start: Callable[..., Any] | None = None,
    frame_skip: int = 1,
    max_steps: int = 1000,
) -> None:
    """Add `--env_name env_id` for an MJCF file. Actions are its controls, within their ranges.

    The functions see all lanes at once. `data` has MjData's fields and named views with a first
    axis over lanes, such as `data.qpos` and `data.body("tip").xpos`, and the seconds of a step
    as `data.dt`. Every field is up to date with the state, as after `mj_forward`.

    Args:
        env_id: The new id.
        path: The MJCF file.
        observe: `observe(data)` gives (lanes, D) observations.
        reward: `reward(data, before, actions)` gives (lanes,) rewards. `before` has the `qpos`,
            `qvel` and `xpos` from before the step, and `actions` is (lanes, controls).
        ended: `ended(data)` gives (lanes,) whether each episode is over.
        start: `start(qpos, qvel, rng)` changes one lane's first state in place. By default it adds
            uniform noise of 0.005.
        frame_skip: Physics steps for each action.
        max_steps: The step at which an episode is truncated.

    Raises:
        UserError: The id is taken, the file is missing, or a function takes other arguments.

    Examples:
        >>> from pathlib import Path
        >>> import numpy as np
        >>> import uedlab
        >>> _ = Path("puck.xml").write_text('''
        ... <mujoco><worldbody><body name="puck">
        ...   <joint name="rail" type="slide" axis="1 0 0" damping="2"/><geom size="0.1" mass="1"/>
        ... </body></worldbody>
        ... <actuator><motor joint="rail" gear="10" ctrlrange="-1 1"/></actuator></mujoco>''')
        >>> uedlab.register_mujoco(
        ...     "Puck-v0",
        ...     "puck.xml",
        ...     observe=lambda data: np.hstack([data.qpos, data.qvel]),
        ...     reward=lambda data, before, actions: -abs(data.body("puck").xpos[:, 0] - 1),
        ...     frame_skip=25,
        ...     max_steps=20,
        ... )
    """
    require_arguments(observe, "`observe`", "data")
    require_arguments(reward, "`reward`", "data", "before", "actions")
    if ended is not None:
        require_arguments(ended, "`ended`", "data")
    if start is not None:
        require_arguments(start, "`start`", "qpos", "qvel", "rng")
    file = expand(path).absolute()
    if not file.is_file():
        raise UserError(f"there is no MJCF file {file}.")
    if type(frame_skip) is not int or frame_skip < 1:
        raise UserError(f"`frame_skip` must be a positive int, not {frame_skip!r}.")
    limit = checked_limit(max_steps)
    task = Task(file, observe, reward, ended or never, start or jittered, frame_skip, limit)
    domain = partial(_domain, task=task)
    register(
        replace(MANIFEST, name=env_id, env_ids=(env_id,), domain=domain, presets={}, pretrained={})
    )
