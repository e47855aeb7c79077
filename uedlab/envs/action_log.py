"""Episodes under way, kept as their levels and actions where a simulator cannot be copied."""

import numpy as np
from gymnasium import spaces

from uedlab.envs.vector import Levels


class ActionLog:
    """Each lane's level and its actions so far, from which an episode can be played again.

    Args:
        lanes: How many lanes.
        space: One lane's actions.

    Attributes:
        lengths: (lanes,) the steps of each lane's latest episode.
    """

    def __init__(self, lanes: int, space: spaces.Space) -> None:
        self._levels: dict[int, np.ndarray] = {}
        self._lanes = np.arange(lanes)
        self.lengths = np.zeros(lanes, np.int64)
        self._actions = np.zeros((lanes, 0, *(space.shape or ())), space.dtype)
        # So many more steps are sure to fit, which spares a look at the lengths at each.
        self._room = 0

    def start(self, lanes: np.ndarray, levels: Levels) -> None:
        """Begin new episodes in these lanes."""
        self._levels.update(zip(lanes.tolist(), levels.copy(), strict=True))
        self.lengths[lanes] = 0

    def add(self, actions: np.ndarray, stepping: np.ndarray) -> None:
        """Note (lanes, ...) actions, for the lanes that a mask picks."""
        if not self._room:
            self._make_room()
        self._actions[self._lanes, self.lengths] = actions
        self.lengths += stepping
        self._room -= 1

    def _make_room(self) -> None:
        longest = int(self.lengths.max())
        lanes, size, *shape = self._actions.shape
        if 2 * longest >= size:
            more = np.zeros((lanes, size + 64, *shape), self._actions.dtype)
            self._actions = np.concatenate([self._actions, more], axis=1)
        self._room = self._actions.shape[1] - longest

    def episode(self, lane: int) -> tuple[np.ndarray, np.ndarray]:
        """The level and the actions of a lane's latest episode."""
        return self._levels[lane], self._actions[lane, : self.lengths[lane]].copy()

    def episodes(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """The lane, the level and the actions of each lane's latest episode."""
        return [(lane, *self.episode(lane)) for lane in sorted(self._levels)]
