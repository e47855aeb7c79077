"""Finding what, besides a level and the actions, decides an episode in a user's environment."""

import time
from collections.abc import Iterable
from contextlib import closing
from typing import Any

import numpy as np

from uedlab.envs.gymnasium_ids.playing import trial_steps
from uedlab.envs.gymnasium_ids.step_limit import layers_of
from uedlab.envs.vector import Observations
from uedlab.util.errors import UserError, warn

_LEVELS, _MOST_STEPS, _MOST_SECONDS = 3, 300, 2
_BOTH = np.arange(2)
_ANYWAY = "To go on all the same, give --allow_hidden_state."
# What Gymnasium's normalising wrappers and their copies call their statistics.
_OF_OBSERVATIONS, _OF_REWARDS = ("obs_rms",), ("return_rms", "ret_rms")


def normaliser_problem(env: Any, rewards_too: bool = True) -> str | None:
    """Why a wrapper that keeps running statistics cannot be used, if `env` has one."""
    for layer in layers_of(env):
        name, own = type(layer).__name__, getattr(layer, "__dict__", {})
        if not getattr(layer, "update_running_mean", True):
            continue
        if any(one in own for one in _OF_OBSERVATIONS):
            return (
                f"{name} keeps statistics that each lane, test and resumed run would begin afresh, "
                "so the student would be tested on other numbers than it learned from. Remove it, "
                "or give it fixed statistics and set its `update_running_mean` to False."
            )
        if rewards_too and any(one in own for one in _OF_REWARDS):
            return (
                f"{name} changes the rewards' scale as it goes, so no two returns could be "
                "compared. Remove it, and give --normalize_returns true."
            )
    return None


def check_replays(domain: Any) -> bool:
    """Refuse an environment in which training or its tests would go wrong.

    Args:
        domain: A `GymnasiumDomain`.

    Returns:
        Whether a level and the actions fix an episode.
    """
    name, is_allowed = domain.env_id, domain.allows_hidden_state
    levels = domain.generate(_LEVELS, np.random.default_rng(0))
    with closing(domain.make_env(2)) as env:
        # Two simulators with the same past tell luck from what earlier episodes left behind.
        plays = [
            _for_a_while(trial_steps(domain, env, _BOTH, level[None].repeat(2, 0), _MOST_STEPS))
            for level in levels
        ]
        has_luck = any(
            _differ(rows[0], rows[1]) for steps in plays for s in steps for rows in s.values()
        )
        again = list(trial_steps(domain, env, _BOTH, levels[[0, 0]], len(plays[0]) - 1))
    pairs = zip(plays[0], again, strict=False)
    if not has_luck and not any(_differ(one[k], other[k]) for one, other in pairs for k in one):
        return True
    if is_allowed:
        return False
    if not has_luck:
        raise UserError(
            f"{name} carries state from one episode to the next: a level played differently after "
            f"other levels. Look for it in {domain.suspects}. Each reset must start from fixed "
            "values: write `mass = 2.0 * scale`, not `mass *= scale`, and keep no running "
            f"statistics or counts. {_ANYWAY}"
        )
    problem = f"{name} played two different episodes from the same seed and actions"
    advice = "Draw only from `self.np_random`, or from generators that `reset` seeds."
    if domain.settings.uses("reload") and domain.is_only_a_seed:
        raise UserError(
            f"{problem}, so --method {domain.settings['method']} has no level to replay. {advice} "
            f"Or use --method dr. {_ANYWAY}"
        )
    warn(f"{problem}, so runs and tests will not repeat exactly. {advice}")
    return False


def _for_a_while(steps: Iterable[Observations]) -> list[Observations]:
    """A slow simulator gets fewer steps."""
    record, deadline = [], None
    for step in steps:
        record.append(step)
        deadline = deadline or time.monotonic() + _MOST_SECONDS
        if time.monotonic() > deadline:
            break
    return record


def _differ(one: np.ndarray, other: np.ndarray) -> bool:
    return not np.allclose(one, other, atol=1e-6)
