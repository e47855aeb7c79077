"""Twelve too-easy tasks and six too-hard ones under one recipe, with no flag for any of them.

    python benchmarks/suite.py --arms auto,dr --seeds 1,2,3     # trains, tests and notes each run
    python benchmarks/suite.py --table --figure docs/figures/suite.png

`--validation` scores on levels that are meant for tuning, and refuses the tasks that are held out.
Any other flag of `train` holds for every run. A run that is already noted is not repeated.
"""

import argparse
import itertools
import tempfile
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import games
import hard_games
import held_out_games
import key_validation
import numpy as np
import validation
from records import ON_ONE_CORE, Records, Row, parsed

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.models.compute import tuned_torch
from uedlab.util.seeding import stream

LEVELS = 300
FOLDER = Path("logs/suite")
VARIED = {"env_kwargs": {"varied": True}}
ARMS: dict[str, dict[str, Any]] = {
    "auto": {},
    "no_scout": {"scout": False},
    "dr": {"method": "dr"},
    "varied_dr": {"method": "dr"},
}
# In the figure: each arm's offset, label and colour.
BARS = (
    (-0.27, "dr", "DR", "#c4c7cc"),
    (0.0, "varied_dr", "DR with varied difficulty", "#7d838a"),
    (0.27, "auto", "The default curriculum", "#1a73e8"),
)
# From a student, and whether it is being tuned, to a score from 0 to 1.
Scorer = Callable[[uedlab.Policy, bool], float]
Maker = Callable[[np.random.Generator], np.ndarray]
# By task and arm, each seed's score.
Scores = dict[str, dict[str, list[float]]]


@dataclass
class Task:
    """`setup` says what the task is, and `varied` how its generator draws its own difficulty."""

    setup: dict[str, Any]
    score: Scorer
    varied: dict[str, Any] | None = field(default_factory=lambda: VARIED)
    is_held_out: bool = False
    is_too_hard: bool = False


def played(policy: uedlab.Policy, levels: np.ndarray, by_return: bool = False) -> float:
    domain = uedlab.make_domain(policy.settings["env_name"], policy.settings)
    with closing(domain.make_env(len(levels))) as env:
        results = play_levels(policy.network, env, levels, stream(0, "actions"), episodes=3)
    returns, reported = results.returns.ravel(), results.reported.ravel()
    return float(np.mean(returns if by_return else domain.judge_episodes(returns, reported)))


def levels_of(make: Maker, is_tuning: bool) -> tuple[np.ndarray, np.random.Generator]:
    """Validation and test levels come from two streams of that function. Gives the stream too."""
    path = FOLDER / f"{make.__name__}-{'validation' if is_tuning else 'test'}.npy"
    rng = stream(0, path.stem)
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, [make(rng) for _ in range(LEVELS)])
    return np.load(path), rng


def on_levels_of(make: Maker) -> Scorer:
    def score(policy: uedlab.Policy, is_tuning: bool) -> float:
        levels, rng = levels_of(make, is_tuning)
        domain: Any = uedlab.make_domain(policy.settings["env_name"], policy.settings)
        return played(policy, domain.packed(levels, rng), not domain.has("solved"))

    return score


def too_hard(env_id: str, score: Scorer | None = None, is_held_out: bool = False) -> Task:
    """A game that is trained on its target alone, and by default scored on new levels of it."""

    def on_new_levels(policy: uedlab.Policy, is_tuning: bool) -> float:
        rng = stream(0, f"{env_id}-{'validation' if is_tuning else 'test'}")
        return played(policy, uedlab.make_domain(env_id).generate(LEVELS, rng))

    setup = {"env_name": env_id}
    return Task(setup, score or on_new_levels, is_held_out=is_held_out, is_too_hard=True)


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
    "key": Task({"env_name": "KeyMaze-13-v0"}, key_score, None),
    "runner": Task({"env_name": "Runner-v0"}, on_levels_of(games.runner_test)),
    "rooms": Task({"env_name": "MiniGrid-MultiRoom-N4-S5-v1"}, rooms_score, None, is_held_out=True),
    "walker": Task(
        {"env_name": "BipedalWalker-Adversarial-v0", "physics": "batched"},
        walker_score,
        None,
        is_held_out=True,
    ),
    **{
        name: Task({"env_name": env_id}, on_levels_of(test), is_held_out=True)
        for name, (env_id, test) in held_out_games.TOO_EASY.items()
    },
    "gate": too_hard("Gate-v0"),
    "ring": too_hard("Ring-v0", on_levels_of(hard_games.ring_test)),
    "vault": too_hard("Vault-v0"),
    "road": too_hard("Road-v0"),
    **{
        name: too_hard(env_id, is_held_out=True) for name, env_id in held_out_games.TOO_HARD.items()
    },
}


