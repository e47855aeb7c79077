"""Scores runs on generated validation mazes. Presets are tuned on these, never on a test suite.

python benchmarks/validation.py RUN_FOLDER ...
"""

import argparse
from pathlib import Path

import numpy as np

import uedlab
from uedlab.algos.attempts import attempt_levels
from uedlab.envs.multigrid import placing
from uedlab.envs.multigrid.cells import WALL
from uedlab.envs.multigrid.families import worst_case_pool
from uedlab.envs.multigrid.metrics import shortest_paths
from uedlab.util.compute import tuned_torch
from uedlab.util.seeding import stream

LEVELS_PER_SET = 400
WORST_CASE_ID = "MultiGrid-GoalLastAdversarialEnv60-v0"
# Name -> side, share of walls, rounds of edits that lengthen the shortest path.
SETS = {"winding15": (15, 0.35, 600), "winding21": (21, 0.35, 300), "dense41": (41, 0.4, 0)}


def make_levels(name: str) -> np.ndarray:
    side, wall_share, rounds = SETS[name]
    rng, drawn = stream(0, "validation", name), 20 * LEVELS_PER_SET
    walls = np.full(drawn, int(wall_share * (side - 2) ** 2))
    levels = placing.scatter(side, walls, WALL, rng.integers(4, size=drawn), rng)
    levels = levels[shortest_paths(levels) > 0][:LEVELS_PER_SET]
    lengths = shortest_paths(levels)
    for _ in range(rounds):
        children = placing.toggled(levels, 2, 0.05, rng)
        child_lengths = shortest_paths(children)
        kept = child_lengths >= lengths
        levels[kept], lengths[kept] = children[kept], child_lengths[kept]
    return levels


def solved_rate(policy: uedlab.Policy, levels: np.ndarray) -> float:
    domain = uedlab.make_domain(policy.settings["env_name"], policy.settings).rules_for(levels[0])
    env = domain.make_env(len(levels))
    returns = attempt_levels(policy.network, env, levels, stream(0, "actions")).returns
    return float(domain.solved(returns).mean())


def worst_case(policy: uedlab.Policy) -> float:
    """A quick CVaR(1): 10,000 random mazes of our own seed are sifted down to the worst 100."""
    levels = worst_case_pool(10_000, stream(0, "validation", "worst case"))
    domain, rng = uedlab.make_domain(WORST_CASE_ID), stream(0, "actions")
    for episodes, kept in ((2, 1000), (8, 100), (20, 100)):
        played = attempt_levels(
            policy.network, domain.make_env(1024), levels.repeat(episodes, 0), rng
        )
        levels = levels[played.returns.reshape(-1, episodes).mean(axis=1).argsort()[:kept]]
    return float(domain.solved(played.returns).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    runs = parser.parse_args().runs
    sets = {name: make_levels(name) for name in SETS}
    with tuned_torch(1):
        for run in runs:
            policy = uedlab.load_policy(run)
            rates = {name: solved_rate(policy, levels) for name, levels in sets.items()}
            rates["worst 1%"] = worst_case(policy)
            each = "  ".join(f"{name} {rate:.3f}" for name, rate in rates.items())
            print(f"{run.name}: {each}", flush=True)


if __name__ == "__main__":
    main()
