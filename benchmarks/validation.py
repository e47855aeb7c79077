"""Scores runs on generated validation mazes. Presets are tuned on these, never on a test suite.

python benchmarks/validation.py RUN_FOLDER ...
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.envs.domains.multigrid import placing
from uedlab.envs.domains.multigrid.domain import MazeDomain
from uedlab.envs.domains.multigrid.families import worst_case_pool
from uedlab.envs.domains.multigrid.metrics import shortest_paths
from uedlab.envs.grid.world import DX, DY, FLOOR, GOAL, START, WALL
from uedlab.models.compute import tuned_torch
from uedlab.util.seeding import stream

LEVELS_PER_SET = 400
WORST_CASE_ID = "MultiGrid-GoalLastAdversarialEnv60-v0"
# Name -> side, share of walls, rounds of edits that lengthen the shortest path.
SETS = {
    "winding15": (15, 0.35, 600),
    "winding21": (21, 0.35, 300),
    "open21": (21, 0.1, 0),
    "dense41": (41, 0.4, 0),
}
# Name -> side.
GROWN = {"grown15": 15, "grown25": 25, "grown41": 41}


def grown_maze(side: int, rng: np.random.Generator) -> np.ndarray:
    """Floor grows from the start, never into a loop. The goal is on the cell farthest from it."""
    level, start = np.full((side, side), WALL, np.uint8), tuple(rng.integers(1, side - 1, 2))
    level[start], depths, tips = FLOOR, {start: 0}, [start]
    while tips:
        # Mostly the newest tip, for corridors as well as branches.
        y, x = tip = tips[-1 if rng.random() < 0.7 else rng.integers(len(tips))]
        free = [
            (b, a)
            for b, a in zip(y + DY, x + DX, strict=True)
            if min(a, b) > 0 and max(a, b) < side - 1 and level[b, a] == WALL
            if (level[b + DY, a + DX] == FLOOR).sum() == 1
        ]
        if not free:
            tips.remove(tip)
            continue
        tips.append(cell := free[rng.integers(len(free))])
        level[cell], depths[cell] = FLOOR, depths[tip] + 1
    level[max(depths, key=depths.__getitem__)], level[start] = GOAL, START + rng.integers(4)
    return level


def make_levels(name: str) -> np.ndarray:
    if name in GROWN:
        rng = stream(0, "validation", name)
        return np.stack([grown_maze(GROWN[name], rng) for _ in range(LEVELS_PER_SET // 2)])
    side, wall_share, rounds = SETS[name]
    rng, drawn = stream(0, "validation", name), 20 * LEVELS_PER_SET
    walls = np.full(drawn, int(wall_share * (side - 2) ** 2))
    levels = placing.scatter(side, walls, WALL, rng.integers(4, size=drawn), rng)
    levels = levels[shortest_paths(levels) > 0][:LEVELS_PER_SET]
    return placing.lengthened(levels, rounds, 0.05, rng)


def solved_rate(policy: uedlab.Policy, levels: np.ndarray, **rules: Any) -> float:
    domain = MazeDomain(WORST_CASE_ID, policy.settings).rules_for(levels[0])
    domain.task = replace(domain.task, **rules)
    env = domain.make_env(len(levels))
    returns = play_levels(policy.network, env, levels, stream(0, "actions")).returns
    return float(domain.solved(returns).mean())


def worst_case(policy: uedlab.Policy) -> float:
    """A quick CVaR(1): 40,000 random mazes of our own seed are sifted down to the worst 400.

    A good student fails on about one maze in 10,000, so a smaller set cannot rank such students.
    """
    levels = worst_case_pool(40_000, stream(0, "validation", "worst case"))
    domain, rng = uedlab.make_domain(WORST_CASE_ID), stream(0, "actions")
    for episodes, kept in ((1, 3000), (3, 400), (10, 400)):
        played = play_levels(policy.network, domain.make_env(1024), levels.repeat(episodes, 0), rng)
        levels = levels[played.returns.reshape(-1, episodes).mean(axis=1).argsort()[:kept]]
    return float(domain.solved(played.returns).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    runs = parser.parse_args().runs
    sets = {name: make_levels(name) for name in (*SETS, *GROWN)}
    with tuned_torch(1):
        for run in runs:
            policy = uedlab.load_policy(run)
            rates = {name: solved_rate(policy, levels) for name, levels in sets.items()}
            rates["opaque winding15"] = solved_rate(policy, sets["winding15"], opaque=True)
            rates["hurried open21"] = solved_rate(policy, sets["open21"], max_steps=100)
            rates["worst 1%"] = worst_case(policy)
            each = "  ".join(f"{name} {rate:.3f}" for name, rate in rates.items())
            print(f"{run.name}: {each}", flush=True)


if __name__ == "__main__":
    main()
