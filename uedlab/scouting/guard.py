"""Rests the scout while it does no good."""

from uedlab.util.state import Stateful

# A student that wins this often has enough to learn from by itself.
_LEAST_SOLVE_RATE = 0.25
_LEAST_RISE = 0.02
_FIRST_CHECK = 32
# The solve rate is averaged over about this share of the cycles so far.
_SHARE_AVERAGED = 1 / 8


class Guard(Stateful):
    """Each time that training has doubled in length with no progress, it tries the other way.

    A path may guess what the student must find out, such as a cue that lies off the way. Starts
    along such paths hold the student at the rate of guessing.

    Attributes:
        is_resting: Whether the student now trains without the scout.
    """

    saved = ("is_resting", "cycles", "solve_rate", "earlier_rate")

    def __init__(self) -> None:
        self.is_resting = False
        self.cycles = 0
        self.solve_rate = 0.0
        # What it was at the last check.
        self.earlier_rate = 0.0

    def note(self, solve_rate: float) -> None:
        """Take in the student's solve rate on fresh levels after one more cycle."""
        self.cycles += 1
        weight = min(1 / (_SHARE_AVERAGED * self.cycles), 1)
        self.solve_rate += weight * (solve_rate - self.solve_rate)

        if self.cycles.bit_count() == 1:  # a power of two
            has_risen = self.solve_rate > self.earlier_rate + _LEAST_RISE
            if self.cycles >= _FIRST_CHECK and not has_risen:
                self.is_resting = not self.is_resting
            self.earlier_rate = self.solve_rate
        if self.solve_rate < _LEAST_SOLVE_RATE:
            self.is_resting = False
