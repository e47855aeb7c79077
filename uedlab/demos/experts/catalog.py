"""Experts by name. Importing this is cheap."""

from dataclasses import dataclass
from typing import Any

from uedlab.util.registry import Registry


@dataclass(frozen=True)
class ExpertEntry:
    env_name: str
    # Anything that `--expert` takes, or a function from an observation to an action.
    source: Any
    # For Stable-Baselines3: the class that loads it, such as "ppo".
    algorithm: str | None = None
    # The return that `collect` asks for by default.
    threshold: float | None = None


experts: Registry[ExpertEntry] = Registry("expert", "uedlab.experts")
"""The registered experts. `experts[name]` gives an entry, as `register_expert` made it."""


def register_expert(
    name: str,
    env_name: str,
    source: Any,
    algorithm: str | None = None,
    threshold: float | None = None,
) -> None:
    """Add `--expert name`.

    Args:
        name: The expert's name.
        env_name: The id that it plays.
        source: Anything that `--expert` takes, or a function from an observation to an action.
        algorithm: For Stable-Baselines3, the class that loads it, such as "ppo".
        threshold: The return that `collect` asks for by default.
    """
    experts.register(name, ExpertEntry(env_name, source, algorithm, threshold))


# The RL Zoo models that IL-Datasets (Gavenski et al., 2024) uses, with its thresholds.
_THRESHOLDS = {
    "ppo-CartPole-v1": 500,
    "dqn-MountainCar-v0": -110,
    "dqn-Acrobot-v1": -75,
    "td3-Ant-v3": 5822,
    "sac-Ant-v3": 5181,
    "td3-Walker2d-v3": 4703,
    "td3-Swimmer-v3": 359,
    "td3-HalfCheetah-v3": 9709,
    "td3-Hopper-v3": 3604,
    "sac-Humanoid-v3": 6251,
}
for _name, _threshold in _THRESHOLDS.items():
    _algorithm, _, _env_name = _name.partition("-")
    # Gymnasium no longer makes MuJoCo's v3 tasks; v4 has the same spaces.
    register_expert(
        _name, _env_name.replace("-v3", "-v4"), f"hf://sb3/{_name}", _algorithm, _threshold
    )
experts.mark_built_in()
