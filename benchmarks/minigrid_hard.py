"""MiniGrid's hardest tasks with the defaults, scored on 100 new levels in MiniGrid's own env.

    python benchmarks/minigrid_hard.py --methods auto,dr     # each task for its own minutes
    python benchmarks/minigrid_hard.py --tasks all --minutes 1 --seeds 1     # every stock id
    python benchmarks/minigrid_hard.py --table

`--validation` scores on other levels. Any other flag of `train` holds for every run. A run that is
already noted is not repeated.
"""

import argparse
import itertools
from collections import defaultdict
from typing import Any

import gymnasium
import minigrid  # noqa: F401  (it registers its ids)
import numpy as np
from records import ON_ONE_CORE, Records, Row, parsed

import uedlab
from uedlab.evaluation.trials import Trial
from uedlab.models.compute import tuned_torch

LEVELS = 100
TWELVE_ROOMS = "MultiRoom-N12-S10"
# By task, its core minutes.
MINUTES = {
    "MultiRoom-N6-v0": 2,
    "DoorKey-16x16-v0": 2,
    "BlockedUnlockPickup-v0": 2,
    "KeyCorridorS4R3-v0": 2,
    "KeyCorridorS6R3-v0": 3,
    "ObstructedMaze-2Dlhb-v1": 3,
    TWELVE_ROOMS: 4,
    "ObstructedMaze-Full-v1": 40,
}


def stock_tasks() -> list[str]:
    ids = (name for name in gymnasium.registry if name.startswith("MiniGrid-"))
    return sorted(name.removeprefix("MiniGrid-") for name in ids)


def setup_of(task: str) -> dict[str, Any]:
    if task != TWELVE_ROOMS:
        return {"env_name": f"MiniGrid-{task}"}
    rooms = {"minNumRooms": 12, "maxNumRooms": 12, "maxRoomSize": 10}
    return {"env_name": "MiniGrid-MultiRoom-N6-v0", "env_kwargs": rooms}


def scores_of(asked: Row, is_tuning: bool) -> Row:
    """Train one student on one core, and score it. Its run stays in `logs/minigrid`."""
    settings = setup_of(asked["task"]) | ON_ONE_CORE | {"log_dir": "logs/minigrid"}
    settings |= {"method": asked["method"], "seed": asked["seed"]}
    run = uedlab.train(**settings | asked["flags"], max_core_minutes=asked["minutes"])
    policy = uedlab.load_policy(run)
    domain: Any = uedlab.make_domain(settings["env_name"], policy.settings).for_testing()
    with tuned_torch(1):
        trial = Trial(domain.env_id, domain if is_tuning else domain.in_python())
        result = trial.play(policy.network, LEVELS, LEVELS, seed=int(is_tuning))
    return {
        "solved": result.solved_rate or 0.0,
        "return": round(result.mean_return, 3),
        "steps": run.counters.total_env_steps,
        "scout_steps": int(run.history[-1].get("scout_steps", 0)),
    }


def table(rows: list[Row]) -> None:
    """Each seed's solve rate, and the means of the rest."""
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["seed"]):
        groups[row["minutes"], row["task"], row["method"]].append(row)
    print("| Task | Method | Core minutes | Solved | Return | Student's steps | Scout's steps |")
    print("|---" * 7 + "|")
    for (minutes, task, method), seeds in sorted(groups.items()):
        cells = [task, method, f"{minutes:g}", ", ".join(f"{row['solved']:.2f}" for row in seeds)]
        cells.append(f"{np.mean([row['return'] for row in seeds]):.2f}")
        for name in ("steps", "scout_steps"):
            cells.append(f"{np.mean([row[name] for row in seeds]) / 1e6:.1f}M")
        print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", default=",".join(MINUTES))
    parser.add_argument("--methods", default="auto")
    parser.add_argument("--minutes", type=float)
    options, flags = parsed(parser)
    records = Records("minigrid", options.validation)
    if options.table:
        table(records.rows())
        return
    tasks = stock_tasks() if options.tasks == "all" else options.tasks.split(",")
    seeds = map(int, options.seeds.split(","))
    for seed, task, method in itertools.product(seeds, tasks, options.methods.split(",")):
        minutes = options.minutes or MINUTES[task]
        asked = {"task": task, "method": method, "seed": seed, "minutes": minutes, "flags": flags}
        if not records.has(asked):
            records.note(asked | scores_of(asked, options.validation))


if __name__ == "__main__":
    main()
