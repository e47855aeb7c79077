"""One evaluation as one score, by which runs are ranked."""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from uedlab.reports.wording import number

# Far under the least difference between two solve rates.
_WEIGHT_OF_RETURN = 1e-9


class Score(NamedTuple):
    """Means over an evaluation's tests. There is a solve rate only if every test has one."""

    solve_rate: float | None
    mean_return: float

    @classmethod
    def of(cls, means: Mapping[str, float]) -> "Score":
        """From a run's means, by the rows of an eval CSV."""
        rates = [value for row, value in means.items() if row.startswith("solved_rate:")]
        returns = [value for row, value in means.items() if row.startswith("test_returns:")]
        solve_rate = statistics.fmean(rates) if len(rates) == len(returns) else None
        return cls(solve_rate, statistics.fmean(returns))

    @property
    def rank(self) -> float:
        """A number that orders scores by solve rate, and equal rates by return.

        Some envs speak only when they are won, so having no rate ranks as a rate of 0.
        """
        return (self.solve_rate or 0) + _WEIGHT_OF_RETURN * math.asinh(self.mean_return)

    @property
    def exact_rank(self) -> tuple[float, float]:
        """The order of `rank`, in which no small difference of returns is rounded away."""
        return self.solve_rate or 0, self.mean_return

    def __str__(self) -> str:
        of_return = f"a mean return of {number(self.mean_return)}"
        if self.solve_rate is None:
            return of_return
        return f"a solve rate of {number(self.solve_rate)} and {of_return}"
