"""A run's progress, speed and time left."""

import time
from collections import deque
from datetime import timedelta

from uedlab.training.trainer import Trainer
from uedlab.util.progress import ProgressLine

_CYCLES_FOR_SPEED = 100


class ProgressDisplay(ProgressLine):
    def __init__(self, trainer: Trainer) -> None:
        super().__init__()
        self._trainer = trainer
        self._samples = deque([self._sample()], _CYCLES_FOR_SPEED)

    def update(self) -> None:
        self._samples.append(newest := self._sample())
        seconds, steps, share = (a - b for a, b in zip(newest, self._samples[0], strict=True))
        progress = newest[2]
        left = timedelta(seconds=round((1 - progress) * seconds / share)) if share else "?"
        recent = self._trainer.arena.student.recent
        text = f"{progress:4.0%}  {steps / seconds:,.0f} steps/s  {left} left"
        text += f"  return {sum(recent) / len(recent):.2f}" if recent else ""
        self.show(progress, text)

    def _sample(self) -> tuple[float, int, float]:
        return time.perf_counter(), self._trainer.counters.total_env_steps, self._trainer.progress
