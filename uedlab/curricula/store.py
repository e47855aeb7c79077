"""Levels in numbered slots, found by their identity."""

from collections.abc import Callable
from typing import Any

import numpy as np

from uedlab.envs.vector import Levels

LevelKey = Callable[[np.ndarray], bytes]


class LevelStore:
    """Slots fill from 0 upwards. Writing over a slot forgets its level."""

    def __init__(self, capacity: int, key: LevelKey = np.ndarray.tobytes) -> None:
        self.capacity, self.key = capacity, key
        self._levels = np.empty(0)
        self._slots: dict[bytes, int] = {}

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def levels(self) -> Levels:
        return self._levels[: len(self)]

    def find(self, level: np.ndarray) -> int | None:
        return self._slots.get(self.key(level))

    def put(self, slot: int, level: np.ndarray) -> None:
        """Store a level that is not held yet, in a filled slot or the first free one."""
        if not self._slots:
            self._levels = np.zeros((self.capacity, *level.shape), level.dtype)
        if slot < len(self):
            del self._slots[self.key(self._levels[slot])]
        self._levels[slot] = level
        self._slots[self.key(level)] = slot

    def state_dict(self) -> dict[str, Any]:
        return {"levels": self.levels.copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._slots = {}
        for slot, level in enumerate(state["levels"]):
            self.put(slot, level)
