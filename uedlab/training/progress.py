"""The progress bar, or plain lines where the output is not a terminal."""

import time
from collections import deque
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from uedlab.training.trainer import Trainer
from uedlab.util.errors import notice

_SECONDS_BETWEEN_LINES = 15
_CYCLES_FOR_SPEED = 100


class ProgressDisplay:
    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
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
        self._samples = deque([self._sample()], _CYCLES_FOR_SPEED)
        self._next_line = 0.0

    def __enter__(self) -> "ProgressDisplay":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def update(self) -> None:
        self._samples.append(newest := self._sample())
        seconds, steps, share = (a - b for a, b in zip(newest, self._samples[0], strict=True))
        now, _, progress = newest
        left = timedelta(seconds=round((1 - progress) * seconds / share)) if share else "?"
        recent = self._trainer.arena.student.recent
        text = f"{progress:4.0%}  {steps / seconds:,.0f} steps/s  {left} left"
        text += f"  return {sum(recent) / len(recent):.2f}" if recent else ""
        self._bar.update(self._task, completed=progress, description=text)
        if self._bar.disable and (now >= self._next_line or self._trainer.finished):
            self._next_line = now + _SECONDS_BETWEEN_LINES
            notice(text)

    def _sample(self) -> tuple[float, int, float]:
        return time.perf_counter(), self._trainer.counters.total_env_steps, self._trainer.progress
