"""Seconds per training cycle in the papers' setting, beside the matrix-product floor.

The floor is the time of the cycle's matrix products, done plainly, at the best sgemm rate that
torch reaches here with the same threads. Run it when nothing else does.
"""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable

import torch

from uedlab.models.compute import tuned_torch
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.util.cores import usable_cores

# The rollout's forward pass, then five epochs of one forward and two backward products.
PASSES = 1 + 5 * 3
STUDENT_GFLOP = 113.0
# Multiplies per teacher step: the convolution, both LSTM projections, and the heads.
TEACHER_MULTIPLIES = 169 * 27 * 128 + (21_692 + 256) * 1024 + 2 * 256 * 32 + 32 * 170
TEACHER_GFLOP = 2 * TEACHER_MULTIPLIES * 27 * 32 * PASSES / 1e9
RSS_UNITS_PER_GB = 1e9 if sys.platform == "darwin" else 1e6
GFLOP = {"dr": STUDENT_GFLOP, "paired": 2 * STUDENT_GFLOP + TEACHER_GFLOP}
CASES = {"dr": "mg_25b_dr", "paired": "mg_25b_paired"}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def sgemm_rate(side: int = 2048) -> float:
    """GFLOP/s: the best of five large products."""
    matrix = torch.randn(side, side)
    return 2 * side**3 / 1e9 / min(seconds(lambda: matrix @ matrix) for _ in range(5))


def measure(case: str, warm_up: int, cycles: int) -> None:
    preset, gflop = CASES[case], GFLOP[case]
    trainer = Trainer(resolve({"preset": preset, "device": "cpu"}).settings)
    for _ in range(warm_up):
        trainer.cycle()
    # Interleaved, so that both see the same neighbours on a shared machine.
    pairs = [(seconds(trainer.cycle), sgemm_rate()) for _ in range(cycles)]
    times, rates = zip(*pairs, strict=True)
    cycle, floor = statistics.median(times), gflop / statistics.median(rates)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_PER_GB
    print(
        f"{preset}: {cycle:.2f} s a cycle (median of {cycles}, {min(times):.2f}-{max(times):.2f}); "
        f"floor {floor:.2f} s ({gflop:.0f} GFLOP at {gflop / floor:.0f} GFLOP/s); "
        f"ratio {cycle / floor:.2f}; peak memory {peak:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=CASES, action="append", help="by default all")
    parser.add_argument("--cycles", type=int, default=9)
    parser.add_argument("--warm_up", type=int, default=2, help="untimed cycles first")
    parser.add_argument("--num_threads", type=int, default=usable_cores())
    options = parser.parse_args()
    with tuned_torch(options.num_threads):
        for case in options.case or CASES:
            measure(case, options.warm_up, options.cycles)


if __name__ == "__main__":
    main()
