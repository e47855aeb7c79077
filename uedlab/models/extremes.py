"""Statistics for the measurements that a plain mean and variance get wrong.

Those are numbers with a marker, such as 1e9 for "no reading", and numbers whose squares no float
can hold.
"""

from typing import NamedTuple

import numpy as np

from uedlab.models.inputs import ROUND_OFF

# Beyond this size, or under its inverse, a variance is not to be trusted.
LARGEST_SQUARED = 1e100
# Differences of numbers up to this size stay finite.
_LARGEST = 1e300
# A marker lies this many standard deviations from all other values.
_FAR = 300
# And at least this far. A switch with a little jitter has values far apart too, but no marker.
_LEAST_DISTANCE = 50
# It has come twice, or else is this large.
_OBVIOUS_MARKER = 1e6
_FEWEST_OTHERS = 16
# One step between neighbouring float32s is at most this share of their size.
_FLOAT32_STEP = 2.0**-23


class _Group(NamedTuple):
    """Some of the values of each of n numbers, as three (n,) arrays."""

    size: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray


class Corrections(NamedTuple):
    """What to use in place of the plain statistics of n numbers.

    Attributes:
        is_needed: (n,) whether the plain ones are wrong.
        mean: (n,) the right mean.
        deviation: (n,) the right standard deviation.
        is_watchful: Whether any is needed or soon may be, so that all further rows must be seen.
    """

    is_needed: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    is_watchful: bool


class Extremes:
    """Keeps each number's lowest and highest value apart from all those between.

    Args:
        size: How many numbers there are.

    Attributes:
        state: (7, size) the two ends, how often each came, and the `_Group` of those between.
    """

    def __init__(self, size: int) -> None:
        self.state = np.zeros((7, size))

    def update(self, rows: np.ndarray) -> None:
        """Take in (N, size) values."""
        ends = self.state[:2]
        repeats = self.state[2:4]
        between = _Group(*self.state[4:])
        rows = rows.clip(-_LARGEST, _LARGEST)
        # The old ends compete with the new rows, each with the weight of its repeats.
        values = np.concatenate([np.where(repeats > 0, ends, rows[0]), rows])
        weights = np.concatenate([repeats, np.ones_like(rows)])
        low = values.min(axis=0)
        high = values.max(axis=0)
        is_low = values == low
        is_high = (values == high) & ~is_low
        between = _pooled(between, _group_of(values, weights * ~(is_low | is_high)))
        counts = [(weights * is_end).sum(axis=0) for is_end in (is_low, is_high)]
        self.state = np.stack([low, high, *counts, *between])

    def corrections(self) -> Corrections:
        """Find the numbers that need other statistics than the plain ones."""
        low, high, low_count, high_count = self.state[:4]
        lows = _Group(low_count, low, np.zeros_like(low))
        highs = _Group(high_count, high, np.zeros_like(high))
        between = _Group(*self.state[4:])
        without_low = _pooled(between, highs)
        without_high = _pooled(between, lows)
        _, mean, deviation = _pooled(without_low, lows)

        largest = np.maximum(abs(low), abs(high))
        is_minute = (largest > 0) & (largest < 1 / LARGEST_SQUARED)
        is_corrected = is_minute | (largest > LARGEST_SQUARED)
        is_suspect = is_corrected.copy()
        for ends, rest in (
            ([lows], without_low),
            ([highs], without_high),
            ([lows, highs], between),
        ):
            are_far = np.all([_is_far(end, rest) for end in ends], axis=0)
            have_shown = [(end.size >= 2) | (abs(end.mean) >= _OBVIOUS_MARKER) for end in ends]
            are_markers = are_far & np.all(have_shown, axis=0)
            mean = np.where(are_markers, rest.mean, mean)
            deviation = np.where(are_markers, rest.deviation, deviation)
            is_corrected |= are_markers
            is_suspect |= are_far
        return Corrections(is_corrected, mean, deviation, bool(is_suspect.any()))


def _is_far(end: _Group, rest: _Group) -> np.ndarray:
    # Beside a constant and its round-off, a second value is the signal itself.
    round_off = np.maximum(ROUND_OFF, _FLOAT32_STEP * abs(rest.mean))
    varies = (rest.size >= _FEWEST_OTHERS) & (rest.deviation > round_off)
    distance = abs(end.mean - rest.mean)
    return varies & (distance > np.maximum(_FAR * rest.deviation, _LEAST_DISTANCE))


def _group_of(values: np.ndarray, weights: np.ndarray) -> _Group:
    """From (N, n) values, of which those with no weight are left out."""
    size = weights.sum(axis=0)
    shares = weights / np.maximum(size, 1)
    # Measured from a member, a constant has no spread at all.
    member = np.take_along_axis(values, weights.argmax(axis=0)[None], axis=0)[0]
    offsets = np.where(weights > 0, values - member, 0)
    # In this unit, the squares neither overflow nor vanish.
    unit = np.maximum(abs(offsets).max(axis=0), 1 / _LARGEST)
    offsets /= unit
    shift = (shares * offsets).sum(axis=0)
    variance = (shares * (offsets - shift) ** 2).sum(axis=0)
    return _Group(size, member + unit * shift, unit * np.sqrt(variance))


def _pooled(first: _Group, second: _Group) -> _Group:
    size = first.size + second.size
    share = second.size / np.maximum(size, 1)
    shift = second.mean - first.mean
    within = np.hypot(np.sqrt(1 - share) * first.deviation, np.sqrt(share) * second.deviation)
    deviation = np.hypot(within, np.sqrt(share * (1 - share)) * shift)
    mean = np.where(first.size > 0, first.mean + share * shift, second.mean)
    return _Group(size, mean, deviation)
