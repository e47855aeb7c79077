"""Pictures side by side, one after another, and in a desktop window."""

import math
import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from uedlab.util.errors import UserError, needs_extra
from uedlab.util.files import atomic_write

_GAP = 4
_LINE_HEIGHT = 16
_GIF_MARK = b"Made by uedlab"
_MAX_FILM_SIDE = 800
_SIDE = 512


class Film:
    """(height, width, 3) uint8 frames, kept compressed. Large ones are scaled down."""

    def __init__(self) -> None:
        self._frames: list[tuple[tuple[int, ...], bytes]] = []

    def append(self, picture: np.ndarray) -> None:
        factor = math.ceil(max(picture.shape) / _MAX_FILM_SIDE)
        if factor > 1:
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
    font = ImageFont.load_default(13)
    lines = text.splitlines()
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
        options = {"duration": duration, "loop": 0, "comment": _GIF_MARK}
        first.save(file, "GIF", save_all=True, append_images=rest, **options)


def is_our_gif(path: Path) -> bool:
    """Whether `save_gif` wrote this file, so that it may be replaced."""
    try:
        with Image.open(path) as image:
            return image.info.get("comment") == _GIF_MARK
    except OSError:
        return False


@contextmanager
def without_display() -> Iterator[None]:
    """Let pygame draw to memory in here. SDL would complain of each screen and speaker it lacks."""
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    quiet = {"SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    if not has_screen:  # under the driver "dummy", highway-env draws nothing
        quiet["SDL_VIDEODRIVER"] = "offscreen"
    added = {name: value for name, value in quiet.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


class Window:
    """Shows at most `frames_per_second`, or with 0 as many as come. Closing it is harmless."""

    def __init__(
        self,
        frames_per_second: float = 0,
        user: str = "--render",
        without: str = "uedlab eval --record_video",
    ) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        with needs_extra(user, "pygame-ce"):
            import pygame
        try:
            pygame.display.init()
        except pygame.error as error:
            raise UserError(f"{user} cannot open a window: {error}.") from None
        invisible = pygame.display.get_driver() in ("offscreen", "dummy")
        if invisible and "SDL_VIDEODRIVER" not in os.environ:
            raise UserError(f"{user} needs a display. Without one, use `{without}`.")
        self._pygame = pygame
        self._rate = frames_per_second
        self._clock = pygame.time.Clock()
        self._screen = pygame.display.set_mode((_SIDE, _SIDE))
        pygame.display.set_caption("uedlab")
        # The keys that are down, the latest last.
        self.held: list[str] = []

    @property
    def is_open(self) -> bool:
        return bool(self._pygame.display.get_init())

    def show(self, picture: np.ndarray, title: str = "uedlab") -> list[str]:
        """Returns the keys pressed since the last picture, by pygame's names."""
        pygame = self._pygame
        if self.is_open:
            surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
            place = surface.get_rect().fit(self._screen.get_rect())
            self._screen.fill("white")
            self._screen.blit(pygame.transform.scale(surface, place.size), place)
            pygame.display.set_caption(title)
            pygame.display.flip()
            self._clock.tick(self._rate)
        return self._presses()

    def knows(self, key: str) -> bool:
        try:
            return self._pygame.key.name(self._pygame.key.key_code(key)) == key
        except ValueError:
            return False

    def _presses(self) -> list[str]:
        pygame = self._pygame
        presses = []
        for event in pygame.event.get() if self.is_open else ():
            if event.type == pygame.QUIT:
                self.close()
                break
            if event.type in (pygame.KEYDOWN, pygame.KEYUP):
                name = pygame.key.name(event.key)
                is_down = event.type == pygame.KEYDOWN
                self.held = [key for key in self.held if key != name] + [name] * is_down
                presses += [name] * is_down
        return presses

    def close(self) -> None:
        self._pygame.display.quit()
