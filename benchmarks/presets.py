"""Trains presets to their end, one process at a time, and scores each run on the maze tests."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import uedlab


def train(flags: list[str]) -> tuple[float, float]:
    """Wall seconds, start-up included, and peak memory in GB (on Linux)."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "uedlab", "train", *flags])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(os.waitstatus_to_exitcode(status))
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def scores(run: Path) -> str:
    found = {
        "maze12": uedlab.evaluate(run, benchmark="maze12").solved_rate,
        "CVaR(1)": uedlab.cvar(run).cvar[1],
        "PerfectMazeLarge": uedlab.evaluate(run, "MultiGrid-PerfectMazeLarge-v0").solved_rate,
    }
    return ", ".join(f"{name} {score:.3f}" for name, score in found.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `train`.")
    parser.add_argument("--presets", nargs="+", default=["maze_fast"])
    parser.add_argument("--seeds", nargs="+", default=["1", "2", "3"])
    parser.add_argument("--log_dir", type=Path, default=Path("logs/benchmarks"))
    options, others = parser.parse_known_args()
    for preset in options.presets:
        for seed in options.seeds:
            name = f"{preset}_{seed}"
            flags = ["--preset", preset, "--seed", seed, "--xpid", name, *others]
            wall, peak = train([*flags, "--log_dir", str(options.log_dir)])
            print(
                f"{name}: {wall:.0f} s, {peak:.2f} GB, {scores(options.log_dir / name)}", flush=True
            )


if __name__ == "__main__":
    main()
