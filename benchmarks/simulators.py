"""Frames per second of the Box2D domains beside Gymnasium's own, and of two workers beside one.

Resets count in the time. The contenders take turns, so that all see the same neighbours on a
shared machine. Run it when nothing else does.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import gymnasium
import numpy as np

import uedlab

# Yields how many frames it has just played.
Play = Iterator[int]
REPEAT = 8
CAR = (
    "CarRacing-Bezier-Adversarial-v0",
    {"num_action_repeat": REPEAT, "reward_shaping": True, "frame_stack": 4},
)
WALKER: tuple[str, dict[str, Any]] = ("BipedalWalker-v3", {})


def random_actions(space: Any, lanes: int, rng: np.random.Generator) -> np.ndarray:
    actions = rng.uniform(space.low, space.high, (lanes, *space.shape)).astype(np.float32)
    if space.shape == (3,):  # no brake and little steering, so that the car meets new road
        actions *= (0.3, 0.3, 0)
    return actions


def theirs(env_id: str) -> Play:
    env, rng = gymnasium.make(env_id, disable_env_checker=True), np.random.default_rng(0)
    env.reset(seed=0)
    while True:
        for action in random_actions(env.action_space, 10, rng):
            if any(env.step(action)[2:4]):
                env.reset()
        yield 10


def ours(env_id: str, settings: dict[str, Any], workers: int, lanes: int = 64) -> Play:
    domain = uedlab.make_domain(env_id, {**settings, "num_workers": workers})
    env, rng = domain.make_env(lanes), np.random.default_rng(0)
    repeat, ended = settings.get("num_action_repeat", 1), np.arange(lanes)
    while True:
        if len(ended):
            env.reset(ended, domain.generate(len(ended), rng))
        ended = np.flatnonzero(env.step(random_actions(env.action_space, lanes, rng)).done)
        yield repeat * lanes - (repeat - 1) * len(ended)  # a last step has at least one frame


def rate(play: Play, seconds: float) -> float:
    start, frames = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds:
        frames += next(play)
    return frames / spent


def _apart(make: Callable[[int], Play], seconds: float, turns: Any, rates: Any) -> None:
    play = make(1)
    while turns.get():
        rates.put(rate(play, seconds))


def compare(
    name: str, stock: Play, make: Callable[[int], Play], seconds: float, rounds: int
) -> None:
    # Two processes that never wait for each other show what the machine's second core can add.
    asked: Any = multiprocessing.Queue()
    rates: Any = multiprocessing.Queue()
    for _ in range(2):
        multiprocessing.Process(
            target=_apart, args=(make, seconds, asked, rates), daemon=True
        ).start()

    def unconnected() -> float:
        for _ in range(2):
            asked.put(True)
        return rates.get() + rates.get()

    plays = stock, make(1), make(2)
    turns = [[*(rate(play, seconds) for play in plays), unconnected()] for _ in range(1 + rounds)][
        1:
    ]
    gym, one, two, apart = map(statistics.median, zip(*turns, strict=True))
    print(
        f"{name}: Gymnasium {gym:,.0f} frames/s; one worker {one:,.0f} ({one / gym:.1f}x); "
        f"two workers {two:,.0f} ({two / one:.2f}x one); two unconnected {apart / one:.2f}x",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="per turn")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    timing = options.seconds, options.rounds
    compare("CarRacing", theirs("CarRacing-v3"), partial(ours, *CAR), *timing)
    compare("walker", theirs(WALKER[0]), partial(ours, *WALKER), *timing)


if __name__ == "__main__":
    main()
