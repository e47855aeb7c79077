"""Rules that draw parameters from the unit cube, and widen its ranges as an agent succeeds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from uedlab.util.state import Stateful

# In the entropy, no range counts as narrower than this.
_NARROWEST = 1e-3
# ADR's ticket for a draw that is on no bound.
_NOT_PINNED = -1.0
# However large a batch of draws is, this many such batches are remembered.
_BATCHES_KEPT = 4
# It stands in the rows of draws that were forgotten before the memory grew. No point is negative.
_FORGOTTEN = -1.0


class Rule(Stateful, ABC):
    """Draws points, each with a ticket that says how it was drawn, since feedback may come late.

    Args:
        nominal: (D,) the point from which ranges widen.
    """

    def __init__(self, nominal: np.ndarray) -> None:
        self.nominal = nominal

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(count, D) points and their (count,) tickets."""

    def take(self, points: np.ndarray, tickets: np.ndarray, successes: np.ndarray) -> None:
        """Hear how episodes went: (n,) numbers from 0 to 1."""

    def reach(self) -> np.ndarray:
        """(2, D) the lower and the upper ends of what it draws now."""
        return np.array([np.zeros_like(self.nominal), np.ones_like(self.nominal)])

    def entropy(self) -> float:
        """For each parameter on average, and 0 once draws are uniform."""
        low, high = self.reach()
        return float(np.log(np.maximum(high - low, _NARROWEST)).mean())


class Mixed(Rule):
    """The control: a uniform point, pulled towards the nominal one by a uniform share."""

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        uniform = rng.random((count, 1 + len(self.nominal)))
        shares = uniform[:, :1]
        points = self.nominal + shares * (uniform[:, 1:] - self.nominal)
        return points, np.zeros(count)


