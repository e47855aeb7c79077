"""Ten tasks under one recipe, with no flag for any of them and no privileged help.

    python benchmarks/suite.py --arms auto,dr --seeds 1,2,3     # trains, tests and notes each run
    python benchmarks/suite.py --table --figure docs/figures/suite.png

`--validation` scores on levels that are meant for tuning, and refuses the tasks that are set aside.
Any other flag of `train` holds for every run.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import games
import key_validation
import numpy as np
import validation

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.models.compute import tuned_torch
from uedlab.util.seeding import stream

LEVELS = 300
FOLDER = Path("logs/suite")
VARIED = {"env_kwargs": {"varied": True}}
ARMS: dict[str, dict[str, Any]] = {
    "auto": {},
    "dr": {"method": "dr"},
    "online_accel": {"method": "online_accel"},
    "varied_dr": {"method": "dr"},
}
# From a student, and whether it is being tuned, to a score from 0 to 1.
Scorer = Callable[[uedlab.Policy, bool], float]


@dataclass
class Task:
    """`setup` says what the task is, and `varied` how its generator draws its own difficulty."""

    setup: dict[str, Any]
    score: Scorer
    varied: dict[str, Any] | None = field(default_factory=lambda: VARIED)
    # In units of `--minutes`.
    time: int = 1
    is_set_aside: bool = False


def played(policy: uedlab.Policy, levels: np.ndarray, by_return: bool = False) -> float:
    domain = uedlab.make_domain(policy.settings["env_name"], policy.settings)
    with closing(domain.make_env(len(levels))) as env:
        results = play_levels(policy.network, env, levels, stream(0, "actions"), episodes=3)
    returns, reported = results.returns.ravel(), results.reported.ravel()
    return float(np.mean(returns if by_return else domain.judge_episodes(returns, reported)))


def on_levels_of(make: Callable[[np.random.Generator], np.ndarray]) -> Scorer:
    """Validation and test levels come from two streams of that function."""

    def score(policy: uedlab.Policy, is_tuning: bool) -> float:
        path = FOLDER / f"{make.__name__}-{'validation' if is_tuning else 'test'}.npy"
        rng = stream(0, path.stem)
        if not path.exists():
            np.save(path, [make(rng) for _ in range(LEVELS)])
        domain: Any = uedlab.make_domain(policy.settings["env_name"], policy.settings)
        return played(policy, domain.packed(np.load(path), rng), not domain.has("solved"))

    return score


def key_score(policy: uedlab.Policy, is_tuning: bool) -> float:
    if is_tuning:
        return played(
            policy, np.concatenate([*map(key_validation.make_levels, ("divided", "grown"))])
        )
    return uedlab.evaluate(policy, benchmark="keymaze8").solved_rate or 0


def maze_score(policy: uedlab.Policy, is_tuning: bool) -> float:
    if is_tuning:
        each = map(validation.make_levels, ("winding15", "grown15"))
        return float(np.mean([validation.solved_rate(policy, levels) for levels in each]))
    return uedlab.evaluate(policy, benchmark="maze12").solved_rate or 0


def rooms_score(policy: uedlab.Policy, is_tuning: bool) -> float:
    return uedlab.evaluate(policy, "MiniGrid-MultiRoom-N6-v0", num_workers=1).solved_rate or 0


def walker_score(policy: uedlab.Policy, is_tuning: bool) -> float:
    """A fall at the start is 0, and a whole course 1."""
    results = uedlab.evaluate(policy, benchmark="bipedal", num_episodes=16, num_workers=1)
    return float(np.clip((results.mean_return + 100) / 400, 0, 1))


SOKOBAN = {"side": 6, "most_boxes": 1, "max_steps": 60}
TASKS = {
    "lava": Task({"env_name": "Lava-v0"}, on_levels_of(games.lava_test)),
    "ice": Task({"env_name": "Ice-v0"}, on_levels_of(games.ice_test)),
    "doors": Task({"env_name": "Doors-v0"}, on_levels_of(games.doors_test)),
    "puck": Task({"env_name": "Puck-v0"}, on_levels_of(games.puck_test)),
    "sokoban": Task(
        {"env_name": "Sokoban-9-v0", "env_kwargs": SOKOBAN}, on_levels_of(games.sokoban_test), None
    ),
    "maze": Task(
        {"env_name": "MultiGrid-GoalLastAdversarialEnv60-v0"},
        maze_score,
        {"env_name": "MultiGrid-GoalLastVariableBlocksAdversarialEnv-v0"},
    ),
    "key": Task({"env_name": "KeyMaze-13-v0"}, key_score, None, time=5),
    "runner": Task({"env_name": "Runner-v0"}, on_levels_of(games.runner_test), is_set_aside=True),
    "rooms": Task({"env_name": "MiniGrid-MultiRoom-N4-S5-v1"}, rooms_score, None, 1, True),
    "walker": Task(
        {"env_name": "BipedalWalker-Adversarial-v0", "physics": "batched"},
        walker_score,
        None,
        5,
        True,
    ),
}


def run(name: str, arm: str, seed: int, minutes: float, is_tuning: bool, flags: Any) -> Any:
    """Train one student on one core, and score it."""
    task = TASKS[name]
    settings = task.setup | ARMS[arm] | (task.varied or {} if arm == "varied_dr" else {})
    settings |= {"recipe": "general", "seed": seed, "num_threads": 1, "num_workers": 1}
    settings |= {"max_core_minutes": minutes * task.time, "num_env_steps": 10**10}
    settings |= {"test_env_names": "", "screenshot_interval": 0, "checkpoint_interval": 0}
    with tempfile.TemporaryDirectory() as folder:
        trained = uedlab.train(**settings | {"log_dir": folder} | flags)
        with tuned_torch(1):
            score = task.score(uedlab.load_policy(trained.path), is_tuning)
    found = {"task": name, "arm": arm, "seed": seed, "minutes": minutes, "score": round(score, 4)}
    return found | {"steps": trained.counters.total_env_steps, "flags": flags}


def scores_in(path: Path) -> dict[str, dict[str, list[float]]]:
    """By task and arm, each seed's score."""
    found: dict[str, dict[str, list[float]]] = {}
    rows = [*map(json.loads, path.read_text().splitlines())]
    for row in sorted(rows, key=lambda row: ([*TASKS].index(row["task"]), row["seed"])):
        found.setdefault(row["task"], {}).setdefault(row["arm"], []).append(row["score"])
    return found


