"""Default training of Gymnasium's tasks beside Stable-Baselines3's PPO, on one core.

`steps_ratio` gives SB3 our lanes, rollouts, minibatches, layers and normalisers. `seconds_to` gives
it RL Zoo's settings (rl_zoo3 2.9), and counts the processor time until greedy play reaches a
return. Tests, imports and compiling are not counted on either side.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from uedlab.algos.actor import Actor
from uedlab.models.compute import older_objects_spared, tuned_torch
from uedlab.native import frozen_weights
from uedlab.training.resolve import resolve
from uedlab.training.trainer import Trainer

TARGETS = {"CartPole-v1": 475, "Pendulum-v1": -200, "LunarLander-v3": 200}
# The lanes, the budget and the rest. A function of the remaining share is a linear schedule.
ZOO: dict[str, tuple[int, int, dict[str, Any]]] = {
    "CartPole-v1": (
        8,
        100_000,
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    "Pendulum-v1": (
        4,
        100_000,
        {"n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3, "use_sde": True}
        | {"sde_sample_freq": 4},
    ),
    "LunarLander-v3": (
        16,
        1_000_000,
        {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
}
EPISODES, GROWTH = 20, 1.1
Act = Callable[[np.ndarray], np.ndarray]


def ours(env_id: str, **flags: Any) -> Trainer:
    return Trainer(resolve({"env_name": env_id, "num_workers": 1, **flags}).settings)


def matching(settings: Any) -> PPO:
    lanes, steps = settings["num_processes"], settings["num_steps"]
    env = VecNormalize(make_vec_env(settings["env_name"].removeprefix("MuJoCo-"), lanes, seed=0))
    layers = [settings["network_width"]] * settings["network_depth"]
    return PPO(
        "MlpPolicy",
        env,
        n_steps=steps,
        batch_size=lanes * steps // settings["num_mini_batch"],
        n_epochs=settings["ppo_epoch"],
        learning_rate=settings["lr"],
        policy_kwargs={"net_arch": layers, "activation_fn": torch.nn.ELU},
        device="cpu",
    )


def timed(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def steps_ratio(env_id: str, rounds: int = 15, **flags: Any) -> tuple[float, float]:
    """Our steps a second, and the median of the rounds' ratios to SB3's."""
    trainer = ours(env_id, **flags)
    model, steps = (
        matching(trainer.arena.settings),
        trainer.arena.collector.settings.steps_per_rollout,
    )
    with closing(trainer.arena):
        pairs = [
            (timed(trainer.cycle), timed(lambda: model.learn(steps, reset_num_timesteps=False)))
            for _ in range(3 + rounds)
        ][3:]
    own = statistics.median(one for one, _ in pairs)
    return steps / own, statistics.median(other / one for one, other in pairs)


def ceiling(env_id: str, rounds: int = 5) -> float:
    """SB3's time over that of the env's own steps and resets. No trainer's ratio can pass it."""
    settings = resolve({"env_name": env_id, "method": "dr"}).settings
    model, steps = matching(settings), settings["num_processes"] * settings["num_steps"]
    env = gymnasium.make(env_id, disable_env_checker=True)
    actions = [env.action_space.sample() for _ in range(steps)]

    def play() -> None:
        env.reset()
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return statistics.median(
        timed(lambda: model.learn(steps, reset_num_timesteps=False)) / timed(play)
        for _ in range(rounds)
    )


def greedy_return(env_id: str, act: Act) -> float:
    with closing(gymnasium.make_vec(env_id, EPISODES, "sync")) as env:
        seen, totals, running = (
            env.reset(seed=10**6)[0],
            np.zeros(EPISODES),
            np.ones(EPISODES, bool),
        )
        while running.any():
            seen, rewards, terminated, truncated, _ = env.step(act(seen))
            totals += rewards * running
            running &= ~(terminated | truncated)
    return float(totals.mean())


def our_turns(env_id: str, seed: int, flags: dict[str, Any]) -> Iterator[Act]:
    with closing((warm := ours(env_id, **flags)).arena):
        warm.cycle()
    trainer = ours(env_id, seed=seed, **flags)
    conversion: Any = trainer.arena.domain.conversion

    @frozen_weights()
    def act(seen: np.ndarray) -> np.ndarray:
        actor = Actor(trainer.arena.student.network, {"observation": seen})
        return conversion.parts_of(actor.act(None).actions)[0]

    yield act
    with closing(trainer.arena):
        while not trainer.finished:
            trainer.cycle()
            yield act


def zoo_turns(env_id: str, seed: int) -> Iterator[Act]:
    lanes, budget, settings = ZOO[env_id]
    model = PPO("MlpPolicy", make_vec_env(env_id, lanes, seed), seed=seed, device="cpu", **settings)
    _, callback = model._setup_learn(budget, None)
    assert model.env
    while True:
        yield lambda seen: model.predict(seen, deterministic=True)[0]
        if model.num_timesteps >= budget:
            return
        model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
        model._update_current_progress_remaining(model.num_timesteps, budget)
        model.train()


def seconds_to(env_id: str, turns: Iterator[Act]) -> float:
    """Tested whenever the time has grown by a tenth. Infinite if the budget runs out first."""
    act, spent, due = next(turns), 0.0, 0.0
    while True:
        start, is_over = time.process_time(), next(turns, None) is None
        spent += time.process_time() - start
        if spent >= due or is_over:
            if greedy_return(env_id, act) >= TARGETS[env_id]:
                return spent
            due = GROWTH * spent
        if is_over:
            return np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--ids", default=",".join(TARGETS))
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--parts", default="steps,ceiling,ours,zoo")
    options, rest = parser.parse_known_args()
    flags: Any = {
        name.lstrip("-"): value for name, value in zip(rest[::2], rest[1::2], strict=True)
    }
    seeds = [*map(int, options.seeds.split(","))]
    with tuned_torch(1), older_objects_spared():
        for env_id in options.ids.split(","):
            found = []
            if "steps" in options.parts:
                found.append("{:,.0f} steps/s, {:.2f}x SB3".format(*steps_ratio(env_id, **flags)))
            if "ceiling" in options.parts:
                found.append(f"at most {ceiling(env_id):.2f}x")
            for side in ("ours", "zoo"):
                for seed in seeds if side in options.parts else ():
                    turns = (
                        zoo_turns(env_id, seed) if side == "zoo" else our_turns(env_id, seed, flags)
                    )
                    found.append(f"{side} {seconds_to(env_id, turns):.1f} s")
            print(f"{env_id}: {'; '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
