"""A progress bar, or plain lines where the output is not a terminal."""

import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from uedlab.util.errors import notice

_SECONDS_BETWEEN_LINES = 15


class ProgressLine:
    def __init__(self) -> None:
        console = Console(stderr=True)
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=2,
            redirect_stdout=Console().is_terminal,
            disable=not console.is_terminal,
        )
        self._task = self._bar.add_task("starting", total=1)
        self._next_line = 0.0

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def show(self, share: float, text: str) -> None:
        self._bar.update(self._task, completed=share, description=text)
        if self._bar.disable and (time.monotonic() >= self._next_line or share >= 1):
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            notice(text)
