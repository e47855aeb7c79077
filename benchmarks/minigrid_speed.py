"""MiniGrid's speed on one core, in CPU time: our env beside EnvPool's, and DR beside a release's.

    git worktree add ../released 66625f7
    pip install envpool
    python benchmarks/minigrid_speed.py ../released

Either comparison is left out if its other side is missing. EnvPool has generators of its own, so
its levels are not MiniGrid's.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import uedlab

TRAINED_ID = "MiniGrid-DoorKey-8x8-v0"
PLAYED_IDS = (TRAINED_ID, "MiniGrid-KeyCorridorS6R3-v0", "MiniGrid-MultiRoom-N6-v0")
TWELVE_ROOMS = {"minNumRooms": 12, "maxNumRooms": 12, "maxRoomSize": 10}
LANES = 256
NUM_ACTIONS = 7


def calls_per_second(call: Callable[[], Any], seconds: float) -> float:
    call()  # which may compile
    start = time.process_time()
    calls = 0
    while time.process_time() < start + seconds:
        call()
        calls += 1
    return calls / (time.process_time() - start)


def our_rate(env_id: str, seconds: float, replays: bool) -> float:
    """Random steps a second, with resets to new levels, or with each lane's level again."""
    domain = uedlab.make_domain(env_id)
    env = domain.make_env(LANES)
    rng = np.random.default_rng(0)
    levels = domain.generate(LANES, rng)
    env.reset(np.arange(LANES), levels)

    def step() -> None:
        ended = np.flatnonzero(env.step(rng.integers(NUM_ACTIONS, size=LANES)).done)
        if len(ended):
            env.reset(ended, levels[ended] if replays else domain.generate(len(ended), rng))

    return LANES * calls_per_second(step, seconds)


def envpool_rate(env_id: str, seconds: float) -> float:
    import envpool

    env = envpool.make_gymnasium(env_id, num_envs=LANES, num_threads=1)
    rng = np.random.default_rng(0)
    env.reset()
    return LANES * calls_per_second(
        lambda: env.step(rng.integers(NUM_ACTIONS, size=LANES)), seconds
    )


def minigrid_rate(env_id: str, seconds: float) -> float:
    env = gymnasium.make(env_id, disable_env_checker=True)
    rng = np.random.default_rng(0)
    env.reset(seed=0)

    def step() -> None:
        if any(env.step(rng.integers(NUM_ACTIONS))[2:4]):
            env.reset()

    return calls_per_second(step, seconds)


def print_env_rates(seconds: float) -> None:
    has_envpool = importlib.util.find_spec("envpool") is not None
    print("| Random steps a second | Ours | Ours, replaying levels | EnvPool | MiniGrid |")
    for env_id in PLAYED_IDS:
        rates = [
            f"{our_rate(env_id, seconds, replays=False):,.0f}",
            f"{our_rate(env_id, seconds, replays=True):,.0f}",
            f"{envpool_rate(env_id, seconds):,.0f}" if has_envpool else "not installed",
            f"{minigrid_rate(env_id, seconds):,.0f}",
        ]
        print(f"| {env_id} | {' | '.join(rates)} |", flush=True)


def print_level_times(env_id: str, arguments: dict[str, int], seconds: float) -> None:
    domain = uedlab.make_domain(env_id, {"env_kwargs": arguments})
    ours = domain.make_env(LANES)
    theirs = gymnasium.make(env_id, disable_env_checker=True, **arguments)
    rng = np.random.default_rng(0)
    lanes = np.arange(LANES)
    rates = [
        LANES * calls_per_second(lambda: ours.reset(lanes, domain.generate(LANES, rng)), seconds),
        calls_per_second(lambda: theirs.reset(seed=int(rng.integers(2**32))), seconds),
    ]
    times = [f"{1000 / rate:.2f}" for rate in rates]
    print(f"| {env_id} {arguments or ''} | {' | '.join(times)} |", flush=True)


def training_rate(steps: int, flags: dict[str, Any]) -> float:
    """Steps a second of a whole DR run after its first log row, which has compiled everything."""
    marks = []
    with tempfile.TemporaryDirectory() as folder:
        uedlab.train(
            env_name=TRAINED_ID,
            method="dr",
            num_env_steps=steps,
            num_threads=1,
            num_workers=1,
            log_dir=folder,
            callbacks=lambda row: marks.append((row["steps"], time.process_time())),
            **flags,
        )
    steps_taken, seconds = np.subtract(marks[-1], marks[0])
    return steps_taken / seconds


def training_rate_of(source: Path, steps: int, recipe: str = "minigrid") -> float:
    """In a process of its own, which imports uedlab from `source`."""
    command = [sys.executable, __file__, "--steps", str(steps), "--only_train", recipe]
    environment = os.environ | {"PYTHONPATH": str(source.resolve())}
    return float(subprocess.check_output(command, env=environment, text=True).split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("released", type=Path, nargs="?", help="a checkout to compare with")
    parser.add_argument("--seconds", type=float, default=2, help="for each of the envs' rates")
    parser.add_argument("--steps", type=int, default=1_000_000, help="for each run of DR")
    parser.add_argument("--only_train", metavar="RECIPE", help="print that run's rate alone")
    options = parser.parse_args()
    if options.only_train:
        print(training_rate(options.steps, {"recipe": options.only_train}))
        return

    print_env_rates(options.seconds)
    print("\n| Milliseconds for a new level | Ours | MiniGrid |")
    for env_id in PLAYED_IDS:
        print_level_times(env_id, {}, options.seconds)
    print_level_times(PLAYED_IDS[-1], TWELVE_ROOMS, options.seconds)

    source = Path(__file__).parents[1]
    rate = training_rate_of(source, options.steps)
    general_rate = training_rate_of(source, options.steps, "general")
    print(
        f"\nDR on {TRAINED_ID}: {rate:,.0f} steps/s, and {general_rate:,.0f} with --recipe general"
    )
    if options.released:
        # A fifth of the steps, over which its student ends few episodes. That flatters it.
        released_rate = training_rate_of(options.released, options.steps // 5)
        print(f"The release: {released_rate:,.0f} steps/s. Ratio: {rate / released_rate:.1f}")


if __name__ == "__main__":
    main()
