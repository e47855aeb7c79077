"""Which domain a Gymnasium environment gets. That is known only once it has been made."""

from collections.abc import Callable
from typing import Any

from uedlab.config.sections import Settings
from uedlab.envs.gymnasium_ids.domain import GymnasiumDomain
from uedlab.envs.gymnasium_ids.functions import FunctionDomain
from uedlab.envs.gymnasium_ids.registration import LevelFunctions
from uedlab.util.registry import load

_NO_FUNCTIONS = LevelFunctions()


def domain_for(
    env_id: str,
    settings: Settings,
    make: Callable[..., Any] | None = None,
    functions: LevelFunctions = _NO_FUNCTIONS,
) -> GymnasiumDomain:
    """The domain of an id of Gymnasium's, or of one that `register_env` added."""
    if make and functions.generate:
        return FunctionDomain(env_id, settings, make, functions)
    arguments = env_id, settings, make, functions.apply, functions.draw
    domain = GymnasiumDomain(*arguments)
    if domain.is_minigrid:  # its module imports minigrid, which is optional
        return load("uedlab.envs.minigrid.domain:MiniGridDomain")(*arguments)
    return domain
