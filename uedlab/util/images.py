"""Pictures side by side."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

_GAP = 4


def image_grid(pictures: Sequence[np.ndarray]) -> Image.Image:
    """A near-square grid of (height, width, 3) uint8 pictures."""
    columns = math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    height = max(picture.shape[0] for picture in pictures) + _GAP
    width = max(picture.shape[1] for picture in pictures) + _GAP
    grid = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        grid.paste(Image.fromarray(picture), (column * width + _GAP, row * height + _GAP))
    return grid
