"""What a score may read."""

from dataclasses import dataclass, field

import numpy as np

from uedlab.envs.domain import Domain
from uedlab.sampling.episodes import Episode, Trace

_SLOPE_WINDOW = 10


@dataclass(slots=True)
class History:
    """What is stored with a level. A score sees it with the current episode included."""

    id: int
    # The ids of its parent, its parent's parent and so on, oldest first.
    ancestors: list[int] = field(default_factory=list)
    # The best undiscounted sum of the rewards that the learner saw.
    best_return: float = -np.inf
    # The latest such sums, each with the number of levels sampled by then.
    recent: list[tuple[int, float]] = field(default_factory=list)
    solved: bool = False

    def record(self, total: float, solved: bool, samples: int) -> None:
        self.solved |= bool(solved)
        self.best_return = max(self.best_return, total)
        self.recent = [*self.recent[1 - _SLOPE_WINDOW :], (samples, total)]


@dataclass(slots=True)
class Evidence:
    """The argument of a score.

    Attributes:
        episode: The episode to score.
        trace: Its steps.
        history: The level's `id`, `ancestors`, `best_return`, `recent` returns and whether it was
            ever `solved`, this episode included.
        domain: The level's domain.
    """

    episode: Episode
    trace: Trace
    history: History
    domain: Domain
