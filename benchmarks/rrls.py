"""Train on ranges of a MuJoCo task, and score the student on Gymnasium's own env.

    python benchmarks/rrls.py rrls_hopper --methods dr,auto --minutes 5
    python benchmarks/rrls.py doraemon --methods dr,mixed_dr,adr,doraemon,auto --minutes 15

An `rrls_*` preset is scored on RRLS's grid of ten values a parameter (Zouitine et al., 2024), by
the worst and the average of the cells' mean returns. So is `hopper`, which gives only an id and
those ranges. `doraemon` is the Hopper box of Tiboni et al. (2024), scored by the share of returns
that reach 1,600. Actions are the likeliest ones. `--validation` plays other levels, in our own env.
Any other flag of `train` holds for every run. A run that is already noted is not repeated.
"""

import argparse
import itertools
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from records import ON_ONE_CORE, Records, parsed

import uedlab
from uedlab.algos.play_levels import play_levels
from uedlab.envs.nesting import BARE
from uedlab.envs.vector import Levels, Observations, Step, VectorEnv
from uedlab.models.compute import tuned_torch
from uedlab.util.seeding import stream

FOLDER = Path("logs/rrls")
EPISODES, RANDOM_LEVELS, SOLVED = 3, 200, 1600
# Off the test grid, and as near the light end as it.
VALIDATION_MARKS = np.array([0.003, *np.arange(0.05, 1, 0.1)])
MASSES = {f"{part}.mass": [0.2525, 9.8475] for part in ("torso", "thigh", "leg", "foot")}
DAMPINGS = {f"{part}_joint.damping": [0.0775, 3.0225] for part in ("thigh", "leg", "foot")}
# Their friction is that of the contact, so here every surface has it.
BOX = {
    name: {"low": low, "high": high, "nominal": (low + high) / 2}
    for name, (low, high) in (MASSES | DAMPINGS | {"*.friction": [0.0775, 3.0225]}).items()
}
DORAEMON: Any = {"env_name": "MuJoCo-Hopper-v5", "level_ranges": BOX, "max_episode_steps": 500}
# With these, a student passes 1,600 at the box's centre within two minutes.
DORAEMON |= {"critic_sees_level": True, "history": 4, "action_std": 0.25, "gamma": 0.99}
RRLS_RANGES = {"floor.friction": [0.1, 3.0], "torso.mass": [0.1, 3.0]}
TASKS: dict[str, dict[str, Any]] = {
    "doraemon": DORAEMON | {"solved_return": SOLVED},
    "hopper": {"env_name": "MuJoCo-Hopper-v5", "level_ranges": RRLS_RANGES},
}


class Gymnasiums(VectorEnv):
    """Gymnasium's envs. As in RRLS, a level overwrites the model's numbers and nothing else."""

    def __init__(self, lanes: int, domain: Any) -> None:
        super().__init__(lanes)
        name, self._domain = domain.env_id.partition("-")[2], domain
        self._envs: list[Any] = [gymnasium.make(name, domain.max_steps) for _ in range(lanes)]
        self.action_space, self._running = self._envs[0].action_space, np.zeros(lanes, bool)
        self._seen = np.zeros((lanes, *self._envs[0].observation_space.shape), np.float32)
        space = gymnasium.spaces.Box(-np.inf, np.inf, self._seen.shape[1:])
        self.observation_space = gymnasium.spaces.Dict({BARE: space})

    def reset(self, lanes: np.ndarray, levels: Levels) -> Observations:
        for lane, level in zip(lanes, levels, strict=True):
            env = self._envs[lane]
            self._domain.write_level(level, env.unwrapped.model)
            self._seen[lane], self._running[lane] = env.reset(seed=int(level[-1]))[0], True
        return {BARE: self._seen[lanes]}

    def step(self, actions: np.ndarray) -> Step:
        results, space = np.zeros((self.num_lanes, 3)), self._envs[0].action_space
        for lane in np.flatnonzero(self._running):
            action = actions[lane].clip(space.low, space.high)
            self._seen[lane], *results[lane, :], _ = self._envs[lane].step(action)
        self._running &= ~results[:, 1:].any(axis=1)
        return Step({BARE: self._seen.copy()}, results[:, 0], *(results[:, 1:].T > 0))


def score(run: Any, is_a_grid: bool, is_tuning: bool) -> dict[str, float]:
    policy, rng = uedlab.load_policy(run), stream(0, "rrls", int(is_tuning))
    whole = {**policy.settings, "max_episode_steps": 1000 if is_a_grid else 500}
    whole["contact_friction"] = False  # RRLS's friction, whichever the student was trained on
    domain: Any = uedlab.make_domain(whole["env_name"], whole)
    size, episodes = len(domain.names), EPISODES if is_a_grid and not is_tuning else 1
    points = rng.random((RANDOM_LEVELS // (1 + is_tuning), size))
    if is_a_grid:
        marks = VALIDATION_MARKS if is_tuning else np.arange(10) / 10
        points = np.array([*itertools.product(marks, repeat=size)])
    levels = domain.from_unit(points.repeat(episodes, axis=0), rng)
    with (
        tuned_torch(1),
        closing(domain.make_env(75) if is_tuning else Gymnasiums(50, domain)) as env,
    ):
        returns = play_levels(policy.network, env, levels, None).returns.reshape(-1, episodes)
    means = returns.mean(axis=1)
    solved = domain.solved(returns) if "Pendulum" in domain.env_id else returns >= SOLVED
    scores = {"worst": means.min(), "average": means.mean(), "solved": solved.mean()}
    return {name: round(float(one), 3) for name, one in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("task")
    parser.add_argument("--methods", default="dr")
    parser.add_argument("--minutes", type=float, default=5)
    options, flags = parsed(parser)
    records = Records("rrls", options.validation)
    if options.table:
        print(*records.rows(), sep="\n")
        return
    setup = TASKS.get(options.task, {"preset": options.task}) | ON_ONE_CORE | {"log_dir": FOLDER}
    seeds = map(int, options.seeds.split(","))
    for seed, method in itertools.product(seeds, options.methods.split(",")):
        asked = {"task": options.task, "method": method, "seed": seed, "minutes": options.minutes}
        asked["flags"] = flags
        if records.has(asked):
            continue
        budget = {"max_core_minutes": options.minutes}
        run = uedlab.train(**setup | budget | flags, method=method, seed=seed)
        scores = score(run.path, options.task != "doraemon", options.validation)
        records.note(asked | scores | {"steps": run.counters.total_env_steps, "run": run.path.name})


if __name__ == "__main__":
    main()
