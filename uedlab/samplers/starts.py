"""Episodes that start from saved states, as the collector and the scout speak of them."""

from typing import NamedTuple, Protocol

import numpy as np

from uedlab.envs.vector import Levels, Snapshots

# In place of a level's id: the episode started from a saved state.
RESTORED = -1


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
    """Has some lanes start their episodes from saved states.

    Those are no sample of the user's task, so they are left out of a rollout's `endings`. They last
    until the rollout's end at most.

    Attributes:
        num_lanes: This many of the first lanes do so, once their present episodes have ended.
    """

    num_lanes: int

    def draw(self, count: int) -> Starts:
        """Pick the states for `count` episodes."""
