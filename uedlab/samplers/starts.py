"""Episodes that only train the student, as the collector and the scout speak of them."""

from typing import NamedTuple, Protocol

import numpy as np

from uedlab.envs.vector import Levels, Snapshots

# In place of a level's id: the episode started from a saved state, or it is a brief one.
RESTORED = -1
BRIEF = -2


class Starts(NamedTuple):
    """Saved states from which n episodes start.

    Attributes:
        levels: (n, ...) their levels.
        snapshots: (n, size) the states.
        luck: The source of whatever is left to chance from there on.
        actions: (n, ...) for each, an action that is known to lead on.
        is_led: (n,) whether the episode begins with that action, in place of the student's own.
    """

    levels: Levels
    snapshots: Snapshots
    luck: np.random.Generator
    actions: np.ndarray
    is_led: np.ndarray


class StartSource(Protocol):
    """Has some lanes start their episodes from saved states, and some play brief episodes.

    An episode from a saved state lasts until the rollout's end at most. A brief one starts as usual
    on a fresh level, and is cut off early. Neither is a sample of the user's task, so both are left
    out of a rollout's `endings`. A lane changes its kind only once its present episode has ended.

    Attributes:
        num_lanes: This many of the first lanes start from saved states.
        num_brief_lanes: This many of the next lanes play brief episodes.
        patience: A brief episode is cut off when a rollout ends after this many of its steps.
    """

    num_lanes: int
    num_brief_lanes: int
    patience: float

    def fresh_levels(self, count: int) -> Levels:
        """Give the levels for `count` brief episodes."""

    def draw(self, count: int) -> Starts:
        """Pick the states for `count` episodes."""
