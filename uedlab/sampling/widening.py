"""Rules that draw parameters from the unit cube, and widen its ranges as an agent succeeds."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from uedlab.util.state import Stateful

_NARROWEST, _EDGE = 1e-3, 1e-6
_FIRST_SHAPES, _LEAST_SHAPE, _MOST_SHAPE = 200, 1, 110
FEWEST_EPISODES = 100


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
        shares = rng.random((count, 1 + len(self.nominal)))
        return self.nominal + shares[:, :1] * (shares[:, 1:] - self.nominal), np.zeros(count)


class ADR(Rule):
    """Automatic domain randomisation (OpenAI et al., 2019): a bound moves by the episodes on it.

    Args:
        nominal: (D,) where both bounds start, and which neither passes.
        pin_prob: The share of draws with one parameter at one of its bounds.
        queue_size: How many such episodes decide on a bound.
        step: How far it then moves.
        low: It moves inwards at this success rate or less.
        high: It moves outwards at this rate or more.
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
        self._pin_prob, self._queue_size, self._step = pin_prob, queue_size, step
        self._low, self._high = low, high
        # All lower bounds, and then all upper ones.
        self.bounds = np.tile(nominal, 2)
        self.moves, self.counts, self.sums = np.zeros((3, len(self.bounds)))

    @property
    def episodes_to_open(self) -> float:
        """The fewest in which every range could reach both limits."""
        farthest = np.maximum(self.nominal, 1 - self.nominal).max()
        return len(self.bounds) * self._queue_size * farthest / (self._pin_prob * self._step)

    def reach(self) -> np.ndarray:
        return self.bounds.reshape(2, -1)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A ticket is -1, or names the pinned bound and how often it had moved."""
        (low, high), size = self.reach(), len(self.nominal)
        points = low + rng.random((count, size)) * (high - low)
        pinned = np.flatnonzero(rng.random(count) < self._pin_prob)
        which, tickets = rng.integers(2 * size, size=len(pinned)), np.full(count, -1.0)
        points[pinned, which % size] = self.bounds[which]
        tickets[pinned] = which + 2 * size * self.moves[which]
        return points, tickets

    def take(self, points: np.ndarray, tickets: np.ndarray, successes: np.ndarray) -> None:
        pinned = tickets >= 0
        for ticket, success in zip(tickets[pinned].tolist(), successes[pinned], strict=True):
            moves, which = divmod(int(ticket), len(self.bounds))
            if moves == self.moves[which]:  # or else it speaks of where the bound once was
                self.counts[which] += 1
                self.sums[which] += success
                if self.counts[which] == self._queue_size:
                    self._decide(which)

    def _decide(self, which: int) -> None:
        rate, (is_upper, index) = (
            self.sums[which] / self._queue_size,
            divmod(which, len(self.nominal)),
        )
        outwards = self._step * (1 if rate >= self._high else -1 if rate <= self._low else 0)
        inner, bound = self.nominal[index], self.bounds[which]
        moved = (
            np.clip(bound + outwards, inner, 1) if is_upper else np.clip(bound - outwards, 0, inner)
        )
        self.moves[which] += moved != bound
        self.bounds[which], self.counts[which], self.sums[which] = moved, 0, 0


class Doraemon(Rule):
    """DORAEMON (Tiboni et al., 2024): the widest Beta distributions that keep a success rate.

    Args:
        nominal: (D,) the first distributions' means.
        success_rate: The rate to keep.
        kl_bound: The most that one update may change the distributions.
        episodes: How many make an update. With None, the caller calls `update`.
    """

    saved: ClassVar[tuple[str, ...]] = ("shapes", "has_started", "window")

    def __init__(
        self,
        nominal: np.ndarray,
        success_rate: float = 0.5,
        kl_bound: float = 0.05,
        episodes: int | None = 1000,
    ) -> None:
        super().__init__(nominal)
        self._wanted, self._kl_bound, self._episodes = success_rate, kl_bound, episodes
        means = np.array([nominal, 1 - nominal])
        totals = np.minimum(_FIRST_SHAPES, _MOST_SHAPE / means.max(axis=0))
        # (2, D): each parameter's a, and its b.
        self.shapes, self.has_started = (means * totals).clip(_LEAST_SHAPE, _MOST_SHAPE), False
        # For each episode since the last update: its point, its ticket and its success.
        self.window = np.empty((0, len(nominal) + 2))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """A ticket is the point's log density."""
        points = rng.beta(self.shapes[0], self.shapes[1], (count, len(self.nominal))).clip(
            _EDGE, 1 - _EDGE
        )
        return points, _log_densities(self.shapes, points)

    def take(self, points: np.ndarray, tickets: np.ndarray, successes: np.ndarray) -> None:
        self.window = np.vstack([self.window, np.column_stack([points, tickets, successes])])
        if self._episodes and len(self.window) >= self._episodes:
            self.update()

    def reach(self) -> np.ndarray:
        """The mean, and so many deviations to each side as a uniform range would have."""
        means = self.shapes[0] / (totals := self.shapes.sum(axis=0))
        spreads = np.sqrt(3 * means * (1 - means) / (totals + 1))
        return np.clip([means - spreads, means + spreads], 0, 1)

    def entropy(self) -> float:
        return -_kl(self.shapes, np.ones_like(self.shapes)) / len(self.nominal)

    def update(self) -> None:
        """Take one step from the episodes since the last."""
        window, self.window = self.window, self.window[:0]
        points, tickets, successes = window[:, :-2], window[:, -2], window[:, -1]

        def success(shapes: np.ndarray) -> float:
            logs = _log_densities(shapes, points) - tickets
            return float(np.average(successes, weights=np.exp(logs - logs.max())))

        def entropy(shapes: np.ndarray) -> float:
            return -_kl(shapes, np.ones_like(shapes))

        start = self.shapes
        self.has_started |= success(start) >= self._wanted
        if not self.has_started:
            return
        if success(start) < self._wanted:
            start = self._maximised(success, start)
        if success(start) >= self._wanted:
            start = self._maximised(entropy, start, lambda shapes: success(shapes) - self._wanted)
        self.shapes = start

    def _maximised(self, gain: Any, start: np.ndarray, *slacks: Any) -> np.ndarray:
        """The solver's answer if it is better and leaves no slack below 0, or else `start`."""
        from scipy.optimize import minimize  # a `Curriculum` need not load SciPy

        def of_logs(function: Any) -> Any:
            return lambda logs: function(np.exp(logs).reshape(2, -1))

        slacks = (*slacks, lambda shapes: 1 - _kl(self.shapes, shapes) / self._kl_bound)
        found = minimize(
            of_logs(lambda shapes: -gain(shapes)),
            np.log(start).ravel(),
            method="SLSQP",
            bounds=[np.log([_LEAST_SHAPE, _MOST_SHAPE])] * start.size,
            constraints=[{"type": "ineq", "fun": of_logs(slack)} for slack in slacks],
        )
        shapes = np.exp(found.x).reshape(2, -1).clip(_LEAST_SHAPE, _MOST_SHAPE)
        is_feasible = all(slack(shapes) > -1e-3 for slack in slacks)
        return shapes if is_feasible and gain(shapes) > gain(start) else start


