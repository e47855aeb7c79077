"""Playing a level under the compiled rules and in MiniGrid's own env, side by side.

A walk would seldom get as far as a locked door. So before each action both agents are put in front
of some cell, most often an object, and every rule comes up within a few dozen steps.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uedlab.envs.domains.minigrid import episodes
from uedlab.envs.domains.minigrid.lanes import CompiledEnv
from uedlab.envs.domains.minigrid.reading import Unsupported
from uedlab.envs.domains.minigrid.rules import DROP, PICK_UP, TOGGLE
from uedlab.envs.domains.minigrid.simulator import MiniGridAdapter
from uedlab.envs.grid.world import DX, DY, FORWARD
from uedlab.envs.vector import Observations

_LANE = np.arange(1)
_STEPS = 48
# The action that does something to a cell of each of MiniGrid's kinds.
_APT_ACTIONS = {
    episodes.EMPTY: DROP,
    episodes.OPEN_DOOR: TOGGLE,
    episodes.KEY: PICK_UP,
    episodes.BALL: PICK_UP,
    episodes.BOX: TOGGLE,
}


def require_same_play(real: MiniGridAdapter, env: CompiledEnv, rng: np.random.Generator) -> None:
    """Take the same steps in both envs, past any ending, and last at the step limit.

    Args:
        real: MiniGrid's env, just reset.
        env: One lane, just reset to the same level.
        rng: The source of places and actions.

    Raises:
        Unsupported: If an observation, a reward or an ending differs.
    """
    num_actions = int(env.action_space.n)  # type: ignore[attr-defined]
    for count in range(1, _STEPS + 1):
        rows = env.snapshot(_LANE)
        kinds = episodes.codes_of(rows[0])[..., 0]
        pose = _pose_before_something(kinds, rng)
        if pose is None:
            return
        x, y, heading = pose
        action = _APT_ACTIONS.get(kinds[x + DX[heading], y + DY[heading]], FORWARD)
        if action >= num_actions or rng.random() < 0.5:
            action = int(rng.integers(num_actions))

        episode = episodes.header_of(rows[0])
        episode["status"] = episodes.RUNNING
        episode["x"], episode["y"], episode["heading"] = pose
        real.inner.agent_pos = x, y
        real.inner.agent_dir = heading
        if count == _STEPS:
            episode["steps"] = real.inner.step_count = real.inner.max_steps - 1
        env.restore(_LANE, rows)

        step = env.step(np.array([action]))
        observation, reward, terminated, truncated = real.step(action)
        outcome = reward, terminated, truncated and not terminated
        if (step.rewards[0], step.terminated[0], step.truncated[0]) != outcome:
            raise Unsupported(f"its action {action} ends otherwise than under the compiled rules")
        require_same_observation(observation, step.observations)


def require_same_observation(real: Mapping[str, Any], compiled: Observations) -> None:
    """Compare the observation of MiniGrid's env with that of one compiled lane.

    Raises:
        Unsupported: If they differ.
    """
    for name, rows in compiled.items():
        if not np.array_equal(rows[0], real[name]):
            raise Unsupported(f"its {name} is not the one that the compiled rules give")


def _pose_before_something(
    kinds: np.ndarray, rng: np.random.Generator
) -> tuple[int, int, int] | None:
    """An empty cell inside the outer ring, and a heading. Each kind is as likely to be ahead."""
    xs, ys = np.nonzero(kinds[1:-1, 1:-1] == episodes.EMPTY)
    if not len(xs):
        return None
    ahead = kinds[1 + xs[:, None] + DX, 1 + ys[:, None] + DY]
    present = np.flatnonzero(np.bincount(ahead.ravel()))
    places, headings = np.nonzero(ahead == present[rng.integers(len(present))])
    pick = rng.integers(len(places))
    return 1 + int(xs[places[pick]]), 1 + int(ys[places[pick]]), int(headings[pick])
