"""Which observations an episode has had before, for the familiarity loss."""

import numpy as np

from uedlab.envs.vector import Levels, Observations, Step, VectorEnv, Wrapper
from uedlab.util.jit import jit

# A lane's hash table. It is emptied when three quarters full, so a long episode forgets.
_SLOTS = 1024


class Repeats(Wrapper):
    """Flags repeated observations.

    Args:
        env: The env to watch.
        own: The lanes that its observations are of, if it is one rank's.

    Attributes:
        flags: (own lanes,) whether the episode had had its latest observation before.
        tables: (own lanes, slots) the hashes of each episode's observations.
        counts: (own lanes,) how many slots are in use.
    """

    saved = ("tables", "counts", "flags")

    def __init__(self, env: VectorEnv, own: slice = slice(None)) -> None:
        super().__init__(env)
        self._first, stop, _ = own.indices(env.num_lanes)
        self._rows = np.arange(stop - self._first)
        self.tables = np.zeros((len(self._rows), _SLOTS), np.uint32)
        self.counts = np.zeros_like(self._rows)
        self.flags = np.zeros(len(self._rows), np.uint8)

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        observations = self.env.reset(lanes, levels)
        rows = np.asarray(lanes) - self._first
        rows = rows[(rows >= 0) & (rows < len(self._rows))]  # the others are another rank's
        if len(rows):
            self.tables[rows] = self.counts[rows] = 0
            self._note(observations, rows)
        return observations

    def step(self, actions: np.ndarray) -> Step:
        step = self.env.step(actions)
        self._note(step.observations, self._rows)
        return step

    def _note(self, observations: Observations, rows: np.ndarray) -> None:
        hashes = np.zeros(len(rows), np.uint64)
        for name in sorted(observations):
            part = np.ascontiguousarray(observations[name]).reshape(len(rows), -1)
            _mix(part.view(np.uint8), hashes)
        _look_up(hashes, rows, self.tables, self.counts, self.flags)


@jit
def _mix(data: np.ndarray, hashes: np.ndarray) -> None:
    """FNV-1a, with the rows innermost so that their products overlap."""
    for column in range(data.shape[1]):
        for row in range(len(data)):
            hashes[row] = (hashes[row] ^ np.uint64(data[row, column])) * np.uint64(0x100000001B3)


@jit
def _look_up(
    hashes: np.ndarray, rows: np.ndarray, tables: np.ndarray, counts: np.ndarray, flags: np.ndarray
) -> None:
    """Flag the hashes that these rows' tables hold, and add the others, by linear probing."""
    for index, row in enumerate(rows):
        if counts[row] == _SLOTS * 3 // 4:
            tables[row] = 0
            counts[row] = 0
        spread = (hashes[index] ^ hashes[index] >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
        # The top 10 bits pick the slot, and the next 32 are kept there.
        slot = np.int64(spread >> np.uint64(54))
        tag = np.uint32(spread >> np.uint64(22))
        tag |= np.uint32(1)  # 0 marks a free slot
        while tables[row, slot] != 0 and tables[row, slot] != tag:
            slot = (slot + 1) % _SLOTS
        flags[row] = tables[row, slot] == tag
        counts[row] += 1 - flags[row]
        tables[row, slot] = tag