def _log_beta(shapes: np.ndarray) -> float:
    return sum(math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b) for a, b in shapes.T.tolist())


def _log_densities(shapes: np.ndarray, points: np.ndarray) -> np.ndarray:
    a, b = shapes
    return np.log(points) @ (a - 1) + np.log1p(-points) @ (b - 1) - _log_beta(shapes)


def _kl(shapes: np.ndarray, others: np.ndarray) -> float:
    from scipy.special import digamma

    expected_logs = digamma(shapes) - digamma(shapes.sum(axis=0))
    return _log_beta(others) - _log_beta(shapes) + float(((shapes - others) * expected_logs).sum())


class Tickets(Stateful):
    """A rule's latest draws, by id. Ids count them from 1.

    Args:
        rule: It draws, and hears the feedback.
        is_ruled: (P,) the parameters that it knows. The others are drawn uniformly.
        memory: How many draws are kept. Feedback on older ones is dropped.
    """

    saved = ("rule", "drawn", "rows")

    def __init__(self, rule: Rule, is_ruled: np.ndarray, memory: int) -> None:
        self.rule, self._is_ruled, self._memory, self.drawn = rule, is_ruled, memory, 0
        # A ring of points, each with its ticket. It grows to `memory` rows.
        self.rows = np.zeros((0, len(is_ruled) + 1))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(count,) ids and (count, P) points."""
        if (needed := min(self.drawn + count, self._memory)) > len(self.rows):
            more = min(2 * needed, self._memory) - len(self.rows)
            self.rows = np.pad(self.rows, ((0, more), (0, 0)))
        ids, rows = self.drawn + 1 + np.arange(count), rng.random((count, self.rows.shape[1]))
        rows[:, :-1][:, self._is_ruled], rows[:, -1] = self.rule.draw(count, rng)
        self.rows[(ids - 1) % self._memory] = rows
        self.drawn += count
        return ids, rows[:, :-1]

    def are_kept(self, ids: np.ndarray) -> np.ndarray:
        """(n,) whether each draw is still known."""
        return ids > max(self.drawn - self._memory, 0)

    def points(self, ids: np.ndarray) -> np.ndarray:
        """(n, P) for ids that are kept."""
        return self.rows[(ids - 1) % self._memory, :-1]

    def take(self, ids: np.ndarray, successes: np.ndarray) -> None:
        """Pass (n,) successes on to the rule."""
        kept = self.are_kept(ids)
        rows = self.rows[(ids[kept] - 1) % self._memory]
        self.rule.take(rows[:, :-1][:, self._is_ruled], rows[:, -1], successes[kept])

    def columns(self, names: list[str], values_at: Any) -> dict[str, float]:
        """The ranges as they stand, for logs. `values_at` maps (2, P) points to values."""
        ends = np.array([np.zeros(len(names)), np.ones(len(names))])
        ends[:, self._is_ruled] = self.rule.reach()
        found = {"range_entropy": self.rule.entropy()}
        for name, (low, high) in zip(names, values_at(ends).T.tolist(), strict=True):
            found |= {f"range_low:{name}": low, f"range_high:{name}": high}
        return found
