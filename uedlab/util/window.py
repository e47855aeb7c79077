"""A desktop window that shows pictures."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from uedlab.util.errors import UserError, needs_extra

_SIDE = 512


@contextmanager
def without_display() -> Iterator[None]:
    """Let pygame draw to memory in here. SDL would complain of each screen and speaker it lacks."""
    has_screen = sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    quiet = {"SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
    quiet |= {} if has_screen else {"SDL_VIDEODRIVER": "dummy"}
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
        self._pygame, self._rate, self._clock = pygame, frames_per_second, pygame.time.Clock()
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
        pygame, presses = self._pygame, []
        for event in pygame.event.get() if self.is_open else ():
            if event.type == pygame.QUIT:
                self.close()
                break
            if event.type in (pygame.KEYDOWN, pygame.KEYUP):
                name, is_down = pygame.key.name(event.key), event.type == pygame.KEYDOWN
                self.held = [key for key in self.held if key != name] + [name] * is_down
                presses += [name] * is_down
        return presses

    def close(self) -> None:
        self._pygame.display.quit()
