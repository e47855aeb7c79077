"""Buffers whose ids are all there is to a level: reset seeds, or the numbers of tasks."""

from collections.abc import Container

import numpy as np

from uedlab.sampling.buffer import Buffer, Rules
from uedlab.sampling.outcomes import Outcomes


class SeedBuffer(Buffer):
    """Fresh ids are reset seeds without end, counted up from `first_seed`."""

    def _new_ids(self, count: int, children: int, taken: np.ndarray | None) -> np.ndarray:
        return self.first_seed + self.new_draws + np.arange(count)


class TaskBuffer(Buffer):
    """Fresh ids are uniform over 0 to `num_tasks` - 1. The other arguments are `Buffer`'s."""

    def __init__(
        self,
        num_tasks: int,
        capacity: int,
        rng: np.random.Generator,
        rules: Rules,
        outcomes: Outcomes,
    ) -> None:
        super().__init__(capacity, rng, rules, outcomes)
        self.num_tasks = num_tasks

    def _new_ids(self, count: int, children: int, taken: np.ndarray | None) -> np.ndarray:
        excluded = set() if taken is None else set(taken.tolist())
        return self._uniform_tasks(count, excluded, replace=taken is None)

    def _uniform_tasks(self, count: int, excluded: Container[object], replace: bool) -> np.ndarray:
        """Draws twice as many each time, until enough are not excluded."""
        tasks: list[int] = []
        tries = count
        while len(tasks) < count:
            drawn = self.rng.choice(self.num_tasks, tries, replace).tolist()
            tasks = [task for task in drawn if task not in excluded]
            tries = 2 * tries if replace else min(2 * tries, self.num_tasks)
        return np.array(tasks[:count], np.int64)


class AllTasksBuffer(TaskBuffer):
    """It has room for every task, so the fresh ones are those with no feedback yet."""

    def replay_probability(self) -> float:
        # Or else the last few fresh tasks would get a share of the draws far above their own.
        return max(super().replay_probability(), self.fill)

    def _new_ids(self, count: int, children: int, taken: np.ndarray | None) -> np.ndarray:
        return self._uniform_tasks(count, self._slot_of.keys(), replace=taken is None)

    def _distinct_replays(self, wanted: int, count: int) -> int:
        fresh_tasks = self.capacity - self.size
        return super()._distinct_replays(max(wanted, count - fresh_tasks), count)
