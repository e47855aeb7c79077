"""The levels that `Curriculum(ranges=...)` hands out: dicts of values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from uedlab.sampling.level_space import LevelSpace
from uedlab.sampling.range_text import ranges_in
from uedlab.sampling.ranges import Choices, Range
from uedlab.sampling.sources import Contrasts
from uedlab.util.dotted import head_of, nested, spread
from uedlab.util.json_values import plain

Level = dict[str, Any]

# Levels to try an env on lie near the ends of the ranges. The ends themselves may be degenerate.
_TRIAL_POINTS = (0.02, 0.98)
# How many random levels are varied too, and how many of a parameter's choices are tried.
_FEWEST_TRIAL_SETS = 4
_MOST_TRIAL_CHOICES = 16


class RangeLevels:
    """Makes and edits such levels. Ranges in nested dicts give levels that are nested alike.

    Args:
        ranges: `Curriculum`'s argument of that name.

    Attributes:
        space: The ranges, by their dotted names.
    """

    def __init__(self, ranges: Mapping[str, Any]) -> None:
        self.space = LevelSpace(ranges_in(ranges))
        inner_names = [name for name in self.space.names if name not in ranges]
        self._heads: dict[str, Any] = {head_of(name): {} for name in inner_names}

    def at(self, points: np.ndarray) -> list[Level]:
        """From (n, P) points of the unit cube."""
        return [self._level(numbers) for numbers in self.space.cube.values(points)]

    def generate(self, rng: np.random.Generator) -> Level:
        """A uniform draw."""
        return self.at(rng.random((1, len(self.space.names))))[0]

    def mutate(self, level: Level, rng: np.random.Generator) -> Level:
        """The level after one edit."""
        numbers = self.space.numbers_for(spread(level, self.space.names))
        return self._level(self.space.edited(numbers[None], 1, rng)[0])

    def contrasts(self) -> Contrasts:
        """For each parameter, sets of levels that differ in it alone.

        One parameter may matter only beside certain values of another. So after the nominal
        level, the sets vary random ones, which between them have every choice.
        """
        rng = np.random.default_rng(0)
        cube = self.space.cube
        places = [_trial_places(given) for given in self.space.ranges.values()]
        count = max(_FEWEST_TRIAL_SETS, *map(len, places))
        diagonal = np.tile(_middles(count)[:, None], len(places))
        bases = [cube.nominal, *rng.permuted(diagonal, axis=0)]

        contrasts = {}
        for index, name in enumerate(self.space.names):
            if not cube.varies[index] or len(places[index]) == 1:
                continue
            sets = []
            for base in bases:
                points = np.tile(base, (len(places[index]), 1))
                points[:, index] = places[index]
                sets.append(self.at(points))
            contrasts[f"the range {name}"] = sets
        return contrasts

    def described(self) -> list[list[Any]]:
        """The ranges as a state stores them, in JSON's types."""
        return [[name, *_described(given)] for name, given in self.space.ranges.items()]

    def _level(self, numbers: np.ndarray) -> Level:
        values = self.space.values_of(numbers)
        return nested(values, self._heads) if self._heads else values


def _trial_places(given: Range) -> np.ndarray:
    """Where, from 0 to 1, to try a parameter."""
    if isinstance(given, Choices):
        return _middles(min(len(given.values), _MOST_TRIAL_CHOICES))
    return np.array(_TRIAL_POINTS)


def _middles(count: int) -> np.ndarray:
    """Those of `count` equal parts of [0, 1]."""
    return (np.arange(count) + 0.5) / count


def _described(given: Range) -> list[Any]:
    if isinstance(given, Choices):
        return [{"choices": plain(given.values)}]
    return [given.low, given.high, given.nominal, given.is_log]
