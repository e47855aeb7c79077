"""Seeding an environment that draws from `np.random` or `random`, not from its own generator."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import mtrand

# An environment that has made no such draw in this many calls is left alone from then on.
_WATCHED_CALLS = 64


class OwnGlobals:
    """Gives one simulator global generators of its own, which each reset seeds."""

    def __init__(self) -> None:
        self._calls_left, self._has_drawn = _WATCHED_CALLS, False

    @property
    def is_on(self) -> bool:
        return self._has_drawn or self._calls_left > 0

    def seed(self, seed: int) -> None:
        """Start both streams anew. They differ from those that `np_random` gets from this seed."""
        self._of_numpy, self._of_python = np.random.MT19937(seed), random.Random(seed).getstate()

    def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """`function(...)`, with these generators standing in for the global ones."""
        outer, before = (mtrand.get_bit_generator(), random.getstate()), self._mark()
        mtrand.set_bit_generator(self._of_numpy)
        random.setstate(self._of_python)
        try:
            return function(*arguments, **keywords)
        finally:
            self._of_python = random.getstate()
            mtrand.set_bit_generator(outer[0])
            random.setstate(outer[1])
            self._has_drawn = self._has_drawn or self._mark() != before
            self._calls_left -= 1

    def _mark(self) -> Any:
        if self._has_drawn:
            return None
        state = self._of_numpy.state["state"]
        return state["pos"], state["key"].tobytes(), self._of_python
