"""MiniGrid's hardest tasks with the defaults, scored on 100 new levels in MiniGrid's own env.

    python benchmarks/minigrid_hard.py                           # each task for its own minutes
    python benchmarks/minigrid_hard.py --methods dr --factor 2   # DR, for twice as long
    python benchmarks/minigrid_hard.py --tasks all --minutes 1 --seeds 1   # every stock id

`--table` prints those runs' scores and trains nothing. `--validation` scores on other levels. Any
other flag of `train` holds for every run. A run that is already noted is not repeated.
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
    "MultiRoom-N6-v0": 0.5,
    "DoorKey-16x16-v0": 0.5,
    "BlockedUnlockPickup-v0": 0.5,
    "KeyCorridorS4R3-v0": 0.5,
    "KeyCorridorS6R3-v0": 1,
    "ObstructedMaze-2Dlhb-v1": 1,
    TWELVE_ROOMS: 1,
    "ObstructedMaze-Full-v1": 10,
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
    try:
        run = uedlab.train(**settings | asked["flags"], max_core_minutes=asked["minutes"])
    except uedlab.UserError as error:  # MiniGrid's wheel lacks the pictures of its WFC ids
        return {"refusal": str(error).splitlines()[-1].partition(":")[0]}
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


def table(rows: list[Row], budgets: dict[str, float]) -> None:
    """For each task at its budget, each seed's solve rate and the means of the rest."""
    groups = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["method"], row["seed"])):
        if budgets.get(row["task"]) == row["minutes"]:
            groups[row["task"]].append(row)
    print("| Task | Core minutes | Method | Solved | Return | Student's steps | Scout's steps |")
    print("|---" * 7 + "|")
    for task, minutes in budgets.items():
        for method, runs in itertools.groupby(groups[task], key=lambda row: row["method"]):
            print(f"| {task} | {minutes:g} | `{method}` | {' | '.join(cells_of([*runs]))} |")


def cells_of(seeds: list[Row]) -> list[str]:
    if any("refusal" in row for row in seeds):
        return ["cannot be made", "", "", ""]
    cells = [", ".join(f"{row['solved']:.2f}" for row in seeds)]
    cells.append(f"{np.mean([row['return'] for row in seeds]):.2f}")
    for name in ("steps", "scout_steps"):
        cells.append(f"{np.mean([row[name] for row in seeds]) / 1e6:.2f}M")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", default=",".join(MINUTES))
    parser.add_argument("--methods", default="auto")
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--factor", type=float, default=1, help="multiplies the minutes")
    options, flags = parsed(parser)
    records = Records("minigrid", options.validation)
    tasks = stock_tasks() if options.tasks == "all" else options.tasks.split(",")
    budgets = {task: options.factor * (options.minutes or MINUTES[task]) for task in tasks}
    seeds = [int(seed) for seed in options.seeds.split(",")]
    methods = options.methods.split(",")
    if options.table:
        rows = [row for row in records.rows() if row["seed"] in seeds and row["method"] in methods]
        table(rows, budgets)
        return
    for seed, (task, minutes), method in itertools.product(seeds, budgets.items(), methods):
        asked = {"task": task, "method": method, "seed": seed, "minutes": minutes, "flags": flags}
        if not records.has(asked):
            records.note(asked | scores_of(asked, options.validation))


if __name__ == "__main__":
    main()