def scores_of(asked: Row, is_tuning: bool) -> Row:
    """Train one student on one core, and score it."""
    task = TASKS[asked["task"]]
    settings = task.setup | ARMS[asked["arm"]] | ON_ONE_CORE
    if asked["arm"] == "varied_dr":
        settings |= task.varied or {}
    settings |= {"recipe": "general", "seed": asked["seed"]}
    settings |= {"max_core_minutes": asked["minutes"]}
    with tempfile.TemporaryDirectory() as folder:
        run = uedlab.train(**settings | {"log_dir": folder} | asked["flags"])
        with tuned_torch(1):
            score = task.score(uedlab.load_policy(run), is_tuning)
        return {
            "score": round(score, 4),
            "steps": run.counters.total_env_steps,
            "scout_steps": int(run.history[-1].get("scout_steps", 0)),
        }


def scores_in(rows: list[Row]) -> Scores:
    found: Scores = {}
    for row in sorted(rows, key=lambda row: ([*TASKS].index(row["task"]), row["seed"])):
        found.setdefault(row["task"], {}).setdefault(row["arm"], []).append(row["score"])
    return found


def print_seeds(scores: Scores, arms: Collection[str]) -> None:
    """Print a table with each seed's score."""
    print(f"| Task | {' | '.join(arms)} |\n{'|---' * (len(arms) + 1)}|")
    for name, by_arm in scores.items():
        cells = (", ".join(f"{score:.2f}" for score in by_arm.get(arm, [])) for arm in arms)
        print(f"| {name} | {' | '.join(cells)} |")


def gains(scores: Scores, arm: str, control: str) -> dict[str, float]:
    """By task, how far the mean of one arm lies above that of another."""
    return {
        name: float(np.mean(by_arm[arm]) - np.mean(by_arm[control]))
        for name, by_arm in scores.items()
        if arm in by_arm and control in by_arm
    }


def table(scores: Scores) -> None:
    """Print each seed's score, and then the means that sum the table up."""
    print_seeds(scores, ARMS)
    hard = [scores[name].get("auto", []) for name in scores if TASKS[name].is_too_hard]
    if seeds := [*itertools.chain(*hard)]:
        print(f"Too hard: a mean of {np.mean(seeds):.3f}, and at least {min(seeds):.2f}.")
    over_varied = gains(scores, "auto", "varied_dr")
    if easy := [gain for name, gain in over_varied.items() if not TASKS[name].is_too_hard]:
        print(f"Too easy: {np.mean(easy):+.3f} over varied DR, on {len(easy)} tasks.")
    if over_dr := gains(scores, "auto", "dr"):
        worst = min(over_dr, key=over_dr.__getitem__)
        print(f"The least gain over DR is {over_dr[worst]:+.3f}, on {worst}.")


def figure(scores: Scores, path: Path) -> None:
    """A row of bars for the too-hard tasks and one for the too-easy ones. Each seed is a dot."""
    from matplotlib.figure import Figure

    page = Figure(figsize=(9, 5), layout="constrained")
    for axes, is_too_hard in zip(page.subplots(2), (True, False), strict=True):
        names = [name for name in scores if TASKS[name].is_too_hard == is_too_hard]
        for shift, arm, label, colour in BARS:
            seeds = {
                place + shift: scores[name][arm]
                for place, name in enumerate(names)
                if arm in scores[name]
            }
            means = [np.mean(own) for own in seeds.values()]
            axes.bar([*seeds], means, 0.26, color=colour, label=label)
            for place, own in seeds.items():
                axes.plot([place] * len(own), own, "k.", markersize=4, clip_on=False)
        labels = [name + ("\nheld out" if TASKS[name].is_held_out else "") for name in names]
        axes.set_xticks(range(len(names)), labels)
        axes.set(ylabel="Score on test levels", ylim=(0, 1.02))
        axes.set_title("No reward at first" if is_too_hard else "Levels too easy", loc="left")
        axes.spines[["top", "right"]].set_visible(False)
    bars, labels = axes.get_legend_handles_labels()
    page.legend(bars, labels, ncols=len(BARS), frameon=False, loc="outside upper center")
    page.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", default=",".join(TASKS))
    parser.add_argument("--arms", default="auto,dr")
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--figure", type=Path)
    options, flags = parsed(parser)
    records = Records("suite", options.validation)
    if options.table or options.figure:
        alike = {"minutes": options.minutes, "flags": flags}
        scores = scores_in([row for row in records.rows() if alike.items() <= row.items()])
        table(scores)
        if options.figure:
            figure(scores, options.figure)
        return
    names = options.tasks.split(",")
    if options.validation and any(TASKS[name].is_held_out for name in names):
        parser.error("name --tasks that are not held out")
    seeds = map(int, options.seeds.split(","))
    for seed, name, arm in itertools.product(seeds, names, options.arms.split(",")):
        asked = {"task": name, "arm": arm, "seed": seed, "minutes": options.minutes, "flags": flags}
        exists = arm != "varied_dr" or TASKS[name].varied
        if exists and not records.has(asked):
            records.note(asked | scores_of(asked, options.validation))


if __name__ == "__main__":
    main()
