"""A probe's time: what it has spent, when it must stop, and showing how far it is."""

import copy
import math
import multiprocessing
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.envs.vector import Levels, Observations, Snapshots, Step, VectorEnv, Wrapper
from uedlab.training.signals import StopRequest
from uedlab.util.progress import ProgressLine

_SECONDS_BETWEEN_UPDATES = 0.5


class OutOfTime(BaseException):
    """Play must end now. It is no `Exception`, so that nothing takes it for the env's error."""


class Clock:
    """Counts from its creation. Under a budget, it counts each simulator worker as a busy core.

    Attributes:
        budget: The seconds that the whole probe may take.
        reserve: How many of them are kept from play, for what must follow it.
        stop: Has the signal that asked the probe to stop, if any did.
    """

    def __init__(self, reserve: float = 0.0) -> None:
        self.budget = math.inf
        self.reserve = reserve
        self.stop = StopRequest()
        self._spent = 0.0
        self._wall = time.monotonic()
        self._processor = time.process_time()
        self._other_children = set(multiprocessing.active_children())
        self._bar: ProgressLine | None = None
        self._share = 0.0
        self._text = ""
        self._next_update = 0.0

    @property
    def spent(self) -> float:
        """Seconds so far. Waiting counts too, so that a remote simulator stops in time as well."""
        wall = time.monotonic() - self._wall
        processor = time.process_time() - self._processor
        self._wall += wall
        self._processor += processor
        if self.budget < math.inf:
            workers = set(multiprocessing.active_children()) - self._other_children
            wall = max(wall, processor + wall * len(workers))
        self._spent += wall
        return self._spent

    @property
    def left(self) -> float:
        """Seconds for more play."""
        return 0.0 if self.stop.signal else self.budget - self.reserve - self.spent

    @contextmanager
    def reserving(self, seconds: float) -> Iterator[None]:
        """Keep so many more seconds from the play inside."""
        self.reserve += seconds
        try:
            yield
        finally:
            self.reserve -= seconds

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Show progress while inside."""
        with ProgressLine() as self._bar:
            yield

    def show(self, share: float, text: str) -> None:
        """Say what share of the work is done, and what is under way."""
        self._share = share
        self._text = text
        self._update()

    def check(self) -> None:
        """Raise `OutOfTime` if no more may be played."""
        if self.left <= 0:
            raise OutOfTime
        if self._wall >= self._next_update:
            self._update()

    def _update(self) -> None:
        spent = self.spent
        self._next_update = self._wall + _SECONDS_BETWEEN_UPDATES
        text = self._text
        if self.budget < math.inf:
            text += f"; {spent:.0f} of {self.budget:.0f} core seconds spent"
        if self._bar and self._text:
            self._bar.show(max(self._share, min(spent / self.budget, 0.99)), text)


class Timed(Wrapper):
    """Asks the clock before each reset, step and restore."""

    def __init__(self, env: VectorEnv, clock: Clock) -> None:
        super().__init__(env)
        self._clock = clock

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        self._clock.check()
        return self.env.reset(lanes, levels)

    def step(self, actions: np.ndarray) -> Step:
        self._clock.check()
        return self.env.step(actions)

    @property
    def restores(self) -> bool:  # type: ignore[override]
        return self.env.restores

    @property
    def replayed_steps(self) -> int:  # type: ignore[override]
        return self.env.replayed_steps

    def snapshot(self, lanes: np.ndarray) -> Snapshots:
        return self.env.snapshot(lanes)

    def restore(
        self, lanes: np.ndarray, snapshots: Snapshots, rng: np.random.Generator | None = None
    ) -> Observations:
        self._clock.check()
        return self.env.restore(lanes, snapshots, rng)


def with_timed_envs(domain: Domain, clock: Clock) -> Domain:
    """A copy whose envs all ask the clock, even those that it plays for its own checks."""
    base: Any = type(domain)

    class TimedDomain(base):
        def make_env(self, num_lanes: int) -> VectorEnv:
            return Timed(super().make_env(num_lanes), clock)

        def make_unlimited_env(self) -> VectorEnv:
            return Timed(super().make_unlimited_env(), clock)

    timed = copy.copy(domain)
    timed.__class__ = TimedDomain
    return timed
