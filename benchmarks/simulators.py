"""Frames per second of the Box2D domains beside Gymnasium's own, and of two workers beside one.

Resets count in the time. Our contenders all play the same frames, and take short turns, so that
all see the same neighbours on a shared machine. Run it when nothing else does.
"""

import argparse
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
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


def rate(play: Play, steps: int) -> float:
    start = time.perf_counter()
    return sum(islice(play, steps)) / (time.perf_counter() - start)


def _apart(make: Callable[[int], Play], steps: int, pipe: Any) -> None:
    play = make(1)
    while pipe.recv():
        pipe.send(rate(play, steps))


def compare(name: str, stock: Play, make: Callable[[int], Play], steps: int, rounds: int) -> None:
    # Two processes that never wait for each other show what the machine's second core can add.
    pipes = [multiprocessing.Pipe() for _ in range(2)]
    for _, far_end in pipes:
        multiprocessing.Process(target=_apart, args=(make, steps, far_end), daemon=True).start()

    def unconnected() -> float:
        for pipe, _ in pipes:
            pipe.send(True)
        return sum(pipe.recv() for pipe, _ in pipes)

    plays = (stock, steps // 2), (make(1), steps), (make(2), steps)
    turns = [[*(rate(*play) for play in plays), unconnected()] for _ in range(1 + rounds)]
    # By total time, so that the turns with many resets count in full.
    gym, one, two, apart = map(statistics.harmonic_mean, zip(*turns[1:], strict=True))
    print(
        f"{name}: Gymnasium {gym:,.0f} frames/s; one worker {one:,.0f} ({one / gym:.1f}x); "
        f"two workers {two:,.0f} ({two / one:.2f}x one); two unconnected {apart / one:.2f}x; "
        f"workers over unconnected {two / apart:.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    compare("CarRacing", theirs("CarRacing-v3"), partial(ours, *CAR), 4, rounds)
    compare("walker", theirs(WALKER[0]), partial(ours, *WALKER), 40, rounds)


if __name__ == "__main__":
    main()
