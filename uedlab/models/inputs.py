"""What spaces say of their values: the kind of observation, its layout and its scale."""

import json
import math
import re
from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from uedlab.util.errors import UserError

SMALLEST_IMAGE = 16
# The observation that `--critic_sees_level` adds in training, and the room in it.
LEVEL = "critic:level"
LEVEL_SIZE = 32
# The input under which a network that remembers its actions gets them, to learn.
TAKEN = "actions:taken"
# A spread this small is what float64 arithmetic leaves where 0 was meant.
ROUND_OFF = 1e-11
# A bound this large stands for no bound.
_HUGE = 1e9
# Up to this many modest numbers are learned well with no convolution.
_MOST_FLAT = 1024
# Whole numbers are codes if they are this few and small, and give no more features than this.
_MOST_CODES = 16
_LARGEST_CODE = 32
_MOST_CODED_FEATURES = 4096
# A grid's last axis is one of channels, each with codes of its own, if it is no longer than this.
_MOST_CHANNELS = 8


class Utf8(spaces.Box):
    """A text as its bytes, padded with 0, so that it travels like any array and loses nothing."""

    def __init__(self, length: int = 256) -> None:
        super().__init__(0, 255, (length,), np.uint8)

    def encode(self, text: str) -> np.ndarray:
        """A longer text is refused."""
        data = text.encode()
        length = self.shape[0]
        if len(data) > length:
            raise UserError(
                f"the text {text!r:.40} has {len(data):,} bytes, and there is room for {length:,}. "
                "Declare it as a `Text` space with a larger `max_length`."
            )
        return np.frombuffer(data.ljust(length, b"\0"), np.uint8)


def text_of(row: np.ndarray) -> str:
    """Undo `Utf8.encode`."""
    return row.tobytes().rstrip(b"\0").decode(errors="ignore")


def words_of(text: str) -> list[str]:
    """Its words in lower case, with each mark of punctuation as one more."""
    return re.findall(r"\w+|[^\w\s]", text.lower())


def is_image(space: spaces.Space) -> bool:
    """uint8 (height, width, channels). Smaller grids usually hold codes, and are read flat."""
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) == 3 and min(shape[:2]) >= SMALLEST_IMAGE


