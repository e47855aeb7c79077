"""`--physics batched` beside Box2D on one core: speed, memory, and a trained policy's scores.

python benchmarks/walker.py [RUN_FOLDER]

The two take short turns, so that both see the same neighbours on a shared machine. Resets count.
"""

import argparse
import resource
import statistics
import time
from collections.abc import Callable
from contextlib import closing

import numpy as np
from cycle import RSS_UNITS_PER_GB
from simulators import ours

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.envs.domains.bipedalwalker.manifest import MANIFEST
from uedlab.models.compute import tuned_torch
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.util.seeding import stream

PHYSICS, LANES = ("box2d", "batched"), 256


def compare(name: str, turns: list[Callable[[], int]], rounds: int) -> None:
    """Each of `turns` plays a while and gives its number of steps."""

    def rate(turn: Callable[[], int]) -> float:
        start = time.perf_counter()
        return turn() / (time.perf_counter() - start)

    rates = [[*map(rate, turns)] for _ in range(rounds + 3)][3:]
    real, batched = map(statistics.harmonic_mean, zip(*rates, strict=True))
    print(f"{name}: {real:,.0f} and {batched:,.0f} steps/s, {batched / real:.1f}x", flush=True)


def env_turn(physics: str) -> Callable[[], int]:
    play = ours("BipedalWalker-Adversarial-v0", {"physics": physics}, 1, LANES)
    return lambda: sum(next(play) for _ in range(20))


def training_turn(physics: str, lanes: int = LANES) -> Callable[[], int]:
    flags = {"preset": "walker_dr", "physics": physics, "num_envs": lanes, "num_workers": 1}
    trainer = Trainer(resolve(flags | {"device": "cpu"}).settings)
    return lambda: trainer.cycle().rollout.starts.size


def suite_means(run: str, episodes: int) -> None:
    network = uedlab.load_policy(run).network
    for physics in PHYSICS:
        means = []
        for env_id in MANIFEST.suites["bipedal"]:
            domain = uedlab.make_domain(env_id, {"physics": physics, "num_workers": 1})
            levels, rng = domain.generate(episodes, stream(0, env_id)), stream(0, "actions")
            with closing(domain.make_env(episodes)) as env:
                means.append(play_levels(network, env, levels, rng).returns.mean())
        print(f"{physics}: {np.mean(means):.1f}; by course {np.round(means, 1)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?", help="Score this run under both, and time nothing.")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--num_episodes", type=int, default=100)
    options = parser.parse_args()
    with tuned_torch(1):
        if options.run:
            return suite_means(options.run, options.num_episodes)
        turn = training_turn("batched", 1024)
        for _ in range(10):
            turn()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / RSS_UNITS_PER_GB
        print(f"Peak memory, training in 1,024 lanes: {peak:.2f} GB")
        compare("The env alone", [*map(env_turn, PHYSICS)], options.rounds)
        compare("Training", [*map(training_turn, PHYSICS)], options.rounds)


if __name__ == "__main__":
    main()
