"""Scores runs on generated key mazes. Presets are tuned on these, never on `keymaze8`.

python benchmarks/key_validation.py RUN_FOLDER ...
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from validation import grown_maze

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.envs.domains.keymaze.domain import DOOR, KEY, KEY_MAZE, KeyMazeDomain
from uedlab.envs.grid.edits import edited, random_levels
from uedlab.envs.grid.world import FLOOR, WALL
from uedlab.models.compute import tuned_torch
from uedlab.util.sections import Settings
from uedlab.util.seeding import stream

LEVELS_PER_SET, BLOCK = 400, 200
DOMAIN = KeyMazeDomain("KeyMaze-13-v0", Settings())


def grown(count: int, rng: np.random.Generator) -> np.ndarray:
    """Mazes without loops, with the key and the door on random floor cells."""
    levels = np.stack([grown_maze(15, rng) for _ in range(count)])
    for level in levels:
        level.flat[rng.choice(np.flatnonzero(level == FLOOR), 2, replace=False)] = KEY, DOOR
    return levels


def divided(count: int, rng: np.random.Generator) -> np.ndarray:
    """Lightly cluttered rooms, cut in two by a wall that holds the door."""
    levels = random_levels(KEY_MAZE, 15, 30, count, rng)
    for level in levels:
        line = (level if rng.random() < 0.5 else level.T)[rng.integers(3, 12), 1:-1]
        if (line <= WALL).all():
            level[level == DOOR], line[:] = FLOOR, WALL
            line[rng.integers(len(line))] = DOOR
    return edited(levels, np.full((count, 1), KEY), rng)


SETS: dict[str, Callable[[int, np.random.Generator], np.ndarray]] = {
    "random": DOMAIN.generate,
    "divided": divided,
    "grown": grown,
}


def make_levels(name: str) -> np.ndarray:
    """The first levels of that kind which need the key."""
    rng, found = stream(0, "key validation", name), np.empty((0, 15, 15), np.uint8)
    while len(found) < LEVELS_PER_SET:
        levels = SETS[name](BLOCK, rng)
        found = np.concatenate([found, levels[DOMAIN.needs_key(levels)]])
    return found[:LEVELS_PER_SET]


def solved_rates(run: Path, sets: dict[str, np.ndarray]) -> dict[str, float]:
    network, env = uedlab.load_policy(run).network, DOMAIN.make_env(LEVELS_PER_SET)
    rates = {}
    with tuned_torch(1):
        for name, levels in sets.items():
            returns = play_levels(network, env, levels, stream(0, "actions")).returns
            rates[name] = float(DOMAIN.solved(returns).mean())
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    runs, sets = parser.parse_args().runs, {name: make_levels(name) for name in SETS}
    for run in runs:
        each = "  ".join(f"{name} {rate:.3f}" for name, rate in solved_rates(run, sets).items())
        print(f"{run.name}: {each}", flush=True)


if __name__ == "__main__":
    main()
