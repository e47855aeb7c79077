"""The time that a `Curriculum` of a million tasks takes to draw 256 ids and hear of them."""

import argparse
import itertools
import statistics
import time

import numpy as np

from uedlab import Curriculum

BATCH = 256


def milliseconds(tasks: int, kind: str, full: bool, replace: bool, rounds: int) -> float:
    """The median time of one `sample` and its `update`."""
    curriculum, rng = Curriculum(tasks, seed=0), np.random.default_rng(0)

    def feedback(count: int) -> dict[str, np.ndarray]:
        values = rng.random(count)
        return {kind: values < 0.5 if kind == "outcomes" else values}

    if full:
        curriculum.update(np.arange(tasks), **feedback(tasks))
    seconds = []
    for _ in range(rounds):
        given, start = feedback(BATCH), time.perf_counter()
        curriculum.update(curriculum.sample(BATCH, replace), **given)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    cases = itertools.product(("outcomes", "scores"), (False, True), (True, False))
    for kind, full, replace in cases:
        taken = milliseconds(options.tasks, kind, full, replace, options.rounds)
        print(f"{kind}, {'full' if full else 'empty'}, {replace=}: {taken:.2f} ms", flush=True)


if __name__ == "__main__":
    main()
