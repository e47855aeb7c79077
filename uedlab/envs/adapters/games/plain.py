"""A game as its author would play it: the functions themselves, with nothing compiled by us."""

import random
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from uedlab.envs.adapters.games.lanes import as_played
from uedlab.envs.adapters.games.rules import (
    keeping_generators,
    seed_compiled,
    step_seed,
    verdict_of,
)
from uedlab.envs.fidelity import Moment, PlainPlayer, Shake
from uedlab.envs.nesting import BARE

# From one seed, numba draws the same numbers as Python does for these.
_DRAWN_ALIKE = {
    *("random", "random_sample", "rand", "randint", "randrange", "uniform"),
    *("normal", "randn", "standard_normal", "exponential", "choice", "permutation", "shuffle"),
}
_DRAWN_OTHERWISE = {*np.random.__all__, *random.__all__} - _DRAWN_ALIKE


class PlainGame(PlainPlayer):
    """The hook of `require_same_play` for a `GameDomain`."""

    advice = (
        "Compiled code reads global values only once, and its integers overflow otherwise than "
        "NumPy's. Keep all that changes in the state, and give that a type which is wide enough."
    )

    def __init__(self, domain: Any) -> None:
        self._domain = domain
        self._draws_otherwise = not _DRAWN_OTHERWISE.isdisjoint(domain.rules.names)

    def reset(self, level: np.ndarray, shake: Shake) -> Moment | None:
        levels, seeds = self._domain.unpacked(level[None])
        return self.start(levels[0], int(np.ravel(seeds)[0]), shake)

    def start(self, level: np.ndarray, seed: int, shake: Shake) -> Moment | None:
        """`reset`, for a level as the game's functions know it."""
        self._seed = seed
        self._shake = shake
        self._steps = 0
        self._has_parted = False
        with self._luck():
            self._state = self._domain.call("reset", shake(level).copy())
            observation = self._domain.call("observe", self._state)
        return None if self._has_parted else Moment({BARE: observation})

    def step(self, action: np.ndarray) -> Moment | None:
        domain = self._domain
        [played] = as_played(domain.game.action_space, domain.conversion, action[None])
        self._state = self._shake(self._state)
        self._steps += 1
        with self._luck():
            reward, ended, won = domain.call("step", self._state, played)
            observation = domain.call("observe", self._state)
        if self._has_parted:
            return None
        is_late = self._steps == domain.max_steps
        return Moment({BARE: observation}, reward, bool(ended), is_late, verdict_of(won))

    @contextmanager
    def _luck(self) -> Iterator[None]:
        """Give the calls in here the random numbers that compiled code had at this step."""
        with warnings.catch_warnings(action="ignore"):
            if not self._domain.rules.draws:
                yield
                return
            with keeping_generators():
                self._seed_generators()
                before = _positions()
                yield
                self._has_parted = self._draws_otherwise and _positions() != before

    def _seed_generators(self) -> None:
        seed = step_seed(self._seed, self._steps)
        # Numba seeds its `random` in the way in which NumPy seeds, and not as Python does.
        np.random.seed((seed + 1) % 2**32)
        state: Any = np.random.get_state()
        random.setstate((random.Random.VERSION, (*state[1].tolist(), state[2]), None))
        np.random.seed(seed)
        seed_compiled(self._seed, self._steps)  # for helpers that the user has compiled


def _positions() -> tuple[int, int]:
    """How far `np.random` and `random` have got."""
    of_numpy: Any = np.random.get_state()
    return of_numpy[2], random.getstate()[1][-1]
