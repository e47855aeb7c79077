"""Every walker id and the ranges of its terrain parameters."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

OBSERVATION_SPACE = spaces.Dict(state=spaces.Box(-np.inf, np.inf, (24,)))
ACTION_SPACE = spaces.Box(-1, 1, (4,))
Range = tuple[float, float]
NAMES = (
    *("ground_roughness", "pit_gap_low", "pit_gap_high", "stump_height_low", "stump_height_high"),
    *("stair_height_low", "stair_height_high", "stair_steps"),
)
FULL: tuple[Range, ...] = ((0, 10), (0, 10), (0, 10), (0, 5), (0, 5), (0, 5), (0, 5), (1, 9))
DEFAULTS = (0, 0, 10, 0, 5, 0, 5, 9)
_WITHOUT_STAIRS = 5


@dataclass(frozen=True)
class Task:
    # One per parameter, in the order of `NAMES`. With none, the terrain is Gymnasium's own.
    ranges: tuple[Range, ...] = ()
    hardcore: bool = False
    max_steps: int = 2000


def _fixed(*values: float) -> tuple[Range, ...]:
    return tuple((value, value) for value in values)


def _course(
    rough: float = 0, pit: float = 0, stump: float = 0, stair: float = 0, steps: int = 1
) -> Task:
    return Task(_fixed(rough, pit, pit, stump, stump, stair, stair, steps))


_EASY = ((0, 0.6), *_fixed(0, 0.8, 0, 0.4, 0, 0.4, 1))
# The POET levels that Parker-Holder et al. (2022) test on.
_ROSE = {
    "1a": (5.6, 4.48, 6.4, 2.4, 2.82),
    "1b": (5.44, 4.48, 6.72, 1.8, 2.82),
    "2a": (7.2, 5.6, 7.2, 1.98, 2.82),
    "2b": (5.76, 1.6, 7.2, 2.16, 2.76),
    "3a": (5.28, 4.8, 7.2, 1.98, 2.76),
    "3b": (4.8, 4.48, 4.8, 2.4, 2.76),
}
_NAMED = {
    "Adversarial": Task(FULL),
    "Adversarial-Easy": Task(_EASY),
    "POET": Task(FULL[:_WITHOUT_STAIRS]),
    "POET-Easy": Task(_EASY[:_WITHOUT_STAIRS]),
    "Vanilla": Task(),
    "HC": Task(hardcore=True),
    "Default": _course(),
    "Med-Roughness": _course(rough=5),
    "High-Roughness": _course(rough=9),
    "Med-PitGap": _course(pit=5),
    "Wide-PitGap": _course(pit=10),
    "Med-StumpHeight": _course(stump=2),
    "High-StumpHeight": _course(stump=5),
    "Med-Stairs": _course(stair=2, steps=5),
    "High-Stairs": _course(stair=5, steps=9),
    "Insane": _course(9, 10, 5, 5, 9),
    "XChal": Task(((4.5, 8), (0, 0), (6, 8), (0, 0), (2.4, 3))),
    **{f"POET-Rose-{name}": Task(_fixed(*values)) for name, values in _ROSE.items()},
}
TASKS = {
    **{f"BipedalWalker-{name}-v0": task for name, task in _NAMED.items()},
    "BipedalWalker-v3": Task(max_steps=1600),
    "BipedalWalkerHardcore-v3": Task(hardcore=True),
}
