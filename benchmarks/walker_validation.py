"""Scores runs on generated walker levels. Presets are tuned on these, never on `bipedal`.

Each set is drawn from the full ranges scaled down, with all kinds of terrain or with one alone.
They are played on the batched physics, for speed.

python benchmarks/walker_validation.py RUN_FOLDER ...
"""

import argparse
from pathlib import Path

import numpy as np

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.models.compute import tuned_torch
from uedlab.util.seeding import stream

LEVELS_PER_SET = 128
# The shares of the ranges of roughness, pits, stumps and stairs.
SETS = {
    "all at 25%": (0.25, 0.25, 0.25, 0.25),
    "all at 50%": (0.5, 0.5, 0.5, 0.5),
    "rough": (0.8, 0, 0, 0),
    "pits": (0, 0.7, 0, 0),
    "stumps": (0, 0, 0.7, 0),
    "stairs": (0, 0, 0, 0.7),
}
DOMAIN = uedlab.make_domain("BipedalWalker-Adversarial-v0", {"physics": "batched"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    levels = DOMAIN.generate(len(SETS) * LEVELS_PER_SET, stream(0, "walker validation"))
    levels[:, :7] *= np.repeat([*SETS.values()], [1, 2, 2, 2], 1).repeat(LEVELS_PER_SET, 0)
    env = DOMAIN.make_env(len(levels))
    for run in parser.parse_args().runs:
        network = uedlab.load_policy(run).network
        with tuned_torch(1):
            returns = play_levels(network, env, levels, stream(0, "actions")).returns
        means = zip(SETS, returns.reshape(len(SETS), -1).mean(1), strict=True)
        scores = ", ".join(f"{name} {mean:.0f}" for name, mean in means)
        print(f"{run.name}: mean {returns.mean():.0f} ({scores})", flush=True)


if __name__ == "__main__":
    main()
