"""A desktop window that shows pictures."""

import os

import numpy as np

from uedlab.util.errors import UserError, needs_extra

_SIDE = 512


class Window:
    """Shows at most `frames_per_second`, or with 0 as many as come. Closing it is harmless."""

    def __init__(self, frames_per_second: int = 0) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        with needs_extra("--render", "pygame-ce"):
            import pygame
        try:
            pygame.display.init()
        except pygame.error as error:
            raise UserError(f"--render cannot open a window: {error}.") from None
        invisible = pygame.display.get_driver() in ("offscreen", "dummy")
        if invisible and "SDL_VIDEODRIVER" not in os.environ:
            raise UserError("--render needs a display. Without one, use `eval --record_video`.")
        self._pygame, self._rate, self._clock = pygame, frames_per_second, pygame.time.Clock()
        self._screen = pygame.display.set_mode((_SIDE, _SIDE))
        pygame.display.set_caption("uedlab")

    def show(self, picture: np.ndarray) -> None:
        pygame = self._pygame
        if pygame.display.get_init() and pygame.event.get(pygame.QUIT):
            self.close()
        if not pygame.display.get_init():
            return
        pygame.event.clear()
        surface = pygame.surfarray.make_surface(picture.swapaxes(0, 1))
        place = surface.get_rect().fit(self._screen.get_rect())
        self._screen.fill("white")
        self._screen.blit(pygame.transform.scale(surface, place.size), place)
        pygame.display.flip()
        self._clock.tick(self._rate)

    def close(self) -> None:
        self._pygame.display.quit()