class ADR(Rule):
    """Automatic domain randomisation (OpenAI et al., 2019): a bound moves by the episodes on it.

    Args:
        nominal: (D,) where both bounds start, and which neither passes.
        pin_prob: The share of draws with one parameter at one of its bounds.
        queue_size: How many such episodes decide on a bound.
        step: How far it then moves.
        low: It moves inwards at this success rate or less.
        high: It moves outwards at this rate or more.

    Attributes:
        bounds: (2 D,) all lower bounds, and then all upper ones.
        moves: (2 D,) how often each bound has moved.
        counts: (2 D,) the episodes in each bound's queue.
        sums: (2 D,) the successes among them.
    """

    saved: ClassVar[tuple[str, ...]] = ("bounds", "moves", "counts", "sums")

    def __init__(
        self,
        nominal: np.ndarray,
        pin_prob: float = 0.5,
        queue_size: int = 20,
        step: float = 0.02,
        low: float = 0.25,
        high: float = 0.75,
    ) -> None:
        super().__init__(nominal)
        self._pin_prob = pin_prob
        self._queue_size = queue_size
        self._step = step
        self._low = low
        self._high = high
        self.bounds = np.tile(nominal, 2)
        self.moves = np.zeros(len(self.bounds))
        self.counts = np.zeros(len(self.bounds))
        self.sums = np.zeros(len(self.bounds))

    @property
    def episodes_to_open(self) -> float:
        """The fewest in which every range could reach both limits."""
        farthest = np.maximum(self.nominal, 1 - self.nominal).max()
        return len(self.bounds) * self._queue_size * farthest / (self._pin_prob * self._step)

    def reach(self) -> np.ndarray:
        return self.bounds.reshape(2, -1)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A ticket names the pinned bound and how often it had moved, in one number."""
        size = len(self.nominal)
        low, high = self.reach()
        points = low + rng.random((count, size)) * (high - low)
        pinned = np.flatnonzero(rng.random(count) < self._pin_prob)
        bounds = rng.integers(2 * size, size=len(pinned))
        points[pinned, bounds % size] = self.bounds[bounds]
        tickets = np.full(count, _NOT_PINNED)
        tickets[pinned] = bounds + 2 * size * self.moves[bounds]
        return points, tickets

    def take(self, points: np.ndarray, tickets: np.ndarray, successes: np.ndarray) -> None:
        pinned = tickets != _NOT_PINNED
        for ticket, success in zip(tickets[pinned].tolist(), successes[pinned], strict=True):
            moves, bound = divmod(int(ticket), len(self.bounds))
            if moves != self.moves[bound]:  # the episode was played where the bound once was
                continue
            self.counts[bound] += 1
            self.sums[bound] += success
            if self.counts[bound] == self._queue_size:
                self._decide(bound)

    def _decide(self, bound: int) -> None:
        """Move a bound by the success rate in its full queue, and empty that."""
        rate = self.sums[bound] / self._queue_size
        self.counts[bound] = 0
        self.sums[bound] = 0
        if self._low < rate < self._high:
            return
        outwards = self._step if rate >= self._high else -self._step
        is_upper, parameter = divmod(bound, len(self.nominal))
        if is_upper:
            place = np.clip(self.bounds[bound] + outwards, self.nominal[parameter], 1)
        else:
            place = np.clip(self.bounds[bound] - outwards, 0, self.nominal[parameter])
        if place != self.bounds[bound]:
            self.bounds[bound] = place
            self.moves[bound] += 1


class Tickets(Stateful):
    """A rule's latest draws, by id. Ids count them from 1.

    Args:
        rule: It draws, and hears the feedback.
        is_ruled: (P,) the parameters that it knows. The others are drawn uniformly.
        memory: How many draws are kept, at least. Feedback on older ones is dropped.

    Attributes:
        drawn: How many draws there have been.
        rows: A ring of points, each with its ticket in a last column. It grows as it fills.
    """

    saved = ("rule", "drawn", "rows")

    def __init__(self, rule: Rule, is_ruled: np.ndarray, memory: int) -> None:
        self.rule = rule
        self._is_ruled = is_ruled
        self._least_memory = memory
        self.drawn = 0
        self.rows = np.zeros((0, len(is_ruled) + 1))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(count,) ids and (count, P) points."""
        self._make_room(count)
        ids = self.drawn + 1 + np.arange(count)
        rows = rng.random((count, self.rows.shape[1]))
        points = rows[:, :-1]
        points[:, self._is_ruled], rows[:, -1] = self.rule.draw(count, rng)
        self.rows[self._places(ids)] = rows
        self.drawn += count
        return ids, points

    def are_kept(self, ids: np.ndarray) -> np.ndarray:
        """(n,) whether each draw is still known."""
        kept = ids > max(self.drawn - self._memory, 0)
        kept[kept] = self.rows[self._places(ids[kept]), 0] != _FORGOTTEN
        return kept

    def points(self, ids: np.ndarray) -> np.ndarray:
        """(n, P) for ids that are kept."""
        return self.rows[self._places(ids), :-1]

    def take(self, ids: np.ndarray, successes: np.ndarray) -> None:
        """Pass (n,) successes on to the rule."""
        kept = self.are_kept(ids)
        rows = self.rows[self._places(ids[kept])]
        self.rule.take(rows[:, :-1][:, self._is_ruled], rows[:, -1], successes[kept])

    def columns(self, names: Sequence[str], values_at: Callable[..., Any]) -> dict[str, float]:
        """The ranges as they stand, for logs. `values_at` maps (2, P) points to values."""
        ends = np.array([np.zeros(len(names)), np.ones(len(names))])
        ends[:, self._is_ruled] = self.rule.reach()
        columns = {"range_entropy": self.rule.entropy()}
        for name, (low, high) in zip(names, values_at(ends).T.tolist(), strict=True):
            columns[f"range_low:{name}"] = low
            columns[f"range_high:{name}"] = high
        return columns

    @property
    def _memory(self) -> int:
        """The ring's length."""
        return max(self._least_memory, len(self.rows))

    def _places(self, ids: np.ndarray) -> np.ndarray:
        return (ids - 1) % self._memory

    def _make_room(self, count: int) -> None:
        needed = min(self.drawn + count, self._memory)
        if _BATCHES_KEPT * count > self._memory:
            # In a longer ring, every id has another place.
            latest = np.arange(max(self.drawn - self._memory, 0), self.drawn) + 1
            rows = self.rows[self._places(latest)]
            self.rows = np.full((_BATCHES_KEPT * count, rows.shape[1]), _FORGOTTEN)
            self.rows[self._places(latest)] = rows
        elif needed > len(self.rows):
            length = min(2 * needed, self._memory)
            self.rows = np.pad(self.rows, ((0, length - len(self.rows)), (0, 0)))
