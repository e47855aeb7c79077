"""Seconds per training cycle of some presets, on the CPU and on a GPU of the same machine."""

import argparse
import statistics
import time
from contextlib import closing

import torch

from uedlab.models.compute import tuned_torch
from uedlab.training.hardware import threads_for
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer

PRESETS = [
    *("maze_fast", "maze_best", "mg_25b_dr", "mg_25b_paired"),
    *("walker_fast", "bipedal_dr", "car_fast", "cr_dr", "babyai_a2c"),
]


def cycle_seconds(preset: str, device: str, at_least: float, threads: int | None = None) -> float:
    """The median of three cycles or more, after one untimed. Threads default as in a run."""
    settings = resolve({"preset": preset, "device": device}).settings
    with tuned_torch(threads or threads_for(settings)):
        trainer, times = Trainer(settings), list[float]()
        with closing(trainer.arena):
            while len(times) < 4 or sum(times[1:]) < at_least:
                start = time.perf_counter()
                trainer.cycle()
                if device != "cpu":
                    torch.accelerator.synchronize()
                times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"])
    parser.add_argument("--seconds", type=float, default=3, help="the least time for each figure")
    options = parser.parse_args()
    for preset in options.presets:
        each = [f"{d} {cycle_seconds(preset, d, options.seconds):.3f} s" for d in options.devices]
        print(f"{preset}: {', '.join(each)}", flush=True)


if __name__ == "__main__":
    main()
