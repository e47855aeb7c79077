"""The student of `make demo` on one and two cores, and beside the time of its matrix products.

Each contender is a process of its own, and they take short turns, so that all see the same
neighbours on a shared machine. Every ratio is the median of the rounds' ratios. Run it when nothing
else does; it takes a few minutes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from cycle import RSS_UNITS_PER_GB, STUDENT_GFLOP, seconds, sgemm_rate
from threads import busy_process

from uedlab.native import scan

ROOT = Path(__file__).resolve().parents[1]
STEPS, FAST_GFLOP = 256 * 64, 256 * 64 * 0.55e-3
SMALL = {"preset": "maze_fast"}
PAPERS = {"preset": "mg_25b_dr"}
# For each number that it reads, it runs so many cycles and prints the seconds of one.
CONTENDER = """
import json, sys, time
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.models.compute import older_objects_spared, tuned_torch

with tuned_torch(int(sys.argv[2])), older_objects_spared():
    trainer = Trainer(resolve({**json.loads(sys.argv[1]), "device": "cpu"}).settings)
    for cycles in map(int, sys.stdin):
        start = time.perf_counter()
        for _ in range(cycles):
            trainer.cycle()
        print((time.perf_counter() - start) / cycles, flush=True)
"""


# Before that, these have our compiler, numba and torch all take the CPU for a Zen 3.
AS_AVX2 = """
from llvmlite import binding
features = binding.get_host_cpu_features()
features.update({name: False for name in features if name.startswith(("avx512", "avx10", "amx"))})
binding.get_host_cpu_features, binding.get_host_cpu_name = lambda: features, lambda: "znver3"
import os
os.environ.update(ATEN_CPU_CAPABILITY="avx2", ONEDNN_MAX_CPU_ISA="AVX2")
os.environ.update(MKL_ENABLE_INSTRUCTIONS="AVX2")
"""
FLOOR = """
import sys, torch
sys.path.append("benchmarks")
from cycle import sgemm_rate
torch.set_num_threads(1)
for _ in sys.stdin:
    print(1 / sgemm_rate(), flush=True)
"""


class Contender(subprocess.Popen[str]):
    def __init__(self, flags: dict[str, Any], threads: int = 1, code: str = CONTENDER) -> None:
        command = [sys.executable, "-c", code, json.dumps(flags), str(threads)]
        pipe = subprocess.PIPE
        super().__init__(
            command, cwd=ROOT, text=True, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        )


def avx2_over_floor(rounds: int) -> float:
    """The small student's time over that of its matrix products, with both held to AVX2."""
    with Contender(SMALL, 1, AS_AVX2 + CONTENDER) as own, Contender({}, 1, AS_AVX2 + FLOOR) as mm:
        turn(60, own)
        return statistics.median(turn(1, mm) / FAST_GFLOP / turn(5, own) for _ in range(rounds))


def turn(cycles: int, *contenders: Contender) -> float:
    """Cycles a second, of all of them together."""
    for one in contenders:
        print(cycles, file=one.stdin, flush=True)
    return sum(1 / float(one.stdout.readline()) for one in contenders if one.stdout)


def train(cycles: int, **environment: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of the command. A single cycle has no tests."""
    with tempfile.TemporaryDirectory() as logs:
        command = [sys.executable, "-m", "uedlab", "train"]
        command += [f"--{name}={value}" for name, value in SMALL.items()]
        command += ["--num_env_steps", str(cycles * STEPS), "--log_dir", logs, "--device", "cpu"]
        command += ["--test_env_names", "", "--screenshot_interval", "0"] if cycles == 1 else []
        start, quiet = time.perf_counter(), subprocess.DEVNULL
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | environment, stdout=quiet, stderr=quiet
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, command
        return time.perf_counter() - start, usage.ru_maxrss / RSS_UNITS_PER_GB


def cold_start() -> float:
    with tempfile.TemporaryDirectory() as empty:
        return train(1, NUMBA_CACHE_DIR=empty)[0]


def onednn_rate(side: int = 2048) -> float:
    matrix = torch.randn(side, side)
    if not scan.uses_onednn(side, matrix):
        return 0.0
    return 2 * side**3 / 1e9 / min(seconds(lambda: scan.linear(matrix, matrix)) for _ in range(5))


def show(name: str, these: Sequence[float], those: Sequence[float]) -> None:
    ratios = [one / other for one, other in zip(these, those, strict=True)]
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    print(f"{name}: {middle:.2f}x (quartiles {low:.2f}-{high:.2f})", flush=True)


def small_student(rounds: int) -> None:
    with ExitStack() as stack:
        one, two, twin = every = [stack.enter_context(Contender(SMALL, n)) for n in (1, 2, 1)]
        turn(60, *every)  # an untrained student sees fewer distinct views
        entries = [one], [two], [one, twin]
        ones, twos, pairs, rates = zip(
            *([*(turn(5, *entry) for entry in entries), sgemm_rate()] for _ in range(rounds)),
            strict=True,
        )
        speeds = (f"{STEPS * statistics.median(each):,.0f}" for each in (ones, twos))
        print("Steps a second: {} on one core, {} on two".format(*speeds))
        show("One core's time, over torch.mm's", [rate / FAST_GFLOP for rate in rates], ones)
        show("Two cores, against one", twos, ones)
        show("Two unconnected runs, against one", pairs, ones)
        with busy_process():
            ones, twos = zip(*((turn(5, one), turn(5, two)) for _ in range(rounds)), strict=True)
        show("Two threads beside one busy process, against one thread", twos, ones)


def papers_student(rounds: int) -> None:
    with Contender(PAPERS, 1) as own:
        turn(2, own)
        cycles, mkl, onednn = zip(
            *((turn(1, own), sgemm_rate(), onednn_rate()) for _ in range(rounds)), strict=True
        )
    for name, rates in (("torch.mm", mkl), ("oneDNN", onednn)):
        if all(rates):
            products = f"{name}'s at {statistics.median(rates):.0f} GFLOP/s"
            show(
                f"The papers' DR cycle, over {products}", [r / STUDENT_GFLOP for r in rates], cycles
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    small_student(rounds)
    print(f"On AVX2, over torch.mm's: {avx2_over_floor(rounds):.2f}x")
    papers_student(rounds)
    print(f"Cold start to the first update: {min(cold_start(), cold_start()):.1f} s")
    train(2)  # compiles what the tests and pictures need
    print(f"Peak memory over 260 cycles, with tests: {train(260)[1]:.2f} GB")


if __name__ == "__main__":
    main()
