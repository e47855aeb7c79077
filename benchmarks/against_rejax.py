"""Steps a second on CartPole, over those of rejax's PPO on gymnax.

It runs on Linux, after `pip install rejax "gymnax<1"`.

Both sides have one core, two towers of two ELU layers of 64, Adam, running normalisers, and the
same lanes, rollouts, epochs and minibatches. They take turns, and are timed by the processor.
Compiling and tests are left out, and so are the first updates, whose episodes are short.
"""

import argparse
import math
import os
import statistics
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
from against_sb3 import ours, timed
from gymnasium import spaces

import uedlab
from uedlab.models.compute import older_objects_spared, tuned_torch

# By the lanes, a rollout's steps and its epochs.
SHAPES = {16: (128, 6), 256: (32, 1)}
MINIBATCHES, LAYERS, LR, MAX_STEPS = 4, (64, 64), 1e-3, 500
STEPS_A_TURN, FIRST_TURNS = 32_768, 3
ENVS = {"game": "CartPoleGame-v0", "jax": "CartPoleJax-v0"}


def step(state: np.ndarray, action: int) -> tuple[float, bool, None]:
    """The cart and pole of Barto, Sutton and Anderson (1983), with Gymnasium's constants."""
    place, speed, angle, spin = state
    cos, sin = math.cos(angle), math.sin(angle)
    push = (20 * action - 10 + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
    state[0] = place + 0.02 * speed
    state[1] = speed + 0.02 * (push - 0.05 * turn * cos / 1.1)
    state[2] = angle + 0.02 * spin
    state[3] = spin + 0.02 * turn
    return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > math.radians(12), None


def register() -> None:
    import gymnax

    uedlab.register_game(
        ENVS["game"],
        generate=lambda rng: rng.uniform(-0.05, 0.05, 4).astype(np.float32),
        reset=lambda level: level.copy(),
        step=step,
        observe=lambda state: state.copy(),
        action_space=spaces.Discrete(2),
        max_steps=MAX_STEPS,
    )
    env, params = gymnax.make("CartPole-v1")
    uedlab.register_jax_env(
        ENVS["jax"],
        generate=lambda key: env.reset_env(key, params)[1],
        reset=lambda key, level: (env.get_obs(level), level),
        step=lambda key, state, action: env.step_env(key, state, action, params),
        action_space=spaces.Discrete(2),
        max_steps=MAX_STEPS,
    )


def turns_of_rejax(lanes: int, updates: int) -> Callable[[], None]:
    """A function that takes so many more updates in one compiled loop, as its `train` does."""
    import jax
    from rejax import PPO

    steps, epochs = SHAPES[lanes]
    ppo = PPO.create(
        env="CartPole-v1",
        agent_kwargs={"activation": "elu", "hidden_layer_sizes": LAYERS},
        num_envs=lanes,
        num_steps=steps,
        num_epochs=epochs,
        num_minibatches=MINIBATCHES,
        learning_rate=LR,
        max_grad_norm=0.5,
        normalize_observations=True,
        normalize_rewards=True,
    )
    advance = jax.jit(
        partial(jax.lax.fori_loop, 0, updates, lambda _, now: ppo.train_iteration(now))
    )
    state = ppo.init_state(jax.random.key(0))

    def turn() -> None:
        nonlocal state
        state = jax.block_until_ready(advance(state))

    return turn


def our_flags(lanes: int) -> dict[str, Any]:
    steps, epochs = SHAPES[lanes]
    return {
        "method": "dr",
        "recurrent_agent": False,
        "network_width": LAYERS[0],
        "network_depth": len(LAYERS),
        "num_envs": lanes,
        "num_steps": steps,
        "ppo_epoch": epochs,
        "num_mini_batch": MINIBATCHES,
        "optimizer": "adam",
        "lr": LR,
        "normalize_observations": True,
        "normalize_returns": True,
        "device": "cpu",
    }


def compare(kind: str, lanes: int, theirs: Callable[[], None], rounds: int) -> str:
    """The median of the rounds' ratios, and each side's microseconds a step."""
    trainer = ours(ENVS[kind], **our_flags(lanes))

    def own() -> None:
        for _ in range(updates_a_turn(lanes)):
            trainer.cycle()

    with closing(trainer.arena):
        pairs = [(timed(own), timed(theirs)) for _ in range(FIRST_TURNS + rounds)][FIRST_TURNS:]
    ratio = statistics.median(other / one for one, other in pairs)
    one, other = (statistics.median(side) / STEPS_A_TURN * 1e6 for side in zip(*pairs, strict=True))
    return f"{ratio:.2f}x as a {kind} env at {lanes} lanes: {one:.1f} us a step, rejax {other:.1f}"


def updates_a_turn(lanes: int) -> int:
    return STEPS_A_TURN // (lanes * SHAPES[lanes][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=list(ENVS))
    parser.add_argument("--lanes", nargs="+", type=int, choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    # Before JAX starts, since it makes a thread for each core that it may use.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    os.environ["JAX_PLATFORMS"] = "cpu"
    register()
    with tuned_torch(1), older_objects_spared():
        for lanes in options.lanes:
            theirs = turns_of_rejax(lanes, updates_a_turn(lanes))
            for kind in options.envs:
                print(compare(kind, lanes, theirs, options.rounds), flush=True)


if __name__ == "__main__":
    main()
