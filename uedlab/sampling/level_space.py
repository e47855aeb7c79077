"""Levels that are values in named ranges, whatever plays them and whoever trains on them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from uedlab.sampling.ranges import Bounds, Range


class Cube:
    """Between parameters and the unit cube, in which all ranges are alike.

    Args:
        bounds: Those of each of P parameters.

    Attributes:
        low: (P,) the lowest values.
        high: (P,) the highest values.
        nominal: (P,) the nominal point.
        varies: (P,) whether each range has any width.
    """

    def __init__(self, bounds: Sequence[Bounds]) -> None:
        self.low = np.array([ends.low for ends in bounds], float)
        self.high = np.array([ends.high for ends in bounds], float)
        self.varies = self.high > self.low
        self._is_log = np.array([ends.is_log for ends in bounds], bool)
        margins = np.array([ends.margin for ends in bounds], float)
        self._start = self._straightened(self.low - margins)
        self._width = self._straightened(self.high + margins) - self._start
        given = np.array([ends.nominal for ends in bounds], float)  # None becomes NaN
        self.nominal = np.where(np.isnan(given), 0.5, self.points(given))

    def values(self, points: np.ndarray) -> np.ndarray:
        """From (..., P) numbers between 0 and 1."""
        values = self._start + points * self._width
        return np.exp(values, out=values, where=self._is_log).clip(self.low, self.high)

    def points(self, values: np.ndarray) -> np.ndarray:
        """Undo `values`. A range with no width gives its middle."""
        shares = (self._straightened(values) - self._start) / np.where(self.varies, self._width, 1)
        return np.where(self.varies, shares, 0.5)

    def _straightened(self, values: np.ndarray) -> np.ndarray:
        straight = np.array(values, float)
        return np.log(np.maximum(straight, 1e-300), out=straight, where=self._is_log)


class LevelSpace:
    """Named ranges. A level starts with one number for each, and whatever follows is ignored.

    Args:
        ranges: Each of P parameters' bounds or choices, in the order of those numbers.

    Attributes:
        ranges: The same.
        names: Their names.
        cube: The map between the numbers and the unit cube.
        is_ordered: (P,) the ranges that can widen. Choices have no order to widen in.
    """

    def __init__(self, ranges: Mapping[str, Range]) -> None:
        self.ranges = dict(ranges)
        self.names = list(ranges)
        self.cube = Cube([given.drawn_from for given in ranges.values()])
        are_bounds = np.array([isinstance(given, Bounds) for given in ranges.values()], bool)
        self.is_ordered = self.cube.varies & are_bounds

    def values_of(self, level: np.ndarray) -> dict[str, Any]:
        """The values that one level stands for, by name."""
        pairs = zip(self.ranges.items(), level.tolist(), strict=False)
        return {name: given.value_at(number) for (name, given), number in pairs}

    def columns_of(self, levels: np.ndarray) -> dict[str, np.ndarray]:
        """The same for (n, ...) levels: by name, (n,) values."""
        pairs = zip(self.ranges.items(), levels.T, strict=False)
        return {name: given.column(numbers) for (name, given), numbers in pairs}

    def numbers_for(self, values: Mapping[str, Any]) -> np.ndarray:
        """Undo `values_of`. It gives (P,) numbers, which may lie outside their bounds."""
        numbers = [given.number_for(name, values[name]) for name, given in self.ranges.items()]
        return np.array(numbers, float)

    def metrics(self, levels: np.ndarray) -> dict[str, np.ndarray]:
        """By log column, (n,) floats for (n, ...) levels."""
        columns: dict[str, np.ndarray] = {}
        for (name, given), numbers in zip(self.ranges.items(), levels.T, strict=False):
            columns |= given.metrics(f"level_{name}", numbers)
        return columns

    def edited(self, levels: np.ndarray, num_edits: int, rng: np.random.Generator) -> np.ndarray:
        """(n, P) numbers. Each edit moves one parameter of a level down, up or not at all."""
        numbers = levels[:, : len(self.names)].copy()
        for picked in rng.integers(len(self.names), size=(num_edits, len(levels))):
            directions = rng.integers(-1, 2, len(levels))
            for index, given in enumerate(self.ranges.values()):
                rows = np.flatnonzero(picked == index)
                if len(rows):
                    numbers[rows, index] = given.edited(numbers[rows, index], directions[rows], rng)
        return numbers
