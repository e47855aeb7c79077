"""Stable-Baselines3's PPO on three of the suite's too-easy games, with our wrapper and without.

    python benchmarks/sb3_wrapper.py --arms wrapped,plain,varied --seeds 1,2,3
    python benchmarks/sb3_wrapper.py --table

The games are those of `games.py` that need no memory and have a success test. Every arm gets the
same learner and the same processor time, and `varied` is `plain` with a generator that draws its
own difficulty. `--validation` scores on levels that are meant for tuning. Any other flag is a
number for `PPO`. A run that is already noted is not repeated.
"""

import argparse
import itertools
import json
import time
from functools import partial
from typing import Any

import games
import gymnasium
import numba
import numpy as np
import suite
from gymnasium import spaces
from numba.extending import register_jitable
from records import Records, Row, parsed
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

import uedlab
from uedlab.models.compute import tuned_torch

LANES = 64
EPISODES = 3
LEARNER = {"n_steps": 32, "batch_size": 512, "n_epochs": 4, "learning_rate": 2e-3, "ent_coef": 0.01}
ARMS = ("wrapped", "plain", "varied")

# Compiled rules leave the time to the learner, as a fast simulator would.
register_jitable(games.is_blocked)
register_jitable(games.around)
TESTS = {"lava": games.lava_test, "ice": games.ice_test, "doors": games.doors_test}
GAMES = {
    name: game | {role: numba.njit(game[role]) for role in ("step", "observe")}
    for name, game in games.GAMES.items()
    if name in TESTS
}


class Game(gymnasium.Env):
    """A game as a user would write it for Gymnasium. It plays `options["level"]`, or a new one."""

    def __init__(self, name: str, varied: bool = False) -> None:
        self._game = GAMES[name]
        self._varied = varied
        self.action_space = self._game["action_space"]
        self.observation_space = spaces.Box(0, np.inf, self.reset(seed=0)[0].shape)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        level = (
            options["level"] if options else self._game["generate"](self.np_random, self._varied)
        )
        self._state = level.copy()
        self._steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward, ended, won = self._game["step"](self._state, int(action))
        self._steps += 1
        is_late = self._steps >= self._game["max_steps"]
        return self._observation(), reward, ended, is_late and not ended, {"is_success": won}

    def _observation(self) -> np.ndarray:
        return self._game["observe"](self._state).astype(np.float32)


class Budget(BaseCallback):
    """Ends training after so much processor time."""

    def __init__(self, minutes: float) -> None:
        super().__init__()
        self._seconds = 60 * minutes
        self._start = time.process_time()

    def share_left(self) -> float:
        return max(1 - (time.process_time() - self._start) / self._seconds, 0)

    def _on_step(self) -> bool:
        return self.share_left() > 0


def trained(asked: Row) -> PPO:
    game = GAMES[asked["task"]]
    make = partial(Game, asked["task"], asked["arm"] == "varied")
    make().step(0)  # it compiles, which no arm should pay for
    budget = Budget(asked["minutes"])
    envs: Any = DummyVecEnv([make] * LANES)
    if asked["arm"] == "wrapped":
        curriculum = uedlab.Curriculum(
            generate=game["generate"], mutate=game["mutate"], seed=asked["seed"]
        )
        envs = uedlab.CurriculumVecEnv(envs, curriculum)
    learner: Any = LEARNER | {name: json.loads(text) for name, text in asked["flags"].items()}
    first_rate = learner.pop("learning_rate")
    model = PPO(
        "MlpPolicy",
        envs,
        learning_rate=lambda _: first_rate * budget.share_left(),
        seed=asked["seed"],
        device="cpu",
        **learner,
    )
    return model.learn(10**10, budget)


def solved_rate(model: PPO, name: str, is_tuning: bool) -> float:
    """On the suite's own levels, with sampled actions."""
    distinct, _ = suite.levels_of(TESTS[name], is_tuning)
    levels = distinct.repeat(EPISODES, axis=0)
    envs = [Game(name) for _ in levels]
    seen = {
        env: env.reset(options={"level": level})[0] for env, level in zip(envs, levels, strict=True)
    }
    wins = 0
    while seen:
        actions, _ = model.predict(np.stack([*seen.values()]))
        for env, action in zip([*seen], actions, strict=True):
            seen[env], _, terminated, truncated, info = env.step(action)
            wins += info["is_success"]
            if terminated or truncated:
                del seen[env]
    return wins / len(levels)


def table(rows: list[Row]) -> None:
    """Print each seed's score, and the wrapper's mean gain over each control."""
    scores = suite.scores_in(rows)
    suite.print_seeds(scores, ARMS)
    for control in ARMS[1:]:
        if gains := [*suite.gains(scores, "wrapped", control).values()]:
            print(f"{np.mean(gains):+.3f} over {control}, on {len(gains)} tasks.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--tasks", default=",".join(GAMES))
    parser.add_argument("--arms", default=",".join(ARMS))
    parser.add_argument("--minutes", type=float, default=2)
    options, flags = parsed(parser)
    records = Records("sb3_wrapper", options.validation)
    alike = {"minutes": options.minutes, "flags": flags}
    if options.table:
        table([row for row in records.rows() if alike.items() <= row.items()])
        return
    seeds = map(int, options.seeds.split(","))
    names = options.tasks.split(",")
    for seed, name, arm in itertools.product(seeds, names, options.arms.split(",")):
        asked = {"task": name, "arm": arm, "seed": seed} | alike
        if records.has(asked):
            continue
        with tuned_torch(1):
            model = trained(asked)
            score = solved_rate(model, name, options.validation)
        records.note(asked | {"score": round(score, 4), "steps": model.num_timesteps})


if __name__ == "__main__":
    main()
