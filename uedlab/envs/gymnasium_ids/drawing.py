"""Pictures of a user's levels."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from uedlab.envs.gymnasium_ids.registration import result_of
from uedlab.envs.simulators import Simulator
from uedlab.util.errors import SimulatorFailed, UserError
from uedlab.util.workers import Worker, call_all

_LEAST_SIDE = 128


class _Painter:
    def __init__(self, make: Callable[[], Simulator]) -> None:
        self._make = make

    def draws(self, level: np.ndarray) -> bool:
        with closing(self._make()) as simulator:
            simulator.reset(level)
            return simulator.render() is not None

    def close(self) -> None:
        pass


def can_draw(make: Callable[[], Simulator], level: np.ndarray) -> bool:
    """Tried in a process of its own, since a renderer with no display may abort its process."""
    with closing(Worker(partial(_Painter, make))) as worker:
        try:
            return call_all([(worker, "draws", (level,))])[0]
        except SimulatorFailed:
            return False


def checked_picture(draw: Callable[..., Any], level: Any) -> np.ndarray:
    """What a user's `draw` gives, as (height, width, 3) uint8. A small picture is enlarged."""
    picture = np.asarray(result_of(draw, "draw", level))
    if picture.ndim == 2:
        picture = picture[..., None].repeat(3, axis=2)
    is_numbers = picture.dtype.kind in "biuf" and picture.size > 0
    most = 255 if picture.dtype.kind in "iu" else 1
    if not (is_numbers and picture.ndim == 3 and picture.shape[2] in (3, 4)):
        raise UserError(f"`draw` must give a (height, width, 3) array, not {picture.shape}.")
    if not 0 <= picture.min() <= picture.max() <= most:
        raise UserError("`draw` must give whole numbers from 0 to 255, or floats from 0 to 1.")
    scale = max(_LEAST_SIDE // max(picture.shape[:2]), 1)
    return (picture[..., :3] * (255 / most)).astype(np.uint8).repeat(scale, 0).repeat(scale, 1)
