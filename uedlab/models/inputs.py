"""Kinds of observation that networks read in a way of their own."""

import re

import numpy as np
from gymnasium import spaces

from uedlab.util.errors import UserError

SMALLEST_IMAGE = 16


class Utf8(spaces.Box):
    """A text as its bytes, padded with 0, so that it travels like any array and loses nothing."""

    def __init__(self, length: int = 256) -> None:
        super().__init__(0, 255, (length,), np.uint8)

    def encode(self, text: str) -> np.ndarray:
        """A longer text is refused."""
        data, length = text.encode(), self.shape[0]
        if len(data) > length:
            raise UserError(
                f"the text {text!r:.40} has {len(data):,} bytes, and there is room for {length:,}. "
                "Declare it as a `Text` space with a larger `max_length`."
            )
        return np.frombuffer(data.ljust(length, b"\0"), np.uint8)


def text_of(row: np.ndarray) -> str:
    return row.tobytes().rstrip(b"\0").decode(errors="ignore")


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+|[^\w\s]", text.lower())


def is_image(space: spaces.Space) -> bool:
    """uint8 (height, width, channels). Smaller grids usually hold codes, and are read flat."""
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) == 3 and min(shape[:2]) >= SMALLEST_IMAGE
