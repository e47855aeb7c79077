"""Pictures side by side, and one after another."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from uedlab.util.files import atomic_write

_GAP, _LINE_HEIGHT = 4, 16
_MAX_FILM_SIDE = 800


class Film:
    """(height, width, 3) uint8 frames, kept compressed. Large ones are scaled down."""

    def __init__(self) -> None:
        self._frames: list[tuple[tuple[int, ...], bytes]] = []

    def append(self, picture: np.ndarray) -> None:
        if (factor := math.ceil(max(picture.shape) / _MAX_FILM_SIDE)) > 1:
            picture = np.asarray(Image.fromarray(picture).reduce(factor))
        self._frames.append((picture.shape, zlib.compress(picture.astype(np.uint8).tobytes(), 1)))

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: int) -> np.ndarray:
        shape, data = self._frames[index]
        return np.frombuffer(zlib.decompress(data), np.uint8).reshape(shape)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))


def captioned(picture: np.ndarray, text: str) -> np.ndarray:
    """The picture above its text, widened if the text needs it."""
    font, lines = ImageFont.load_default(13), text.splitlines()
    width = max(picture.shape[1], *(math.ceil(font.getlength(line)) + _GAP for line in lines))
    image = Image.new("RGB", (width, len(picture) + _LINE_HEIGHT * len(lines) + _GAP), "white")
    image.paste(Image.fromarray(picture))
    for index, line in enumerate(lines):
        ImageDraw.Draw(image).text(
            (1, len(picture) + 2 + _LINE_HEIGHT * index), line, "black", font
        )
    return np.asarray(image)


def image_grid(pictures: Sequence[np.ndarray], columns: int | None = None) -> Image.Image:
    """A grid, by default near-square, of (height, width, 3) uint8 pictures."""
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    height = max(picture.shape[0] for picture in pictures) + _GAP
    width = max(picture.shape[1] for picture in pictures) + _GAP
    grid = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        grid.paste(Image.fromarray(picture), (column * width + _GAP, row * height + _GAP))
    return grid


def save_gif(path: Path, frames: Iterable[np.ndarray], rate: float) -> None:
    rest = map(Image.fromarray, frames)
    first = next(rest)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        duration = max(10 * round(100 / rate), 20)  # a GIF counts in hundredths
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
