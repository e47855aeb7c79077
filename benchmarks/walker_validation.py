"""Scores runs on generated walker levels. Presets are tuned on these, never on `bipedal`.

Each set is the full ranges scaled down. They are played on the batched physics, for speed.

python benchmarks/walker_validation.py RUN_FOLDER ...
"""

import argparse
from pathlib import Path

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.util.compute import tuned_torch
from uedlab.util.seeding import stream

LEVELS_PER_SET, SCALES = 128, (0.1, 0.25, 0.4, 0.55)
DOMAIN = uedlab.make_domain("BipedalWalker-Adversarial-v0", {"physics": "batched"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    env = DOMAIN.make_env(LEVELS_PER_SET)
    for run in parser.parse_args().runs:
        network, scores = uedlab.load_policy(run).network, []
        for scale in SCALES:
            levels = DOMAIN.generate(LEVELS_PER_SET, stream(0, "walker validation"))
            levels[:, :7] *= scale
            with tuned_torch(1):
                returns = play_levels(network, env, levels, stream(0, "actions")).returns
            scores.append(f"{scale:.0%}: {returns.mean():.0f}")
        print(f"{run.name}: {'  '.join(scores)}", flush=True)


if __name__ == "__main__":
    main()
