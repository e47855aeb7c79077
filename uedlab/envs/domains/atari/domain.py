"""One game: 4 frames an action, grey at 84 x 84, and the last 4 of those."""

import re
from contextlib import closing
from functools import partial
from typing import Any

import gymnasium
from gymnasium import wrappers

from uedlab.envs.adapters.gymnasium_ids.domain import GymnasiumDomain
from uedlab.util.errors import needs_extra, unknown
from uedlab.util.sections import Settings

with needs_extra("Atari", "ale-py opencv-python-headless"):
    import ale_py
    import cv2

_STEPS_IN_HALF_AN_HOUR = 27_000


def _meanings(game: Any) -> list[str]:
    return game.unwrapped.get_action_meanings()


def _make(env_id: str, **parameters: Any) -> gymnasium.Env:
    cv2.setNumThreads(0)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    game = gymnasium.make(env_id, frameskip=1, disable_env_checker=True, **parameters)
    can_wait = _meanings(game)[0] == "NOOP"  # a few board games have no such action
    seen = wrappers.AtariPreprocessing(game, noop_max=30 if can_wait else 0)
    stacked = wrappers.FrameStackObservation(seen, 4)
    return wrappers.TimeLimit(stacked, _STEPS_IN_HALF_AN_HOUR)


class AtariDomain(GymnasiumDomain):
    def __init__(self, env_id: str, settings: Settings) -> None:
        if env_id not in gymnasium.registry:
            raise unknown("environment id", env_id, gymnasium.registry)
        super().__init__(env_id, settings, partial(_make, env_id))

    @property
    def keys(self) -> str:
        """A person's controls: the arrows, and space to fire, as this game numbers its actions."""
        with closing(self.make_simulator()) as game:
            meanings = _meanings(game.env)
        chords = ("+".join(re.findall("UP|DOWN|LEFT|RIGHT|FIRE", meaning)) for meaning in meanings)
        return ",".join(
            f"{chord.replace('FIRE', 'space').lower() or 'none'}={action}"
            for action, chord in enumerate(chords)
        )