def table(scores: dict[str, dict[str, list[float]]]) -> None:
    print(f"| Task | {' | '.join(ARMS)} | Gain over DR |\n{'|---' * (len(ARMS) + 2)}|")
    gains = {name: np.mean(own["auto"]) - np.mean(own["dr"]) for name, own in scores.items()}
    for name, own in scores.items():
        cells = (", ".join(f"{one:.2f}" for one in own.get(arm, [])) for arm in ARMS)
        print(f"| {name} | {' | '.join(cells)} | {gains[name]:+.2f} |")
    aside = [gain for name, gain in gains.items() if TASKS[name].is_set_aside]
    print(f"Mean gain {np.mean([*gains.values()]):+.2f}, and {np.mean(aside):+.2f} set aside.")


def figure(scores: dict[str, dict[str, list[float]]], path: Path) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(9, 3), layout="constrained").subplots()
    for shift, arm, label, colour in (
        (-0.2, "dr", "Domain randomisation", "#9aa0a6"),
        (0.2, "auto", "The default curriculum", "#1a73e8"),
    ):
        places = np.arange(len(scores)) + shift
        means = [np.mean(own[arm]) for own in scores.values()]
        axes.bar(places, means, 0.38, color=colour, label=label)
        for place, own in zip(places, scores.values(), strict=True):
            axes.plot([place] * len(own[arm]), own[arm], "k.", markersize=4)
    names = [name + ("\nset aside" if TASKS[name].is_set_aside else "") for name in scores]
    axes.set_xticks(range(len(scores)), names)
    axes.set(ylabel="Score on test levels", ylim=(0, 1.02))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(ncols=2, frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    axes.figure.savefig(path, dpi=110)  # type: ignore[union-attr]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", default=",".join(TASKS))
    parser.add_argument("--arms", default="auto,dr")
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--table", action="store_true")
    parser.add_argument("--figure", type=Path)
    options, rest = parser.parse_known_args()
    flags = {name.lstrip("-"): value for name, value in zip(rest[::2], rest[1::2], strict=True)}
    FOLDER.mkdir(parents=True, exist_ok=True)
    results = FOLDER / ("validation.jsonl" if options.validation else "test.jsonl")
    if options.table or options.figure:
        table(scores_in(results))
        if options.figure:
            figure(scores_in(results), options.figure)
        return
    names = options.tasks.split(",")
    if options.validation and any(TASKS[name].is_set_aside for name in names):
        parser.error("name --tasks that are not set aside")
    for seed in map(int, options.seeds.split(",")):
        for name in names:
            for arm in options.arms.split(","):
                if arm != "varied_dr" or TASKS[name].varied:
                    row = run(name, arm, seed, options.minutes, options.validation, flags)
                    with results.open("a") as file:
                        print(json.dumps(row), file=file)


if __name__ == "__main__":
    main()