def bounds_of(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """A space's lowest and highest values.

    Args:
        space: A Box or a MultiDiscrete.

    Returns:
        Two float64 arrays of its shape, infinite where it has no real bound.
    """
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.astype(float), space.start + (space.nvec - 1.0)
    assert isinstance(space, spaces.Box)
    low = space.low.astype(float)
    high = space.high.astype(float)
    return np.where(low < -_HUGE, -np.inf, low), np.where(high > _HUGE, np.inf, high)


def centre_and_scale(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """The map `centre + scale * x` from [-1, 1] onto a space.

    Args:
        space: A Box or a MultiDiscrete. Where it has one bound, -1 or 1 falls on that.

    Returns:
        Two finite float64 arrays of its shape. The scale is positive.
    """
    low, high = bounds_of(space)
    has_low = np.isfinite(low)
    has_high = np.isfinite(high)
    low = np.where(has_low, low, 0)
    high = np.where(has_high, high, 0)
    # With one bound, only that bound's size says how far the values may range.
    width = np.where(has_low & has_high, high - low, np.maximum(2, abs(low + high) / 5))
    centre = np.select([has_low, has_high], [low + width / 2, high - width / 2], 0)
    return centre, np.where(width > 0, width / 2, 1)


def height_axis(space: spaces.Space) -> int | None:
    """Find an image in any layout: its sides are the two largest axes that stand together.

    Args:
        space: A part of an observation.

    Returns:
        The axis of the height, which the width follows, or None if it is no image.
    """
    shape = space.shape or ()
    is_mask = isinstance(space, spaces.MultiDiscrete) and (space.nvec == 2).all()
    if len(shape) < 2 or not (is_mask or isinstance(space, spaces.Box)):
        return None
    if len(shape) == 2 and not np.isfinite(bounds_of(space)).all():  # a table of measurements
        return None
    sides = [min(shape[axis : axis + 2]) for axis in range(len(shape) - 1)]
    return sides.index(max(sides)) if max(sides) >= SMALLEST_IMAGE else None


def holds_bytes(space: spaces.Space) -> bool:
    """Whether a part of an observation runs from 0 to 255, as pixels do, and is no text."""
    if not isinstance(space, spaces.Box) or isinstance(space, Utf8):
        return False
    return bool((space.low == 0).all() and (space.high == 255).all())


def is_unusual_image(space: spaces.Space) -> bool:
    """Whether a part of an observation is an image that `towers` cannot read."""
    axis = height_axis(space)
    if axis is None:
        return False
    if is_image(space):
        return axis != 0 or bounds_of(space)[1].max() < 128
    return math.prod(space.shape or ()) > _MOST_FLAT


def is_far_from_unit(space: spaces.Space) -> bool:
    """Whether actions are floats that draws from a standard normal would explore badly."""
    if not isinstance(space, spaces.Box) or space.dtype.kind != "f":
        return False
    low, high = bounds_of(space)
    width = high - low
    too_wide_or_narrow = np.isfinite(width) & (width > 0) & ((width > 10) | (width < 0.4))
    return bool((too_wide_or_narrow | (low > 0.5) | (high < -0.5)).any())


def find_codes(space: spaces.Dict, seen: Mapping[str, np.ndarray]) -> str:
    """Choose `--coded_observations`.

    Args:
        space: The observations.
        seen: By name, (n, ...) samples of them.

    Returns:
        For each part that holds codes, each channel's values with the commonest first, as JSON.
    """
    found = {}
    for name, part in space.items():
        if not isinstance(part, spaces.Box) or isinstance(part, Utf8) or part.dtype.kind == "f":
            continue
        channels = _values_by_channel(part, seen[name])
        if _are_codes(part, seen[name], channels):
            found[name] = channels
    return json.dumps(found)


def _values_by_channel(part: spaces.Box, samples: np.ndarray) -> list[list[int]]:
    """The values that each channel takes, with the commonest first."""
    has_channels = len(part.shape) == 3 and part.shape[-1] <= min(_MOST_CHANNELS, *part.shape)
    channels = []
    for values in samples.reshape(-1, part.shape[-1] if has_channels else 1).T:
        codes, counts = np.unique(values.astype(np.int64), return_counts=True)
        channels.append(codes[np.argsort(-counts, kind="stable")].tolist())
    if all(set(codes) <= {0, 1} for codes in channels):  # flags all read alike
        channels = [[0, 1]]
    # Narrow bounds also list the values that the samples happen to lack.
    if part.high.max() < _MOST_CODES and part.low.min() >= 0 and len(channels) == 1:
        channels[0] += sorted(set(range(int(part.high.max()) + 1)) - set(channels[0]))
    return channels


def _are_codes(part: spaces.Box, samples: np.ndarray, channels: list[list[int]]) -> bool:
    are_few = all(len(codes) <= _MOST_CODES for codes in channels)
    are_small = all(abs(code) <= _LARGEST_CODE for codes in channels for code in codes)
    # A blank picture, or a count that random play never raises, says nothing yet.
    varies = samples.min() < samples.max()
    # A plain vector with wide bounds more likely holds counts.
    is_grid = len(part.shape) > 1 or part.high.max() <= _LARGEST_CODE or channels == [[0, 1]]
    features = math.prod(part.shape) * np.mean([len(codes) - 1 for codes in channels])
    return bool(are_few and are_small and varies and is_grid and features <= _MOST_CODED_FEATURES)


def read_codes(text: str | None, space: spaces.Dict) -> dict[str, list[list[int]]]:
    """Read `--coded_observations`, and check it against the observations.

    Args:
        text: The flag's value.
        space: The observations.

    Returns:
        By name, the listed codes of each channel. A part with no channels is not to be read at all.
    """
    try:
        codes = json.loads(text or "{}")
        for name, channels in codes.items():
            part = space[name]
            if channels == []:
                continue
            fits = math.prod(part.shape or ()) % len(channels) == 0 and part.dtype.kind in "biu"  # type: ignore[union-attr]
            if not (fits and all(map(_is_list_of_codes, channels))):
                raise ValueError
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        raise UserError(
            f"--coded_observations must give lists of whole numbers, one for each channel, for "
            f"observations of whole numbers among {', '.join(space)}, not {text!r}."
        ) from None
    if codes and all(codes.get(name) == [] for name in space):
        raise UserError(f"--coded_observations {text} leaves the student nothing to read.")
    return codes


def _is_list_of_codes(codes: list[int]) -> bool:
    return bool(codes) and all(type(code) is int and -(2**63) <= code < 2**63 for code in codes)
