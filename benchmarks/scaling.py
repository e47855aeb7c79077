"""The maze env alone, and how the cost of a step grows with lanes, maze size and buffer size.

Run it when nothing else does.
"""

import argparse
import contextlib
import io
import statistics
from typing import Any

import numpy as np
from cycle import seconds

import uedlab
from uedlab.envs.domains.multigrid import placing
from uedlab.envs.grid.world import WALL
from uedlab.models.compute import tuned_torch
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer
from uedlab.util.cores import usable_cores

LANES = (32, 256, 1024, 4096)
SIDES = (15, 31, 101)
BUFFERS = (4000, 40_000)
SMALL = {"preset": "maze_fast", "network": "planes", "recall_coef": 0, "maze_edits": "toggle"}
WITH_BUFFERS: dict[str, dict[str, Any]] = {
    "the small student": SMALL,
    "PLR on new levels": {"preset": "mg_60b_uni_dr"},
    "PLR on replayed levels": {"preset": "mg_60b_uni_dr", "level_replay_prob": 1},
}


def env_rate(lanes: int, side: int = 15) -> float:
    """Steps a second under random actions, with views and resets, on one core."""
    rng, count = np.random.default_rng(0), 256
    walls = np.full(count, (side - 2) ** 2 // 3)
    levels = placing.scatter(side, walls, WALL, rng.integers(4, size=count), rng)
    env = uedlab.make_domain("MultiGrid-GoalLastAdversarial-v0").make_env(lanes)
    env.reset(np.arange(lanes), levels[np.arange(lanes) % count])
    actions = rng.integers(7, size=(500, lanes))

    def play() -> None:
        for row in actions:
            if len(ended := np.flatnonzero(env.step(row).done)):
                env.reset(ended, levels[ended % count])

    return actions.size / statistics.median(seconds(play) for _ in range(5))


def trainer_for(**flags: Any) -> Trainer:
    with contextlib.redirect_stderr(io.StringIO()):
        return Trainer(resolve({"device": "cpu", "num_env_steps": 10**10, **flags}).settings)


def training_rate(trainer: Trainer) -> float:
    trainer.cycle()
    steps = trainer.counters.total_env_steps
    return steps / statistics.median(seconds(trainer.cycle) for _ in range(9))


def with_full_buffer(size: int, **flags: Any) -> Trainer:
    """Filled with random levels and outcomes, without playing them."""
    trainer = trainer_for(**flags, level_replay_seed_buffer_size=size)
    [sampler], rng = trainer.method.samplers().values(), np.random.default_rng(0)
    while len(sampler.stored()) < size:
        levels = trainer.arena.domain.generate(size, rng)[: size - len(sampler.stored())]
        if isinstance(sampler, uedlab.ReplaySampler):
            sampler.propose(levels)
        traces = (
            uedlab.Trace.of(np.zeros(1), -value, 1) for value in rng.random((len(levels), 1)) / 100
        )
        pairs = zip(levels, traces, strict=True)
        sampler.observe([uedlab.Episode(level, 0, 1, False, trace=one) for level, one in pairs])
    return trainer


def row(title: str, rates: dict[int, float]) -> None:
    print(f"{title:36}", *(f"{key:>7,}: {rate:>10,.0f}" for key, rate in rates.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_threads", type=int, default=usable_cores())
    with tuned_torch(parser.parse_args().num_threads):
        print("Steps a second")
        row("env alone, by lanes", {lanes: env_rate(lanes) for lanes in LANES})
        row("env alone, 256 lanes, by side", {side: env_rate(256, side) for side in SIDES})
        trainers = ((n, trainer_for(**SMALL, num_processes=n)) for n in LANES)
        row("the small student, by lanes", {n: training_rate(one) for n, one in trainers})
        for title, flags in WITH_BUFFERS.items():
            full = ((size, with_full_buffer(size, **flags)) for size in BUFFERS)
            row(f"{title}, by buffer", {size: training_rate(one) for size, one in full})


if __name__ == "__main__":
    main()
