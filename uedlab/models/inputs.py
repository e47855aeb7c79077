"""Kinds of observation that networks read in a way of their own."""

import numpy as np
from gymnasium import spaces

_SMALLEST_IMAGE = 16


class Words(spaces.Box):
    """A text's first words as numbers below `BUCKETS`, padded with 0."""

    LENGTH, BUCKETS = 32, 4096

    def __init__(self) -> None:
        super().__init__(0, self.BUCKETS - 1, (self.LENGTH,), np.int32)


def is_image(space: spaces.Space) -> bool:
    """uint8 (height, width, channels). Smaller grids usually hold codes, and are read flat."""
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE
