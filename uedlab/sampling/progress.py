"""Whether the student is getting better or worse on fresh levels, which are the user's own task."""

import math
from typing import Any, NamedTuple

import numpy as np

from uedlab.util.state import Stateful

# A window has at least this many episodes and cycles.
_EPISODES = 32
_CYCLES = 8
# In standard deviations of the returns: the least rise and fall from the best mean that count.
_RISE = 0.1
_FALL = 0.25
# A fall must also be this many standard errors, since the best of many means is a lucky one. The
# best window's error counts too, or larger windows would fall short of a small, lucky one for good.
_FALL_ERRORS = 4
# If more returns than this are equal, the rewards tell the student nothing.
_FLAT_SHARE = 0.9
# An episode this many times as long as any before shows that the earlier windows were no fair
# sample: they held only the episodes that end soon.
_MUCH_LONGER = 1.5


class Window(NamedTuple):
    """The returns on fresh levels over some cycles, beside the best of the earlier windows.

    Attributes:
        mean: Their mean.
        spread: Their standard deviation.
        has_risen: Whether the mean is clearly higher.
        has_fallen: Whether it is clearly lower.
        has_stopped: Whether the student has been seen to get no further. Either the mean has not
            risen, or there is no earlier window and nearly all returns are equal.
    """

    mean: float
    spread: float
    has_risen: bool
    has_fallen: bool
    has_stopped: bool


class Progress(Stateful):
    """Cuts the episodes on fresh levels into windows, and compares each with the best so far."""

    saved = ("returns", "cycles", "longest", "best")

    def __init__(self) -> None:
        self.returns = np.empty(0)
        # The cycles of this window. `wait` sets it below 0, and returns count once it is above.
        self.cycles = 0
        # The longest episode so far, in cycles.
        self.longest = 0.0
        # The mean, the standard deviation and the number of the best window's returns.
        self.best: list[float] | None = None

    def note(self, returns: np.ndarray, longest: float) -> Window | None:
        """Take in one cycle.

        Args:
            returns: (n,) those of its finished episodes on fresh levels.
            longest: The length of its longest episode, in cycles.

        Returns:
            The window that this cycle ends, if it ends one.
        """
        if longest > max(_MUCH_LONGER * self.longest, 1):
            self.longest = longest
            self.best = None
        self.cycles += 1
        if self.cycles > 0:
            self.returns = np.append(self.returns, returns)
        if len(self.returns) < _EPISODES or self.cycles < max(_CYCLES, self.longest):
            return None

        window = self._window()
        if self.best is None or window.mean > self.best[0]:
            self.best = [window.mean, window.spread, len(self.returns)]
        self.returns = np.empty(0)
        self.cycles = 0
        return window

    def wait(self) -> None:
        """Leave out the next episodes, since the share of fresh levels has just changed.

        More fresh episodes bring their quick endings first, and fewer leave the slow ones behind.
        """
        self.cycles = -math.ceil(self.longest)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.best is not None and len(self.best) == 2:  # stored without its number
            self.best = [*self.best, _EPISODES]

    def _window(self) -> Window:
        mean = float(self.returns.mean())
        spread = float(self.returns.std())
        if self.best is None:
            is_flat = np.mean(self.returns == np.median(self.returns)) > _FLAT_SHARE
            return Window(
                mean, spread, has_risen=False, has_fallen=False, has_stopped=bool(is_flat)
            )
        best_mean, best_spread, best_count = self.best
        has_risen = mean > best_mean + _RISE * spread
        error = math.sqrt(1 / len(self.returns) + 1 / best_count)
        margin = max(_FALL, _FALL_ERRORS * error) * max(spread, best_spread)
        has_fallen = mean < best_mean - margin
        return Window(mean, spread, has_risen, has_fallen, has_stopped=not has_risen)
