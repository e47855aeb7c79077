"""One game: 4 frames an action, grey at 84 x 84, and the last 4 of those."""

from functools import partial
from typing import Any

import gymnasium
from gymnasium import wrappers

from uedlab.envs.gymnasium_ids.domain import GymnasiumDomain
from uedlab.util.errors import needs_extra, unknown
from uedlab.util.settings import Settings

with needs_extra("Atari", "ale-py opencv-python-headless"):
    import ale_py
    import cv2

_STEPS_IN_HALF_AN_HOUR = 27_000


def _make(env_id: str, **parameters: Any) -> gymnasium.Env:
    cv2.setNumThreads(0)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    game = gymnasium.make(env_id, frameskip=1, disable_env_checker=True, **parameters)
    stacked = wrappers.FrameStackObservation(wrappers.AtariPreprocessing(game), 4)
    return wrappers.TimeLimit(stacked, _STEPS_IN_HALF_AN_HOUR)


class AtariDomain(GymnasiumDomain):
    def __init__(self, env_id: str, settings: Settings) -> None:
        if env_id not in gymnasium.registry:
            raise unknown("environment id", env_id, gymnasium.registry)
        super().__init__(env_id, settings, partial(_make, env_id))
